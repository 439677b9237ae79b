// What rocketnet/connection.h promises when a queue fills, an operation is wrong or an end closes.

#include <algorithm>
#include <filesystem>

#include "pair.h"

namespace rocket::test {
namespace {

using Faults = ConnectedTest;
ROCKET_TEST_ON(Faults, "shm", "tcp", "tls", "sim", "rdma", "srdma");

// Limits and back-pressure

TEST_P(Faults, AnInvalidOperationRefusesItsWholeBatchAndKeepsTheConnection) {
  const RemoteRegion remote = lend(4096);
  const std::string large(kMaxSendBytes, 'x');
  std::uint64_t previous = 0;
  const auto after_a_send = [&](const Op& op) {
    return client->post(std::array{Op::send(bytes_of("never")), op});
  };
  EXPECT_ERROR(after_a_send(Op::send(bytes_of(large), bytes_of("x"))), Errc::kTooLarge, "1 MiB");
  const auto misaligned = after_a_send(Op::fetch_add(remote.at(4), 1, previous));
  if (client->has_atomics()) {
    EXPECT_ERROR(misaligned, Errc::kInvalidArgument, "multiple of 8");
  } else {
    EXPECT_ERROR(misaligned, Errc::kUnsupported, "no atomics");
  }
  EXPECT_ERROR(after_a_send(Op::read({region.data(), kMaxTransferBytes + 1}, remote.at(0))),
               Errc::kTooLarge, "1 GiB");
  EXPECT_ERROR(client->post(std::vector(kMaxOutstanding + 1, Op::fence())), Errc::kTooLarge);
  EXPECT_ERROR(server->expose({}, Access::kRead), Errc::kInvalidArgument);

  EXPECT_EQ(post(client, Op::send(bytes_of("first"))), 1U);
  await([&] { return !server.messages.empty(); });
  EXPECT_EQ(server.messages.front(), "first");
}

TEST_P(Faults, TheLargestBatchCompletesAndAnEmptyOneIsHarmless) {
  const RemoteRegion remote = lend(kMaxOutstanding);
  const std::string data = random_bytes(kMaxOutstanding);
  fill(region, data);
  std::string copy(data.size(), '-');
  std::vector<Op> batch;
  for (std::size_t i = 0; i < copy.size(); ++i) {
    batch.push_back(Op::read(writable(copy).subspan(i, 1), remote.at(i)));
  }
  EXPECT_EQ(must(client->post(std::span<const Op>())), 0U);
  client->flush();
  ASSERT_OK(finish(client, must(client->post(batch))));
  EXPECT_TRUE(copy == data);
}

TEST_P(Faults, APeerThatDoesNotPollPushesBackAndLosesNothing) {
  const std::string body(8 * kKiB, 'x');
  std::size_t sent = 0;
  for (int refusals = 0; refusals < 200; client_worker.poll()) {
    const auto ticket = client->post(Op::send(bytes_of(std::to_string(sent)), bytes_of(body)));
    ASSERT_TRUE(ticket || ticket.error().code() == Errc::kWouldBlock);
    refusals = ticket ? 0 : refusals + 1;
    sent += ticket ? 1 : 0;
    ASSERT_LT(sent * body.size(), 128 * kMiB) << "nothing bounds the queue";
  }
  const std::size_t told = client.completions.size();
  await([&] { return server.messages.size() == sent && client.completions.size() > told; });
  for (std::size_t i = 0; i < sent; ++i)
    ASSERT_TRUE(server.messages[i] == std::to_string(i) + body);
}

TEST_P(Faults, BothEndsMayFloodAtOnce) {
  constexpr std::size_t kRounds = 1000;
  const RemoteRegion far = lend(4096);
  const RemoteRegion near = must(client->expose(must(Region::create(4096)), Access::kWrite));
  const std::string data = random_bytes(1500);
  for (std::uint32_t i = 0; i < kRounds; ++i) {
    post(client, Op::write_with_imm(bytes_of(data), far.at(0), i));
    post(server, Op::write_with_imm(bytes_of(data), near.at(0), i));
    if (i % 3 == 0) post(client, Op::send(bytes_of(data)));
  }
  await([&] { return client.notices.size() == kRounds && server.notices.size() == kRounds; });
  for (std::uint32_t i = 0; i < kRounds; ++i)
    ASSERT_EQ(client.notices[i].imm + server.notices[i].imm, 2 * i);
}

// Wrong keys, rights and bounds

TEST_P(Faults, AWrongKeyRightOrBoundEndsThatConnectionOnly) {
  struct Mistake {
    const char* cause;
    Access access;
    std::function<Op(RemoteRegion)> make;
  };
  const Bytes two = bytes_of("xx");
  std::uint64_t word = 0;
  const MutableBytes into = std::as_writable_bytes(std::span(&word, 1));
  const std::vector<Mistake> mistakes{
      {"key is unknown", Access::kAll,
       [&](auto it) {
         return Op::write(two, {it.key ^ 0x550055, 0});
       }},
      {"right", Access::kRead, [&](auto it) { return Op::write(two, it.at(0)); }},
      {"right", Access::kWrite, [&](auto it) { return Op::read(into, it.at(0)); }},
      {"right", Access::kRead | Access::kWrite,
       [&](auto it) { return Op::fetch_add(it.at(0), 1, word); }},
      {"bounds", Access::kAll, [&](auto it) { return Op::write(two, it.at(it.bytes - 1)); }},
      {"bounds", Access::kAll, [&](auto it) { return Op::read(into, it.at(UINT64_MAX - 3)); }},
      {"bounds", Access::kAll, [&](auto it) { return Op::fetch_add(it.at(it.bytes), 1, word); }}};
  const RemoteRegion remote = lend(4096);
  for (const Mistake& mistake : mistakes) {
    Peer near;
    Peer far;
    join(near, far);
    const Op op = mistake.make(must(far->expose(region, mistake.access)));
    if (op.kind == OpKind::kFetchAdd && !near->has_atomics()) continue;
    ASSERT_OK(near->post(std::array{Op::fence(), op, Op::send(two)}));
    await([&] { return near.closed && far.closed; });
    EXPECT_ERROR(near.closed, Errc::kRemoteAccess, mistake.cause);
    EXPECT_EQ(near->completed(), 1U) << mistake.cause;
    EXPECT_TRUE(far.messages.empty() || op.kind != OpKind::kWrite);  // It may overtake the rest.
    EXPECT_ERROR(near->post(Op::fence()), Errc::kRemoteAccess);
  }
  EXPECT_TRUE(text_of(region.bytes()) == std::string(region.size(), '\0'));
  EXPECT_OK(perform(Op::write(two, remote.at(remote.bytes - 2))));
}

TEST_P(Faults, ARevokedKeyIsRefusedThoughItsSlotIsUsedAgain) {
  const RemoteRegion old = lend(4096);
  ASSERT_OK(perform(Op::write(bytes_of("x"), old.at(0))));
  server->revoke(old);
  const RemoteRegion fresh = lend(4096);
  post(server, Op::send(bytes_of("revoked")));
  await([&] { return !client.messages.empty(); });
  EXPECT_OK(perform(Op::write(bytes_of("y"), fresh.at(0))));
  EXPECT_ERROR(perform(Op::write(bytes_of("z"), old.at(0))), Errc::kRemoteAccess, "revoked");
  EXPECT_EQ(text_at(region, 0, 1), "y");
}

// Events and endings

TEST_P(Faults, ClosingAfterAFenceLosesNothingAndGivesTheReason) {
  const std::string message = random_bytes(20000);
  for (int i = 0; i < 40; ++i) post(client, Op::send(bytes_of(message)));
  ASSERT_OK(perform(Op::fence()));
  await([&] { return server.messages.size() == 40; });
  post(client, Op::send(bytes_of("last")));
  ASSERT_OK(perform(Op::fence()));
  client->close({Errc::kLimit, "too many\ntopics"});
  await([&] { return server.closed.has_value(); });
  EXPECT_EQ(server.messages.back(), "last");
  EXPECT_ERROR(server.closed, Errc::kLimit, "too many\\x0atopics");
  EXPECT_FALSE(client.closed);
  client->close();
  EXPECT_ERROR(client->post(Op::fence()), Errc::kLimit);
}

TEST_P(Faults, AFenceLeavesRoomForTheGoodbyeThoughThePeerIsNotPolling) {
  const auto send_and_fence = [](Peer& from) {
    const std::array batch{Op::send(bytes_of("filler")), Op::fence()};
    return from->wait(must(from->post(batch)), 200ms).has_value();
  };
  std::size_t most = 0;
  while (most < 2000 && send_and_fence(client)) ++most;

  Peer near;
  Peer far;
  join(near, far);
  for (std::size_t i = 0; i < most; ++i) (void)send_and_fence(near);
  ASSERT_OK(finish(near, 2 * most));
  near->close({Errc::kNotFound, std::string(900, 'x')});
  await([&] { return far.closed.has_value(); });
  EXPECT_ERROR(far.closed, Errc::kNotFound);
  EXPECT_EQ(far.messages.size(), most);
}

TEST_P(Faults, EventsAndTheEndWaitForAHandler) {
  const RemoteRegion remote = lend(8);
  server->set_handler(nullptr);
  post(client, Op::send(bytes_of("early")));
  post(client, Op::write_with_imm(bytes_of("abc"), remote.at(0), 9));
  ASSERT_OK(perform(Op::fence()));
  client.connection = {};
  await([&] { return server->error().has_value(); });
  server_worker.poll();
  server->set_handler(&server);
  await([&] { return server.closed.has_value(); });
  EXPECT_EQ(server.messages, std::vector<std::string>{"early"});
  EXPECT_EQ(server.notices, (std::vector<Peer::Notice>{{9, 3}}));
  EXPECT_ERROR(server.closed, Errc::kClosed);
}

TEST_P(Faults, AHandlerMayDestroyItsConnectionAndHearsNoMore) {
  server.after_event = [&] { server.connection = {}; };
  ASSERT_OK(client->post(std::vector(10, Op::send(bytes_of("m")))));
  await([&] { return client.closed.has_value(); });
  EXPECT_ERROR(client.closed, Errc::kClosed);
  EXPECT_EQ(server.messages.size(), 1U);
  EXPECT_FALSE(server.closed);
}

TEST_P(Faults, AHandlerThatThrowsEndsItsConnection) {
  server.after_event = [] { throw std::runtime_error("out of cheese"); };
  post(client, Op::send({}));
  await([&] { return client.closed && server.closed; });
  EXPECT_ERROR(server.closed, Errc::kAborted, "out of cheese");
  EXPECT_ERROR(client.closed, Errc::kAborted, "out of cheese");
}

TEST_P(Faults, AHandlerThatThrowsIsGivenNoMoreOfTheEventsThatWaited) {
  server->set_handler(nullptr);
  ASSERT_OK(client->post(std::vector(3, Op::send(bytes_of("m")))));
  await([&] { return server->counters().notifications == 3; });
  server.after_event = [] { throw std::runtime_error("out of cheese"); };
  server->set_handler(&server);
  await([&] { return server.closed.has_value(); });
  EXPECT_ERROR(server.closed, Errc::kAborted);
  EXPECT_EQ(server.messages.size(), 1U);
}

TEST_P(Faults, AHandlerThatWaitsIsRefusedAndDoesNotHang) {
  server.after_event = [&] {
    EXPECT_ERROR(server->wait(1, 1h), Errc::kDeadlock);
    EXPECT_ERROR(server_worker.connect(listener.address()), Errc::kDeadlock);
  };
  post(client, Op::send({}));
  await([&] { return !server.messages.empty(); });
}

TEST_P(Faults, AHandlerThatComesAfterTheWorkerHasGoneKeepsNothingAlive) {
  const auto event_loops = [] {  // Each has one timer descriptor.
    return std::ranges::count_if(
        std::filesystem::directory_iterator("/proc/self/fd"), [](const auto& entry) {
          std::error_code gone;
          return std::filesystem::read_symlink(entry, gone) == "anon_inode:[timerfd]";
        });
  };
  const auto before = event_loops();
  {
    Connection unheeded;
    {
      Worker brief;
      brief.connect(listener.address(), {.network = network(), .tag = "brief"},
                    [&](Result<Connection> made) { unheeded = must(std::move(made)); });
      ASSERT_TRUE(
          eventually([&] { return unheeded && !accepted.empty(); }, {&brief, &server_worker}));
      accepted.clear();
      ASSERT_TRUE(
          eventually([&] { return unheeded.error().has_value(); }, {&brief, &server_worker}));
      brief.poll();
    }
    EXPECT_EQ(event_loops(), before + 1);
    Peer late;
    late.take(std::move(unheeded));
  }
  EXPECT_EQ(event_loops(), before);
}

TEST_P(Faults, AConnectionOutlivesItsListenerAndIsSafeAfterItsWorker) {
  Peer orphan;
  {
    Worker brief;
    brief.connect(listener.address(), {.network = network(), .tag = "brief"},
                  [&](Result<Connection> made) { orphan.take(must(std::move(made))); });
    ASSERT_TRUE(eventually([&] { return !accepted.empty(); }, {&brief, &server_worker}));
  }
  EXPECT_EQ(accepted.front().tag(), "brief");
  EXPECT_ERROR(orphan->post(Op::fence()), Errc::kClosed);
  EXPECT_ERROR(orphan->wait(1, 1h), Errc::kClosed);
  await([&] { return accepted.front().error().has_value(); });
  EXPECT_ERROR(accepted.front().error(), Errc::kClosed);

  const std::string address = listener.address();
  listener = {};
  EXPECT_ERROR(dial(address, {.network = network(), .retry_for = {}}), Errc::kRefused);
  EXPECT_OK(perform(Op::fence()));
}

TEST_P(Faults, ManyConnectionsMayEndAtOnce) {
  std::vector<Peer> near(40);
  std::vector<Peer> far(near.size());
  for (std::size_t i = 0; i < near.size(); ++i) join(near[i], far[i]);
  for (std::size_t i = 0; i < near.size(); ++i) {
    post(far[i], Op::send(bytes_of("in flight")));
    near[i].connection = {};
  }
  await([&] { return std::ranges::all_of(far, [](Peer& it) { return it.closed.has_value(); }); });
  EXPECT_OK(perform(Op::fence()));
}

}  // namespace
}  // namespace rocket::test
