#include <deque>
#include <future>

#include "format/address.h"
#include "nessie/gateway.h"
#include "nessie/rig.h"
#include "rocketnet/log.h"
#include "support/waiting.h"

namespace nessie::test {
namespace {

class NessieThreads : public TransportTest {
 protected:
  static constexpr unsigned kNodeThreads = 3;
  static constexpr unsigned kKeys = 64;

  static Node start(const std::string& address, const std::vector<std::string>& peers = {},
                    unsigned threads = kNodeThreads) {
    NodeOptions options = node_options(address, peers);
    options.threads = threads;
    return must(Node::start(options));
  }

  /// Two addresses, each with free ports after it.
  static std::vector<std::string> spaced_peers() {
    const std::vector<std::string> addresses = fixed_addresses(scheme(), 2 * kNodeThreads);
    return {addresses[0], addresses[kNodeThreads]};
  }

  /// Plays on a thread for each of `clients`, and returns the number of operations.
  static std::size_t expect_linearizable(const std::vector<Client*>& clients) {
    const unsigned moves = scaled(3000, 150);
    std::vector<Event> history(clients.size() * moves);
    std::vector<std::jthread> threads;
    for (unsigned number = 0; number < clients.size(); ++number) {
      threads.emplace_back([&, number] {
        Player player(1, number, kKeys, {0, 200, 9000});
        Move move;
        for (unsigned i = 0; i < moves; ++i) {
          player.choose(move);
          play(*clients[number], player, move, &history[number * moves + i]);
          EXPECT_OK(move.event.answer == Answer::kUnknown || move.event.answer == Answer::kRefused
                        ? move.operation.result
                        : Outcome());
          if (i % 100 == 0) (void)clients[number]->statistics();
        }
      });
    }
    threads.clear();
    EXPECT_TRUE(linearizable(history));
    return history.size();
  }

  static void fill(Client& client) {
    for (unsigned i = 0; i < kKeys; ++i) {
      ASSERT_TRUE(eventually([&] { return client.put(std::to_string(i), "v").has_value(); }));
    }
  }
};

TEST_P(NessieThreads, EightThreadsShareOneClient) {
  for (const Mode mode : {Mode::kClient, Mode::kHybrid}) {
    const Node node = start(fresh_address(), {}, 1);
    Client client = connect(node, mode);
    const std::size_t operations = expect_linearizable(std::vector(8, &client));
    EXPECT_EQ(client.statistics().operations, operations);
  }
}

TEST_P(NessieThreads, AThreadedNodeIsLinearizableInEveryModeAtOnce) {
  const Node node = start(fresh_address());
  std::deque<Client> clients;
  std::vector<Client*> players;
  for (const Mode mode : kModes) players.push_back(&clients.emplace_back(connect(node, mode)));
  EXPECT_GT(expect_linearizable(players), 0);
}

TEST_P(NessieThreads, AThreadedNodeReportsTheSumAndIsFoundThroughAnyThread) {
  Node node = start(fresh_address());
  const std::string last = must(internal::worker_address(node.addresses()[0], 0, kNodeThreads - 1));
  Client client = connect(last, Mode::kServer);
  fill(client);
  const std::vector<NodeStatus> rows = client.status();
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0].address, node.addresses()[0]);
  for (const NodeStatistics& sum : {must(rows[0].statistics), must(node.status().statistics)}) {
    EXPECT_EQ(sum.keys, kKeys);
    EXPECT_GE(sum.requests, kKeys);
    EXPECT_GT(sum.memory_bytes, 7 * kMiB);
    EXPECT_LE(sum.memory_bytes, 8 * kMiB);
  }
  EXPECT_OK(node.check_ready());
  EXPECT_OK(node.drain(kTimeout));
  EXPECT_OK(node.stop());
  EXPECT_ERROR(node.check_health(), Errc::kClosed);
}

TEST_P(NessieThreads, AThreadedNodeStaysWhileAnyThreadHasAKeyAndItsLossIsKnown) {
  const std::vector<std::string> peers = spaced_peers();
  const Node first = start(peers[0], peers);
  Node second = start(peers[1], peers);
  Client client = connect(first);
  const std::string last = key_at(2 * kNodeThreads - 1, std::vector(2 * kNodeThreads, peers[0]));
  ASSERT_TRUE(eventually([&] { return client.put(last, "value").has_value(); }));
  EXPECT_TRUE(
      eventually([&] { return failed_with(second.drain({}), Errc::kWouldBlock, "be lost"); }));
  EXPECT_ERROR(second.stop(), Errc::kLost);

  second = start(peers[1], peers);
  EXPECT_TRUE(eventually([&] { return failed_with(client.get(last), Errc::kLost); }));
  ASSERT_TRUE(eventually([&] { return client.accept_loss().has_value(); }));
  EXPECT_ERROR(client.get(last), Errc::kNotFound);
}

