// What a listener's connections can hold together, and that none of them keeps the others out.

#include "crowd.h"

#include <deque>

#include "pair.h"
#include "support/logs.h"
#include "wire/frame.h"
#include "wire/handshake.h"

namespace rocket::test {
namespace {

using namespace rocketnet::internal;

constexpr std::size_t kBudget = 16 * kMiB;
/// For each connection besides. docs/limits.md allows more, for the sake of TLS and RDMA.
constexpr std::size_t kEach = 300 * kKiB;

/// A whole handshake without a secret, and then all but the last byte of a message.
std::string unfinished_message(std::size_t bytes) {
  ByteQueue out;
  append_frame(out, FrameType::kControl, encode(Control::kHello),
               encode(HelloBody{kWireVersion, 0, {}}));
  append_frame(out, FrameType::kControl, encode(Control::kProof), encode(Nonce{}));
  append_frame(out, FrameType::kControl, encode(Control::kReady));
  append_frame(out, FrameType::kMessage, bytes_of(std::string(bytes, 'm')));
  return std::string(text_of(out.bytes().first(out.size() - 1)));
}

class Crowded : public PairTest {
 protected:
  void SetUp() override {
    options.network.max_buffered_bytes = kBudget;
    options.network.stall_after = kTimeout;
  }

  void join_many(std::size_t count) {
    listen(fresh_address(), options);
    while (nears.size() < count) join(nears.emplace_back(), fars.emplace_back());
  }

  ListenOptions options{network()};
  std::deque<Peer> nears;
  std::deque<Peer> fars;
  const std::string large = std::string(kMaxSendBytes, 'x');
  LogCapture log;
};
ROCKET_TEST_ON(Crowded, "shm", "tcp", "tls");

using BrieflyCrowded = Crowded;
ROCKET_TEST_ON(BrieflyCrowded, "shm", "tcp", "tls", "rdma");

TEST_P(BrieflyCrowded, LargeMessagesFromManyAtOnceTakeTurnsAndAllArrive) {
  join_many(8);  // Three at a time fit.
  for (Peer& near : nears) must(near->post(Op::send(bytes_of(large))));
  for (Peer& far : fars) {
    await([&] { return !far.messages.empty() || far.closed; });
    EXPECT_TRUE(far.messages == std::vector{large});
  }
}

TEST_P(Crowded, SendingToManyThatDoNotReadWaitsForRoomAndLosesNothing) {
  join_many(32);
  const std::size_t before = heap_bytes();
  std::vector<std::size_t> sent;
  for (Peer& far : fars) sent.push_back(far->post(Op::send(bytes_of(large))) ? 1 : 0);
  EXPECT_LT(heap_bytes(), before + kBudget + fars.size() * kEach);
  EXPECT_OK(fars.back()->post(Op::send(bytes_of("small ones still pass"))));

  for (std::size_t i = 0; i < fars.size(); ++i) {
    if (sent[i] > 0) continue;
    fars[i].completions.clear();
    while (!fars[i]->post(Op::send(bytes_of(large)))) {
      await([&] { return !std::exchange(fars[i].completions, {}).empty(); });
    }
  }
  for (Peer& near : nears) await([&] { return std::ranges::count(near.messages, large) == 1; });
}

TEST_P(Crowded, AllThatMayBeLeftUnsentStaysWithinTheBound) {
  CROWD_NEEDS_DESCRIPTORS();
  const std::size_t before = heap_bytes();
  join_many(scheme() == "tcp" ? 1000 : 120);  // The others are slow to connect.
  const Bytes message = bytes_of(large).first(30 * kKiB);
  for (Peer& far : fars) {
    int sent = 0;
    while (sent < 16 && far->post(Op::send(message))) ++sent;
    EXPECT_GT(sent, 0);
  }
  // This counts the callers' ends too, and not the 132 KiB of an shm:// connection's rings.
  const std::size_t each = scheme() == "shm" ? kEach - 132 * kKiB : kEach + 100 * kKiB;
  EXPECT_LT(heap_bytes(), before + kBudget + fars.size() * each);
}

TEST_P(Crowded, EventsThatWaitForHandlersAreBoundedInSum) {
  join_many(12);
  for (Peer& far : fars) far->set_handler(nullptr);
  for (Peer& near : nears) {
    for (int i = 0; i < 3 && !near->error(); ++i) (void)perform(near, Op::send(bytes_of(large)));
    if (!near->error()) (void)perform(near, Op::fence());
  }
  const auto is_cut = [](Peer& far) {
    return far->error() && far->error()->code() == Errc::kLimit;
  };
  await([&] { return std::ranges::count_if(fars, is_cut) >= 6; });
  EXPECT_LT(std::ranges::count_if(fars, is_cut), 12);
  EXPECT_CONTAINS(log.text(), "--max-buffered");
}

using TcpCrowded = Crowded;
ROCKET_TEST_ON(TcpCrowded, "tcp");

TEST_P(TcpCrowded, AThousandUnfinishedMessagesStayWithinTheBound) {
  CROWD_NEEDS_DESCRIPTORS();
  listen(fresh_address(), options);
  const std::string bytes = unfinished_message(400 * kKiB);
  const std::size_t before = heap_bytes();
  const Crowd crowd = connect_crowd(listener.address(), 1000, bytes, {&server_worker});
  await([&] { return accepted.size() == crowd.size(); });
  idle_for(20ms, both());
  EXPECT_LT(heap_bytes(), before + kBudget + crowd.size() * kEach);

  join(client, server);
  EXPECT_OK(perform(Op::send(bytes_of("small ones still pass"))));
  await([&] { return !server.messages.empty(); });
}

TEST_P(TcpCrowded, ThoseThatStallInALargeMessageGiveWayToOneThatWaits) {
  options.network.stall_after = 100ms;
  listen(fresh_address(), options);
  const Crowd crowd = connect_crowd(listener.address(), 6, unfinished_message(kMiB));
  await([&] { return accepted.size() == crowd.size(); });
  idle_for(20ms, both());
  client.take(must(dial(listener.address())));
  await([&] { return accepted.size() > crowd.size(); });
  server.take(std::move(accepted.back()));
  EXPECT_OK(perform(Op::send(bytes_of(large))));
  await([&] { return !server.messages.empty(); });
  EXPECT_ERROR(accepted.front().error(), Errc::kLimit, "--max-buffered");
}

TEST_P(TcpCrowded, CallersThatNeverProveThemselvesKeepNobodyOut) {
  options.max_connections = 2;
  listen(fresh_address(), options);
  const Crowd crowd = connect_crowd(listener.address(), 200, "", {&server_worker});
  join(client, server);
  EXPECT_OK(perform(Op::fence()));
  EXPECT_GT(count_closed(crowd), 100);
  EXPECT_LT(std::ranges::count(log.text(), '\n'), 100);
}

TEST_P(TcpCrowded, SettingsThatCannotWorkAreRefused) {
  for (const ListenOptions& bad : {ListenOptions{.max_connections = 0},
                                   {{.hello_timeout = 0s}},
                                   {{.stall_after = -1s}},
                                   {{.max_buffered_bytes = 512}}}) {
    EXPECT_ERROR(server_worker.listen(fresh_address(), {}, bad), Errc::kInvalidArgument, "must be");
  }
}

}  // namespace
}  // namespace rocket::test
