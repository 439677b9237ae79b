#include "rocketnet/rpc.h"

#include "base/codec.h"
#include "pair.h"
#include "rpc/client.h"
#include "rpc/responder.h"

namespace rocket::test {
namespace {

class Calls : public ConnectedTest {
 protected:
  void SetUp() override {
    ConnectedTest::SetUp();
    caller.emplace(client_worker, std::move(client.connection));
    callee.emplace(server_worker, std::move(server.connection));
    callee->on_request([this](const Request& request) { owed.push_back(request.id); });
  }

  Result<void> call(std::string_view body, Duration timeout = kTimeout) {
    return caller->call(7, bytes_of(body), timeout, [this](const Result<Bytes>& reply) {
      replies.push_back(reply.map([](Bytes bytes) { return std::string(text_of(bytes)); }));
    });
  }
  void await_replies(std::size_t count) {
    await([&] { return replies.size() >= count; });
  }
  void await_requests(std::size_t count) {
    await([&] { return owed.size() >= count; });
  }

  std::optional<Rpc> caller;
  std::optional<Rpc> callee;
  std::vector<std::uint64_t> owed;
  std::vector<Result<std::string>> replies;
};
ROCKET_TEST_ON_ALL(Calls);

TEST_P(Calls, TheLargestRequestIsEchoedAndOneByteMoreIsRefused) {
  callee->on_request([&](const Request& request) {
    EXPECT_EQ(request.method, 7U);
    callee->reply(request.id, request.body);
  });
  const std::string body = random_bytes(kMaxRpcBytes);
  EXPECT_ERROR(call(body + "x"), Errc::kTooLarge);
  ASSERT_OK(call(""));
  ASSERT_OK(call(body));
  await_replies(2);
  EXPECT_EQ(must(replies[0]), "");
  EXPECT_TRUE(must(replies[1]) == body);
}

TEST_P(Calls, RepliesComeInAnyOrderOnceEachAndCarryErrors) {
  for (int i = 0; i < 3; ++i) ASSERT_OK(call("?"));
  await_requests(3);
  callee->reply(owed[2], fail(Errc::kNotFound, "no such key"));
  callee->reply(owed[2], bytes_of("a second reply"));
  callee->reply(owed[1], bytes_of(std::string(kMaxRpcBytes + 1, 'x')));
  callee->reply(owed[0], bytes_of("fine"));
  await_replies(3);
  EXPECT_ERROR(replies[0], Errc::kNotFound, "no such key");
  EXPECT_ERROR(replies[1], Errc::kTooLarge);
  EXPECT_EQ(must(replies[2]), "fine");
}

TEST_P(Calls, APeerWithNoHandlerSaysSo) {
  callee->on_request(nullptr);
  ASSERT_OK(call("?"));
  await_replies(1);
  EXPECT_ERROR(replies[0], Errc::kUnsupported);
}

TEST_P(Calls, AReplyAfterTheDeadlineReachesNobody) {
  ASSERT_OK(call("patient"));
  ASSERT_OK(call("hasty", 10ms));
  await_replies(1);
  EXPECT_ERROR(replies[0], Errc::kTimeout);
  await_requests(2);
  callee->reply(owed[1], bytes_of("late"));
  callee->reply(owed[0], bytes_of("in time"));
  await_replies(2);
  EXPECT_EQ(must(replies[1]), "in time");
}

TEST_P(Calls, OpenCallsAreBoundedAndRepliesWaitForRoom) {
  for (std::size_t i = 0; i < kMaxOpenCalls; ++i) ASSERT_OK(call("?"));
  EXPECT_ERROR(call("?"), Errc::kWouldBlock);
  await_requests(kMaxOpenCalls);
  for (std::size_t i = 0; i < owed.size(); ++i)
    callee->reply(owed[i], bytes_of(random_bytes(2000, i)));
  await_replies(kMaxOpenCalls);
  for (std::size_t i = 0; i < owed.size(); ++i)
    ASSERT_TRUE(must(replies[i]) == random_bytes(2000, i));
  EXPECT_OK(call("?"));
}

TEST_P(Calls, TheEndFailsEveryOpenCallAndIsThenReported) {
  std::optional<std::size_t> replies_at_end;
  caller->on_closed([&](const Error&) { replies_at_end = replies.size(); });
  ASSERT_OK(call("a"));
  ASSERT_OK(call("b"));
  callee->on_request([&](const Request&) { callee.reset(); });
  await([&] { return replies_at_end.has_value(); });
  ASSERT_EQ(replies_at_end, 2U);
  EXPECT_ERROR(replies[1], Errc::kClosed);
  EXPECT_ERROR(call("c"), Errc::kClosed);
}

TEST_P(Calls, ClosingItsConnectionFailsTheOpenCallsByTheirDeadline) {
  ASSERT_OK(call("a", 10ms));
  caller->connection().close();
  await_replies(1);
  EXPECT_ERROR(replies[0], Errc::kClosed);
}

TEST_P(Calls, APeerThatBreaksTheProtocolIsDropped) {
  using internal::RpcHeader;
  using internal::RpcKind;
  const RpcHeader request{1, 0, RpcKind::kRequest};
  const RpcHeader reply{1, 0, RpcKind::kReply};
  const RpcHeader part{};
  const std::array<std::uint32_t, 4> request_of_first_release{1, 0, 1, 7};
  const std::vector<std::pair<Bytes, const char*>> faults{
      {bytes_of("hello"), "neither"},
      {internal::encode(part), "neither"},
      {internal::encode(request_of_first_release), "upgrade"},
      {internal::encode(reply), "no call"},
      {internal::encode(request), "1,024"}};
  for (const auto& [message, cause] : faults) {
    Peer near;
    Peer far;
    join(near, far);
    Rpc service(server_worker, std::move(far.connection));
    service.on_request([](const Request&) {});
    service.on_closed([&](const Error& why) { far.closed = why; });
    ASSERT_OK(near->post(std::vector(2, Op::send(message))));
    await([&] { return near.closed && far.closed; });
    EXPECT_ERROR(far.closed, Errc::kProtocol, cause);
    EXPECT_ERROR(near.closed, Errc::kProtocol, cause);
  }
}

/// On the transports whose sender needs no polling to go on.
class UnreadReplies : public ConnectedTest {};
ROCKET_TEST_ON(UnreadReplies, "shm", "tcp");

TEST_P(UnreadReplies, EndTheConnectionOnceMoreWaitThanItMayHaveOpen) {
  Peer& near = client;
  Peer& far = server;
  Rpc service(server_worker, std::move(far.connection));
  const std::string body(16 * kKiB, 'x');
  unsigned answered = 0;
  service.on_request([&](const Request& request) {
    ++answered;
    service.reply(request.id, bytes_of(body));
  });
  service.on_closed([&](const Error& why) { far.closed = why; });
  for (std::uint32_t id = 1; id <= 8 * kMaxOpenCalls && !far.closed; ++id) {
    const internal::RpcHeader request{id, 0, internal::RpcKind::kRequest};
    if (!near->post(Op::send(internal::encode(request)))) break;
    near->flush();
    server_worker.poll();
  }
  EXPECT_ERROR(far.closed, Errc::kProtocol, "1,024");
  EXPECT_GT(answered, kMaxOpenCalls);
}

TEST(CallTable, AnIdMatchesOnlyItsOwnCall) {
  internal::CallTable<int, 2> table;
  const auto first = table.add(1);
  const auto second = table.add(2);
  EXPECT_TRUE(table.full());
  EXPECT_EQ(table.remove(first), 1);
  const auto third = table.add(3);
  EXPECT_EQ(table.find(0), nullptr);
  EXPECT_EQ(table.remove(first), std::nullopt) << "its slot has been reused";
  EXPECT_EQ(table.remove(second), 2);
  EXPECT_EQ(table.remove(third), 3);
  EXPECT_TRUE(table.empty());
}

struct EchoRequest {
  static constexpr std::uint32_t kMethod = 1;
  struct Reply {
    std::uint64_t number = 0;
  };
  std::uint64_t number = 0;
};
constexpr internal::RpcProtocol kEchoRpc{"the test", 64, 8 * kMiB};

/// Replies with each request's number, key and body, except to number 0.
class EchoServer final : public internal::RpcChannel {
 public:
  using RpcChannel::RpcChannel;
  std::vector<std::uint64_t> numbers;