TEST_P(NessieThreads, PeersWithUnequalNumbersOfThreadsAreNamed) {
  const std::vector<std::string> peers = spaced_peers();
  const Node first = start(peers[0], peers);
  const Node second = start(peers[1], peers, 2);
  for (const std::string& given : {peers[0], peers[1], peers[0] + "," + peers[1]}) {
    // A client that hears too late from the other node connects, and learns on first use.
    EXPECT_TRUE(eventually([&] {
      auto client = Client::connect(given, client_options());
      return failed_with(client.and_then([](Client& it) { return it.ping(); }), Errc::kProtocol,
                         "--threads");
    }));
  }
}

TEST_P(NessieThreads, ANodeDoesNotStartIfAThreadsAddressIsTaken) {
  const std::string address = spaced_peers()[0];
  const Node neighbour = start(must(internal::worker_address(address, 0, 1)), {}, 1);
  NodeOptions options = node_options(address);
  options.threads = 2;
  EXPECT_ERROR(Node::start(options), Errc::kExists, "--threads");
}

NESSIE_LONG_TEST_ON(NessieThreads, "shm", "tcp");

TEST(ThreadedNode, HoldsItsClientsValuesOnEveryThreadAndHandsThemAllOver) {
  constexpr unsigned kValues = 60;
  const std::vector<std::string> addresses = fixed_addresses("tcp", 4);
  const std::vector<std::string> peers{addresses[0], addresses[2]};
  NodeOptions options = node_options(peers[0], peers);
  options.threads = 2;
  const Node home = must(Node::start(options));
  options.listen = {peers[1]};
  options.shortcut = true;  // That makes it the one node that counts as local.
  Node local = must(Node::start(options));
  Client client = connect(home);

  // The values need more memory than one thread has.
  const std::string value(80 * kKiB, 'v');
  const auto key = [&](unsigned i) { return key_at(i % 2, addresses, i); };
  for (unsigned i = 0; i < 2; ++i) {
    ASSERT_TRUE(eventually(
        [&] { return client.put(key(i), value) && must(local.status().statistics).entries > i; }));
  }
  for (unsigned i = 2; i < kValues; ++i) must(client.put(key(i), value));
  EXPECT_GT(must(local.status().statistics).used_bytes, 4 * kMiB);
  EXPECT_OK(local.stop());
  for (unsigned i = 0; i < kValues; ++i) EXPECT_TRUE(must(client.get(key(i))) == value);
}

TEST(ThreadedNode, TheNumberOfThreadsIsCheckedForNodesAndGateways) {
  NodeOptions options = node_options(fresh_address("shm"));
  const Node node = must(Node::start(options));
  Client client = connect(node);
  for (const unsigned threads : {0U, kMaxThreads + 1}) {
    options.threads = threads;
    EXPECT_ERROR(Node::start(options), Errc::kInvalidArgument, "--threads");
    EXPECT_ERROR(Gateway::start(client, {.listen = "127.0.0.1:0", .threads = threads}),
                 Errc::kInvalidArgument, "--threads");
  }
}

TEST(WorkerAddress, ShiftsEveryAlternativeEitherWayAndStaysWithinThePorts) {
  using internal::worker_address;
  EXPECT_EQ(must(worker_address("tcp://[::1]:7500|shm://a", 0, 2)), "tcp://[::1]:7502|shm://a.2");
  EXPECT_EQ(must(worker_address("tcp://[::1]:7502|shm://a.2", 2, 0)), "tcp://[::1]:7500|shm://a");
  EXPECT_EQ(must(worker_address("tcp://h:65534", 0, 1)), "tcp://h:65535");
  EXPECT_ERROR(worker_address("tcp://h:65534", 0, 2), Errc::kInvalidArgument, "lower");
  EXPECT_ERROR(worker_address("tcp://h:2", 2, 0), Errc::kInvalidArgument);
  EXPECT_ERROR(worker_address("shm://a", 1, 0), Errc::kInvalidArgument);
}

TEST(StuckNode, FailsItsHealthCheckAndDoesNotHoldTheCallerUp) {
  const std::vector<std::string> peers = fixed_addresses("tcp", 2);
  const Node node = must(Node::start(node_options(peers[0], peers)));
  auto other = serve(peers[1], peers);
  ASSERT_OK(connect(node, Mode::kServer).put(key_at(1, peers), "v"));
  EXPECT_OK(node.check_health());
  // The node's thread logs the other's end, and stays in the sink.
  std::atomic<bool> stuck = false;
  std::atomic<bool> released = false;
  rocketnet::set_log_sink([&](rocketnet::LogLevel, std::string_view) {
    stuck = true;
    while (!released) std::this_thread::sleep_for(5ms);
  });
  idle_for(300ms);  // The node dials its peer again that often.
  other->kill();
  EXPECT_TRUE(eventually([&] { return stuck.load(); }));
  auto status = std::async(std::launch::async, [&] { return node.status(); });
  EXPECT_ERROR(node.check_health(), Errc::kTimeout, "stuck");
  EXPECT_ERROR(status.get().statistics, Errc::kTimeout);
  released = true;
  rocketnet::set_log_sink({});
  EXPECT_OK(node.check_health());
}

}  // namespace
}  // namespace nessie::test
