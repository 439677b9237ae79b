// The formulas that docs/scale.md gives for Nessie, against the counters of simulated stores.

#include <sys/resource.h>

#include "client/store_requests.h"
#include "direct/direct_shard.h"
#include "nessie/ring.h"
#include "server/node_server.h"
#include "server/setup.h"
#include "sim/timeline.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

using internal::Engine;
using internal::NodeServer;

/// Nodes and clients on one thread, with a clock and a network that a seed controls.
class SimulatedStore {
 public:
  struct Caller {
    explicit Caller(const rocketnet::WorkerOptions& options) : worker(options) {}
    rocketnet::Worker worker;
    std::unique_ptr<Engine> engine;
  };

  SimulatedStore(rocket::sim::Simulation& simulation, unsigned nodes) : simulation_(simulation) {
    for (unsigned node = 0; node < nodes; ++node) {
      peers_.push_back(fmt::format("sim://node-{}", node));
    }
    for (const std::string& address : peers_) {
      NodeOptions options = node_options(address, peers_);
      options.memory_bytes = kMiB;
      Host& host = hosts_.emplace_back(clock_.worker_options());
      host.server = must(NodeServer::start(host.worker, options));
    }
    // A node has joined a peer once it has a view of it.
    await([&] { return std::ranges::all_of(hosts_, std::bind_front(knows_all, nodes)); });
  }

  /// Returns once it has joined every node.
  Caller& add_client(Mode mode, std::optional<unsigned> local_node = {}) {
    ClientOptions options = client_options(mode);
    options.shortcut = false;
    internal::TestHooks rig;
    rig.local_node = local_node;
    Caller& caller = callers_.emplace_back(clock_.worker_options());
    caller.engine =
        std::make_unique<Engine>(caller.worker,
                                 std::make_shared<internal::ShardMapCache>(
                                     internal::ShardMap::of_peers(ClusterOptions().name, peers_)),
                                 options, nullptr, rig);
    for (unsigned node = 0; node < peers_.size(); ++node) {
      await([&] { return caller.engine->cluster().link(node) != nullptr; });
    }
    return caller;
  }

  /// Runs `operation`, which must succeed, and returns its round trips.
  std::uint64_t run(Caller& caller, Operation operation) {
    const std::uint64_t before = caller.engine->statistics().network_batches;
    caller.engine->start(operation);
    await([&] { return caller.engine->open() == 0; });
    must(operation.result);
    return caller.engine->statistics().network_batches - before;
  }

  /// Taking a lease adds to an operation now and then.
  std::uint64_t least_round_trips(Caller& caller, const Operation& operation) {
    return std::min({run(caller, operation), run(caller, operation), run(caller, operation)});
  }

  std::vector<NodeStatus> status(Caller& caller) {
    auto task = internal::ask_for_status(caller.engine->cluster());
    await([&] { return task.done(); });
    return task.await_resume();
  }

  [[nodiscard]] std::string key_at(unsigned home) const { return test::key_at(home, peers_); }
  [[nodiscard]] const internal::Layout& layout() const { return memory_of(hosts_[0]).layout(); }

 private:
  struct Host {
    explicit Host(const rocketnet::WorkerOptions& options) : worker(options) {}
    rocketnet::Worker worker;
    std::unique_ptr<NodeServer> server;
  };

  static internal::ShardMemory& memory_of(const Host& host) {
    return dynamic_cast<internal::DirectShard&>(*host.server->members().front()->shards().front())
        .memory();
  }

  static bool knows_all(unsigned nodes, const Host& host) {
    for (unsigned node = 0; node < nodes; ++node) {
      if (memory_of(host).view(node).incarnation() == 0) return false;
    }
    return true;
  }

