// Tables under faults that a seed picks, while their leaves and meganodes split, merge and move.

#include "nessie/failover_run.h"
#include "tables/simulated_peers.h"
#include "tables/simulated_workload.h"

namespace nessie::test::failover {
namespace {

using internal::InjectedFault;

constexpr std::string_view kPatience = "balancer's patience";

/// A store without etcd, whose clients stall, die and lose their connections. Nodes stall too, and
/// those with disks crash.
class PeersRun {
 public:
  PeersRun(std::uint64_t seed, TableTally& tally, InjectedFault fault = InjectedFault::kNone)
      : history_(seed, tally), fault_(fault), seed_(seed) {}

  testing::AssertionResult run() {
    constexpr std::int64_t kCalls = 3000;
    std::int64_t check_at = kCalls / 6;
    for (unsigned number = 0; number < 4; ++number) users_.push_back(make_user(number));
    while (history_.clock < kCalls && history_.problem.empty()) {
      store_.timeline.run_for(random_.up_to(1ms));
      strike();
      note_spread();
      // A broken client may never end a call, so a run that has gone wrong ends at once.
      if (fault_ != InjectedFault::kNone && history_.clock >= check_at) {
        check_at += kCalls / 6;
        if (testing::AssertionResult ordered = history_.judge(); !ordered) return ordered;
      }
    }
    if (!history_.problem.empty()) return history_.judge();
    for (const auto& user : users_) user->workload->finish();
    users_.front()->workload->scan_all();
    for (const auto& node : store_.nodes) history_.tally.add(*node);
    history_.tally.spread_tables += spread_ ? 1 : 0;
    return history_.judge();
  }

  [[nodiscard]] std::uint64_t trace() const { return store_.network.trace(); }

 private:
  struct User {
    std::optional<BackgroundClient> client;
    std::optional<TableWorkload> workload;
  };

  SimulatedPeers::Shape choose_shape() {
    rocket::sim::Random random(~seed_);
    const auto nodes = static_cast<unsigned>(1 + random.below(3));
    return {.kind = static_cast<SimulatedPeers::Kind>(seed_ % 3),
            .nodes = nodes,
            .shards_per_node = nodes == 1 ? static_cast<unsigned>(1 + random.below(3)) : 1,
            .steps_per_poll = static_cast<unsigned>(1 + random.below(3)),
            .removed_safeguard = std::string(kPatience),
            .adjust = [this, grace = std::array{0us, 50us, 2000us}.at(random.below(3))](
                          NodeOptions& options, internal::TestHooks& hooks) {
              history_.adjust(options, hooks);
              options.grace = grace;
              hooks.fault = fault_;
            }};
  }

  std::unique_ptr<User> make_user(unsigned number) {
    const Mode mode = number < 2 ? Mode::kClient : kModes.at(random_.below(kModes.size()));
    const ClientOptions options = simulated_client_options(mode, 2s);
    auto user = std::make_unique<User>();
    user->client.emplace(store_.timeline, store_.addresses, options);
    user->workload.emplace(*user->client, store_.addresses, options, fault_, history_, 3ms);
    return user;
  }

  void strike() {
    const auto number = static_cast<unsigned>(random_.below(users_.size()));
    BackgroundClient& client = *users_[number]->client;
    const auto node = static_cast<unsigned>(random_.below(store_.nodes.size()));
    const std::uint64_t kind = random_.below(200);
    if (kind < 60) {
      client.process.pause(random_.up_to(Duration(20us) * (1 << random_.below(10))));
    } else if (kind < 66) {
      store_.nodes[node]->process.pause(random_.up_to(2ms));
    } else if (kind > 70 || ++lasting_faults_ > 6) {
      return;
    } else if (kind == 66) {
      store_.network.party(client.worker).cut();
    } else if (kind == 67) {
      store_.network.party(store_.nodes[node]->worker).cut();
    } else if (kind == 68) {
      store_.network.party(client.worker).kill();
      users_[number] = nullptr;
      users_[number] = make_user(number);
    } else if (seed_ % 3 == static_cast<unsigned>(SimulatedPeers::Kind::kDurable)) {
      restart(node);
    }
  }

  // The clients stay in mid-call meanwhile, or they would use their calls up on the refusals.
  void restart(unsigned node) {
    history_.tally.add(*store_.nodes[node]);
    store_.crash(node);
    for (const auto& user : users_) user->client->process.pause();
    store_.start(node);
    store_.timeline.run_for(random_.up_to(400ms) + 200ms);
    for (const auto& user : users_) user->client->process.resume();
  }