 private:
  void on_receive(const internal::RpcMessage& message) override {
    const EchoRequest request = message.as<EchoRequest>().value();
    numbers.push_back(request.number);
    if (request.number == 0) return;
    const std::string body =
        std::string(text_of(message.key_after(request))).append(text_of(message.body));
    internal::Responder(*this, message).reply(EchoRequest::Reply{request.number}, bytes_of(body));
  }
};

class TypedCalls : public ConnectedTest {};
ROCKET_TEST_ON_ALL(TypedCalls);

TEST_P(TypedCalls, QueuedAndPostedCallsKeepTheirOrderAndTheirLongBodies) {
  internal::Scheduler scheduler(client_worker);
  internal::WaitGroup group(scheduler, internal::Time::max());
  internal::RpcClient caller(std::move(client.connection), kEchoRpc);
  EchoServer callee(std::move(server.connection), kEchoRpc);
  constexpr std::size_t kCalls = 4;
  const std::string body = random_bytes(2 * kMiB);
  std::array<std::string, kCalls> bodies;
  std::array<internal::Sink, kCalls> sinks;
  std::array<internal::PendingCall<EchoRequest>, kCalls> calls;
  for (std::size_t i = 0; i < kCalls; ++i) {
    sinks[i].text = &bodies[i];
    calls[i].sink = &sinks[i];
    if (i % 2 == 0) {
      caller.post_call(group, calls[i], EchoRequest{i + 1}, bytes_of("key"), bytes_of(body));
    } else {
      caller.queue_call(group, calls[i], EchoRequest{i + 1}, bytes_of("key"), bytes_of(body));
    }
  }
  await([&] {
    caller.flush();
    return group.idle();
  });
  EXPECT_EQ(callee.numbers, (std::vector<std::uint64_t>{1, 2, 3, 4}));
  for (std::size_t i = 0; i < kCalls; ++i) {
    EXPECT_EQ(calls[i].reply.number, i + 1);
    EXPECT_TRUE(bodies[i] == "key" + body);
  }
}

TEST_P(TypedCalls, ACallEndsAtItsDeadlineAndLeavesTheChannelOpen) {
  internal::Scheduler scheduler(client_worker);
  internal::WaitGroup group(scheduler, scheduler.now() + 1s);
  internal::RpcClient caller(std::move(client.connection), kEchoRpc);
  EchoServer callee(std::move(server.connection), kEchoRpc);
  internal::PendingCall<EchoRequest> call;
  caller.post_call(group, call, EchoRequest{0});
  await([&] { return !callee.numbers.empty(); });
  caller.expire_calls(group.deadline() - 1ns);
  EXPECT_FALSE(group.idle());
  caller.expire_calls(group.deadline());
  EXPECT_TRUE(group.idle());
  EXPECT_ERROR(call.error, Errc::kTimeout);
  EXPECT_TRUE(caller.open());
}

}  // namespace
}  // namespace rocket::test