  void await(const std::function<bool()>& condition) {
    for (unsigned turn = 0; !condition(); ++turn) {
      if (turn == 10'000) throw std::runtime_error("the simulated store does not get on");
      now_ += 20us;
      for (Host& host : hosts_) host.server->poll({});
      for (Caller& caller : callers_) {
        caller.engine->refresh_time();
        caller.engine->advance();
        caller.worker.poll();
        caller.engine->advance();
      }
    }
  }

  rocket::sim::Simulation& simulation_;
  internal::Time now_ = internal::Time() + 1h;
  rocket::sim::ManualClock clock_{now_, simulation_.random().next()};
  std::vector<std::string> peers_;
  std::deque<Host> hosts_;
  std::deque<Caller> callers_;
};

class NessieScale : public TransportTest {
 protected:
  void check_formulas(unsigned nodes) {
    SCOPED_TRACE(fmt::format("{} nodes", nodes));
    SimulatedStore store(*simulation(), nodes);
    auto& direct = store.add_client(Mode::kClient);
    auto& asking = store.add_client(Mode::kServer);
    auto& beside = store.add_client(Mode::kClient, nodes - 1);

    const std::string key = store.key_at(nodes - 2);
    std::string value;
    EXPECT_EQ(store.least_round_trips(direct, Operation::put(key, "direct")), 3);
    EXPECT_EQ(store.least_round_trips(direct, Operation::get(key, value)), 2);
    EXPECT_EQ(store.least_round_trips(asking, Operation::put(key, "asking")), 1);
    EXPECT_EQ(store.least_round_trips(asking, Operation::get(key, value)), 1);

    // The value goes to the last node, whose number takes all the bits that a slot has for one.
    store.run(beside, Operation::put(key, "beside"));
    EXPECT_EQ(store.least_round_trips(direct, Operation::get(key, value)), 2);
    EXPECT_EQ(value, "beside");

    const std::vector<NodeStatus> status = store.status(direct);
    ASSERT_EQ(status.size(), nodes);
    for (const NodeStatus& node : status) EXPECT_EQ(must(node.statistics).sessions, 2 * nodes + 3);
    EXPECT_EQ(must(status.back().statistics).entries, 1);
    const NodeOptions alone{.listen = {"sim://alone"}, .memory_bytes = kMiB};
    EXPECT_EQ(store.layout().region_bytes(), must(internal::plan_layout(alone, 1)).region_bytes());
  }
};
ROCKET_TEST_ON(NessieScale, "sim");

TEST_P(NessieScale, SessionsGrowWithTheNodesAndRoundTripsAndMemoryDoNot) {
  for (const unsigned nodes : {3, 16, 100}) check_formulas(nodes);
}

TEST_P(NessieScale, AWriterLeasesABlockForEachSizeOnEachNodeThatItWritesTo) {
  constexpr unsigned kWriters = 4;
  SimulatedStore store(*simulation(), 3);
  SimulatedStore::Caller* last = nullptr;
  for (unsigned writer = 0; writer < kWriters; ++writer) {
    last = &store.add_client(Mode::kClient);
    for (const unsigned home : {0, 1}) {
      for (const std::size_t bytes : {100, 1000}) {
        store.run(*last, Operation::put(store.key_at(home), std::string(bytes, 'v')));
      }
    }
  }
  const std::vector<NodeStatus> status = store.status(*last);
  EXPECT_EQ(must(status[0].statistics).leased_bytes, 64 * kKiB * 2 * kWriters);
  EXPECT_EQ(must(status[1].statistics).leased_bytes, 64 * kKiB * 2 * kWriters);
  EXPECT_EQ(must(status[2].statistics).leased_bytes, 0);
}

TEST_P(NessieScale, WithEtcdAClientJoinsOnlyTheDataNodesAndAWriteIsOneRequest) {
  const LogCapture quiet;  // As the nodes end, each warns of those that went before.
  for (const unsigned data_nodes : {3, 14, 62}) {
    SCOPED_TRACE(fmt::format("{} data nodes", data_nodes));
    Ring ring({.data_nodes = data_nodes, .redundant_nodes = 2, .memory_bytes = kMiB});
    Client client = ring.connect();
    for (unsigned role = 0; role < data_nodes + 2; ++role) {
      const std::uint64_t expected = role < data_nodes ? 1 : 0;
      EXPECT_TRUE(
          ring.eventually([&] { return must(ring.status(role).statistics).sessions == expected; }));
    }
    // Renewing its trust in a node adds to an operation now and then.
    EXPECT_TRUE(ring.eventually([&] {
      const std::uint64_t before = client.statistics().network_batches;
      must(client.put(ring.key_at(data_nodes - 1), "value"));
      return client.statistics().network_batches == before + 1;
    }));
  }
}

TEST_P(NessieScale, AStoreTakes128NodesAndNoMore) {
  std::vector<std::string> peers;
  while (peers.size() < 128) peers.push_back(fmt::format("sim://node-{}", peers.size()));
  EXPECT_OK(Node::start(node_options(peers.back(), peers)));
  peers.emplace_back("sim://one-more");
  EXPECT_ERROR(Node::start(node_options(peers.back(), peers)), Errc::kInvalidArgument, "128 nodes");
}

TEST(NessieIdleClient, WakesSeldomAndStillReturnsItsNextLeases) {
  const std::string address = fresh_address("shm");
  const auto node = serve(address);
  Client client = connect(address);
  const auto wakes = [] {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
  };
  for (int round = 0; round < 2; ++round) {
    must(client.put("key", "value"));
    EXPECT_TRUE(eventually([&] {
      const auto before = wakes();
      std::this_thread::sleep_for(500ms);
      return wakes() - before < 5;
    }));
    EXPECT_EQ(totals(client).leased_bytes, 0);
  }
}

}  // namespace
}  // namespace nessie::test