  void note_spread() {
    if (spread_ || random_.below(8) != 0) return;
    const std::uint64_t first = store_.statistics(0).table_keys;
    spread_ = first > 0 && store_.total(&NodeStatistics::table_keys) > first;
  }

  TableHistory history_;
  const InjectedFault fault_;
  const std::uint64_t seed_;
  SimulatedPeers store_{seed_, choose_shape()};
  rocket::sim::Random& random_ = store_.network.random();
  std::vector<std::unique_ptr<User>> users_;
  unsigned lasting_faults_ = 0;
  bool spread_ = false;
};

/// The failover simulation, with a table beside its hashed keys.
class TableFailoverRun final : public FailoverRun {
 public:
  TableFailoverRun(std::uint64_t seed, Tally& tally, TableTally& table_tally, RunOptions options)
      : FailoverRun(seed, tally, hasty(std::move(options))), table_(seed, table_tally) {}

  testing::AssertionResult survive_faults() {
    std::string problem = open();
    for (int round = 0; round < 2 && problem.empty(); ++round) {
      strike_round();
      heal();
      problem = await_repair();
    }
    return finish(problem);
  }

  testing::AssertionResult survive_restarts_of_all() {
    std::string problem = open();
    for (int round = 0; round < 2 && problem.empty(); ++round) {
      count_transfers();
      crash_all();
      start_all();
      problem = await_repair();
    }
    return finish(problem);
  }

  testing::AssertionResult survive_resizes() {
    std::string problem = open();
    BackgroundClient admin(timeline_, addresses(), simulated_client_options(Mode::kClient, 10s));
    for (const unsigned data_nodes : {shape_.data_nodes + 2, 2U}) {
      if (!problem.empty()) break;
      count_transfers();
      while (!admin.client.resize(data_nodes)) run_for(100ms);
      for (int burst = 0; burst < 10; ++burst) {
        hurry_workloads();
        run_for(random_.up_to(kLease / 8));
      }
      if (random_.below(2) == 0) {
        strike_round();
        heal();
      }
      problem = await_repair();
    }
    return finish(problem);
  }

 private:
  static RunOptions hasty(RunOptions options) {
    options.removed_safeguard = kPatience;
    return options;
  }

  void adjust(NodeOptions& options, internal::TestHooks& hooks) override {
    table_.adjust(options, hooks);
  }

  [[nodiscard]] bool in_transaction() const {
    for (const Host& host : hosts_) {
      if (!host.node) continue;
      for (const auto& member : host.node->server->members()) {
        for (internal::Shard* const shard : member->shards()) {
          if (!dynamic_cast<internal::OwnedShard&>(*shard).transactions().drained()) return true;
        }
      }
    }
    return false;
  }

  /// Only transfers make transactions here. It waits a little for one to begin.
  void hurry_workloads() override {
    FailoverRun::hurry_workloads();
    for (int burst = 0; burst < 3; ++burst) {
      for (TableWorkload& workload : table_workloads_) workload.hurry();
      if (!timeline_.run_until([this] { return in_transaction(); }, 15ms)) continue;
      ++table_.tally.faults_in_transactions;
      return;
    }
  }

  std::string open() {
    start_nodes();
    if (std::string problem = await_repair(); !problem.empty()) return problem;
    start_clients({shape_.schemes.begin(), shape_.schemes.end()}, 3s);
    for (BackgroundClient& client : clients_) {
      const Mode mode = table_workloads_.empty() ? Mode::kClient : kModes.at(random_.below(4));
      table_workloads_.emplace_back(client, addresses(), simulated_client_options(mode, 5s),
                                    InjectedFault::kNone, table_, 3s);
    }
    timeline_.run_for(kLease);
    return {};
  }

  void count_transfers() {
    for (const Host& host : hosts_) {
      if (host.node) table_.tally.add(*host.node);
    }
  }

  testing::AssertionResult finish(const std::string& problem) {
    for (TableWorkload& workload : table_workloads_) workload.finish();
    if (problem.empty()) table_workloads_.front().scan_all();
    count_transfers();
    return judge(problem + table_.judge().message());
  }

  TableHistory table_;
  std::list<TableWorkload> table_workloads_;
};

class TableSimulation : public SeededTest {
 protected:
  void expect_transfers(std::size_t runs) const {
    fmt::print(
        "{} seeds: {} answers, {} calls without; {} scans; {} splits, {} merges, {} moved keys\n",
        runs, table_.answered, table_.unanswered, table_.scans, table_.splits, table_.merges,
        table_.moved_keys);
    if (runs < 3) return;
    EXPECT_GT(table_.scans, runs);
    EXPECT_GT(table_.splits, runs);
    EXPECT_GT(table_.merges, 0);
    EXPECT_GT(table_.moved_keys, runs);
  }

  static std::string replay(std::uint64_t seed) {
    return fmt::format("ROCKET_TEST_SEEDS=1 ROCKET_TEST_SEED={}", seed);
  }

  TableTally table_;
};

constexpr unsigned kPeersSeeds = 30;

TEST_F(TableSimulation, OperationsAndScansAreLinearizableWhileMeganodesChange) {
  const std::vector<std::uint64_t> all = seeds(kPeersSeeds, 3);
  for (const std::uint64_t seed : all) EXPECT_TRUE(PeersRun(seed, table_).run()) << replay(seed);
  expect_transfers(all.size());
  if (all.size() < kPeersSeeds) return;
  EXPECT_GT(table_.spread_tables, all.size() / 4);
  EXPECT_GT(table_.unanswered, 0);
}

TEST_F(TableSimulation, ASeedReplays) {
  const auto trace = [&](std::uint64_t seed) {
    PeersRun run(seed, table_);
    EXPECT_TRUE(run.run());
    return run.trace();
  };
  const std::uint64_t first = trace(4);
  EXPECT_EQ(trace(4), first);
}

TEST_F(TableSimulation, RemovingASafeguardFailsASeed) {
  if (scaled(0, 1) == 1) GTEST_SKIP() << "it takes many seeds, and runs in the release build";
  using enum InjectedFault;
  for (const InjectedFault fault :
       {kNoNodeChecksum, kNoNodeGeneration, kNoFenceCheck, kNoMeganodeConfirm, kNoCoverageCheck}) {
    std::string complaint;
    std::uint64_t seed = 0;
    while (complaint.empty() && ++seed <= kPeersSeeds) {
      complaint = PeersRun(seed, table_, fault).run().message();
    }
    fmt::print("safeguard {} was missed at seed {}: {}\n", static_cast<int>(fault), seed,
               complaint.substr(0, complaint.find('\n')));
    EXPECT_FALSE(complaint.empty()) << static_cast<int>(fault);
  }
}

TEST_F(TableSimulation, ATableSurvivesTheFaultsOfFailover) {
  const std::vector<std::uint64_t> all = seeds(8, 1);
  for (const std::uint64_t seed : all) {
    const RunOptions options{.shards_per_node = seed % 2 == 0 ? 1U : 2U, .durable = seed % 3 == 0};
    EXPECT_TRUE(TableFailoverRun(seed, tally_, table_, options).survive_faults()) << replay(seed);
  }
  expect_transfers(all.size());
  EXPECT_TRUE(all.size() < 6 || table_.faults_in_transactions > all.size());
}

TEST_F(TableSimulation, ATableSurvivesTheRestartOfAllNodes) {
  const std::vector<std::uint64_t> all = seeds(6, 1);
  for (const std::uint64_t seed : all) {
    const RunOptions options{.shards_per_node = seed % 2 == 0 ? 1U : 2U, .durable = true};
    EXPECT_TRUE(TableFailoverRun(seed, tally_, table_, options).survive_restarts_of_all())
        << replay(seed);
  }
  expect_transfers(all.size());
}

TEST_F(TableSimulation, ATableSurvivesResizes) {
  constexpr std::array kFrom{Shape{1, 1, {Scheme::replicated(2), Scheme::coded(1, 1)}},
                             Shape{3, 1, {Scheme::coded(3, 1), Scheme::replicated(2)}}};
  const std::vector<std::uint64_t> all = seeds(3, 1);
  for (const std::uint64_t seed : all) {
    const RunOptions options{
        .durable = seed % 3 == 0, .shape = kFrom.at(seed % 2), .more_spares = 2};
    EXPECT_TRUE(TableFailoverRun(seed, tally_, table_, options).survive_resizes()) << replay(seed);
  }
  expect_transfers(all.size());
}

}  // namespace
}  // namespace nessie::test::failover
