// Nodes and clients on one thread, with a clock and a network that a seed controls.

#include "client/cuckoo.h"
#include "direct/direct_shard.h"
#include "nessie/rig.h"
#include "server/node_server.h"
#include "sim/timeline.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

using internal::Engine;
using internal::InjectedFault;
using internal::NodeServer;
using internal::Time;
using internal::WritePolicy;

enum class Fault : std::uint8_t { kNone, kStall, kKill, kCut, kKillNode };

struct Scenario {
  std::uint64_t seed = 0;
  unsigned nodes = 1;
  unsigned clients = 3;
  unsigned ways = 3;
  unsigned slots_per_way = 2;
  unsigned max_segment_bits = 0;
  unsigned keys = 6;
  unsigned moves = 100;
  Lengths lengths{7000, 30000, 30000};
  Duration grace{};
  Duration timeout = 2s;
  bool mixed_modes = true;
  std::vector<Fault> faults{Fault::kStall};  ///< Those that strike at random.
  /// Strikes client 0 after exactly this many steps of its operations.
  std::optional<std::pair<Fault, unsigned>> aimed{};
  InjectedFault fault = InjectedFault::kNone;
  WritePolicy write_policy = WritePolicy::kDirect;
  unsigned shards_per_node = 1;

  [[nodiscard]] unsigned shards() const { return nodes * shards_per_node; }

  /// An index of 4 to 12 slots a node, with about as many keys.
  static Scenario of(std::uint64_t seed) {
    rocket::sim::Random random(seed);
    const auto pick = [&](auto... choices) {
      return std::array{choices...}.at(random.below(sizeof...(choices)));
    };
    Scenario scenario{.seed = seed,
                      .nodes = pick(1U, 1U, 2U, 3U),
                      .clients = pick(2U, 3U, 4U),
                      .ways = pick(2U, 3U, 3U, 4U),
                      .slots_per_way = pick(2U, 2U, 3U)};
    scenario.keys = scenario.nodes * scenario.ways * scenario.slots_per_way * pick(2U, 3U, 4U) / 3;
    scenario.lengths = pick(Lengths{0, 8, 64}, Lengths{200, 11800, 12000},
                            Lengths{7000, 7000, 7000}, Lengths{7000, 30000, 30000});
    scenario.grace = pick(0us, 1us, 50us, 500us, 5000us);
    return scenario;
  }
};

struct Tally {
  std::uint64_t answered = 0;
  std::uint64_t unanswered = 0;
  std::uint64_t migrations = 0;
  std::uint64_t repairs = 0;
  std::uint64_t late_reads = 0;
  std::uint64_t cache_hits = 0;
  std::uint64_t swept = 0;
  std::uint64_t compacted = 0;
  std::uint64_t merges = 0;
};

class World {
 public:
  World(Scenario scenario, Tally& tally)
      : scenario_(std::move(scenario)),
        tally_(tally),
        simulation_({.seed = scenario_.seed, .steps_per_poll = 1}),
        nodes_(scenario_.nodes) {
    for (unsigned node = 0; node < scenario_.nodes; ++node)
      peers_.push_back(fmt::format("sim://node-{}", node));
    for (unsigned node = 0; node < scenario_.nodes; ++node) start_node(node);
    for (unsigned client = 0; client < scenario_.clients; ++client)
      clients_.push_back(make_client());
  }

  testing::AssertionResult run() {
    if (!play()) return testing::AssertionFailure() << "the operations never ended";
    const std::optional<unsigned> present = audit();
    testing::AssertionResult result = linearizable(history_);
    if (!result || scenario_.fault != InjectedFault::kNone) return result;
    if (!present) return testing::AssertionFailure() << "a key is blocked: " << trouble_;
    return memory_returns(*present);
  }

  [[nodiscard]] std::uint64_t trace() const { return simulation_.trace(); }
  [[nodiscard]] bool struck() const { return struck_; }

 private:
  static constexpr Duration kTick = 5us;

  struct SimNode {
    explicit SimNode(const rocketnet::WorkerOptions& options) : worker(options) {}
    rocketnet::Worker worker;
    std::unique_ptr<NodeServer> server;

    /// None under the owned policy.
    [[nodiscard]] std::vector<internal::DirectShard*> direct_shards() const {
      std::vector<internal::DirectShard*> shards;
      for (const auto& member : server->members()) {
        if (auto* shard = dynamic_cast<internal::DirectShard*>(member->shards().front()))
          shards.push_back(shard);
      }
      return shards;
    }
  };
  struct SimClient {
    SimClient(const rocketnet::WorkerOptions& options, Player its_player)
        : worker(options), player(std::move(its_player)) {}
    rocketnet::Worker worker;
    Player player;
    std::array<Move, 2> moves;
    std::array<std::optional<std::size_t>, 2> open;  ///< Positions in the history.
    std::unique_ptr<Engine> engine;
    Time stalled_until{};
    bool shoving = false;
  };

  std::uint64_t below(std::uint64_t bound) { return simulation_.random().below(bound); }

  internal::TestHooks hooks() {
    return {.index = {{.slots_per_way = scenario_.slots_per_way,
                       .ways = static_cast<std::uint16_t>(scenario_.ways),
                       .max_bits = static_cast<std::uint8_t>(scenario_.max_segment_bits)}},
            .checksums = false,
            .fault = scenario_.fault,
            .write_policy = scenario_.write_policy,
            .shards_per_node = scenario_.shards_per_node};
  }

  void start_node(unsigned number) {
    nodes_[number] = nullptr;
    nodes_[number] = std::make_unique<SimNode>(clock_.worker_options());
    NodeOptions options = node_options(peers_[number], peers_);
    options.memory_bytes = scenario_.shards_per_node * kMiB;
    options.ways = scenario_.ways;
    options.grace = scenario_.grace;
    nodes_[number]->server = must(NodeServer::start(nodes_[number]->worker, options, hooks()));
  }

  std::unique_ptr<SimClient> make_client() {
    const unsigned number = clients_made_++;
    auto client = std::make_unique<SimClient>(
        clock_.worker_options(), Player(scenario_.seed, number, scenario_.keys, scenario_.lengths));
    const bool plain = !scenario_.mixed_modes || number == 0 || below(2) == 0;
    ClientOptions options = client_options(plain ? Mode::kClient : kModes.at(below(kModes.size())));
    options.timeout = scenario_.timeout;
    options.shortcut = false;
    options.filter_bits = below(2) == 0;  // Without them, every key collides with every other.
    options.multiple_reads = below(4) != 0;
    internal::TestHooks rig = hooks();
    if (below(4) != 0) rig.local_node = static_cast<unsigned>(below(scenario_.shards()));
    const auto cache = below(2) == 0 ? std::make_shared<internal::Cache>(kMiB) : nullptr;
    client->engine = std::make_unique<Engine>(
        client->worker,
        std::make_shared<internal::ShardMapCache>(internal::ShardMap::of_peers(
            ClusterOptions().name, peers_, scenario_.write_policy, scenario_.shards_per_node)),
        options, cache, rig);
    client->engine->cluster().dial(0);
    client->worker.poll();  // Which makes it a party to the simulation.
    return client;
  }

  /// Its open operations stay in the history without an answer.
  void end_client(SimClient& client) {
    simulation_.party(client.worker).kill();
    const ClientStatistics statistics = client.engine->statistics();
    tally_.migrations += statistics.migrations;
    tally_.repairs += statistics.repairs;
    tally_.late_reads += statistics.late_reads;
    tally_.cache_hits += statistics.cache_hits;
  }

  void start(SimClient& client, std::size_t lane) {
    Move& move = client.moves.at(lane);
    move.event.begin = ++order_;
    client.open.at(lane) = history_.size();
    history_.push_back(move.event);
    client.engine->start(move.operation, [this, &client, &move, lane](Operation&) {
      move.event.end = ++order_;
      client.player.record(move);
      history_[*std::exchange(client.open.at(lane), std::nullopt)] = move.event;
    });
  }

  /// Moves whatever is in a slot, as an insert that wanted the slot would.
  static internal::Task<> shove(SimClient& client, internal::NodeConnection& home,
                                std::uint64_t slot) {
    internal::Context& context = client.engine->context();
    internal::WaitGroup group(context.scheduler, context.deadline());
    const internal::Pin pin = home.pin();
    const internal::KeySlots wanted{.at = {slot, slot, slot, slot}};
    client.shoving = true;
    co_await vacate_one_of(client.engine->cluster(), group, home, wanted);
    client.shoving = false;
  }

  void keep_keys_moving(SimClient& client) {
    if (scenario_.write_policy != WritePolicy::kDirect) return;
    internal::NodeConnection* const home =
        client.engine->cluster().link(static_cast<unsigned>(below(scenario_.shards())));
    if (client.shoving || home == nullptr || below(16) != 0) return;
    client.engine->context().scheduler.spawn(
        shove(client, *home, below(home->layout().index.slots(home->index_shape))));
  }

  void poll(SimClient& client) {
    client.engine->refresh_time();
    client.engine->advance();
    client.worker.poll();
    client.engine->advance();
  }

  void poll_nodes() {
    for (const auto& node : nodes_) node->server->poll({});
  }

  void strike(Fault fault, std::unique_ptr<SimClient>& client) {
    if (fault == Fault::kStall) {
      client->stalled_until = now_ + kTick * (std::int64_t{4} << below(9));
    } else if (fault == Fault::kCut) {
      simulation_.party(client->worker).cut();
    } else if (fault == Fault::kKill && clients_made_ < scenario_.clients + 6) {
      end_client(*client);
      client = make_client();
    } else if (fault == Fault::kKillNode && node_died_at_ == 0) {
      const auto node = static_cast<unsigned>(below(scenario_.nodes));
      const auto knows_it = [&](const auto& other) {
        return std::ranges::all_of(other->direct_shards(), [&](internal::DirectShard* shard) {
          for (unsigned i = 0; i < scenario_.shards_per_node; ++i) {
            if (shard->memory().view(node * scenario_.shards_per_node + i).incarnation() == 0)
              return false;
          }
          return true;
        });
      };
      death_unnoticed_ = !std::ranges::all_of(nodes_, knows_it);
      simulation_.party(nodes_[node]->worker).kill();
      start_node(node);
      node_died_at_ = ++order_;
    }
  }

  /// The others get through many operations while the victim of an aimed stall waits.
  void strike_aimed() {
    SimClient& victim = *clients_.front();
    const std::uint64_t steps = simulation_.party(victim.worker).steps();
    if (!victim.open[0] && !first_step_) return;
    if (!first_step_) first_step_ = steps;
    if (struck_ || steps - *first_step_ < scenario_.aimed->second) return;
    struck_ = true;
    strike(scenario_.aimed->first, clients_.front());
    if (scenario_.aimed->first == Fault::kStall) victim.stalled_until = now_ + 1000 * kTick;
  }

  void keep_resizing() {
    using Job = internal::SegmentKeeper::Job;
    if (below(20) != 0) return;
    const std::uint64_t slots = must(nodes_.front()->server->status().statistics).slots;
    tally_.merges += std::exchange(slots_, slots) > slots ? 1 : 0;
    const auto members = nodes_[below(nodes_.size())]->server->members();
    internal::Shard* const shard = members[below(members.size())]->shards().front();
    const bool splits = below(5) < 2;
    if (auto* const owned = dynamic_cast<internal::OwnedShard*>(shard)) {
      splits ? owned->index().split() : owned->index().merge();
    } else {
      auto& keeper = dynamic_cast<internal::DirectShard&>(*shard).segments();
      keeper.force(splits ? Job::kSplit : Job::kMerge);
    }
  }

  bool play() {
    const auto busy = [](const auto& client) { return client->engine->open() > 0; };
    for (unsigned turn = 0;
         history_.size() < scenario_.moves || std::ranges::any_of(clients_, busy); ++turn) {
      if (turn == 5'000'000) return false;
      now_ += kTick;
      if (below(3) == 0) nodes_[below(nodes_.size())]->server->poll({});
      if (scenario_.max_segment_bits > 0) keep_resizing();
      if (scenario_.aimed) strike_aimed();
      std::unique_ptr<SimClient>& client = clients_[below(clients_.size())];
      if (client->stalled_until > now_) continue;
      const std::size_t lane = below(8) == 0 ? 1 : 0;
      if (!client->open.at(lane) && history_.size() < scenario_.moves) {
        client->player.choose(client->moves.at(lane));
        start(*client, lane);
      }
      keep_keys_moving(*client);
      const std::uint64_t steps = simulation_.party(client->worker).steps();
      poll(*client);
      if (simulation_.party(client->worker).steps() != steps && !scenario_.faults.empty() &&
          below(100) == 0) {
        strike(scenario_.faults[below(scenario_.faults.size())], client);
      }
    }
    for (const auto& client : clients_) end_client(*client);
    clients_.clear();
    allow_losses();
    for (const Event& event : history_)
      ++(event.answer == Answer::kUnknown ? tally_.unanswered : tally_.answered);
    return true;
  }

  /// A lost key never reads as absent, but erasing it cannot tell whether it was there. Only the
  /// death of a node that its peers had yet to meet may erase each key, and again for each write
  /// that was placing a value there.
  void allow_losses() {
    if (node_died_at_ == 0) return;
    for (Event& event : history_) {
      if (event.action == Action::kErase && event.end > node_died_at_)
        event.answer = Answer::kUnknown;
    }
    if (!death_unnoticed_) return;
    std::vector<std::uint32_t> keys(scenario_.keys);
    for (std::uint32_t key = 0; key < keys.size(); ++key) keys[key] = key;
    for (const Event& event : history_) {
      const bool open =
          event.begin < node_died_at_ && (event.end == 0 || event.end > node_died_at_);
      if (open && event.action != Action::kGet) keys.push_back(event.key);
    }
    for (const std::uint32_t key : keys) {
      history_.push_back({.key = key, .action = Action::kErase, .begin = node_died_at_});
    }
  }

  /// A newcomer reads every key, and rewrites those that it finds. Returns how many it found.
  std::optional<unsigned> audit() {
    // An owned shard gives up on a request that has waited for about half a second.
    const Time given_up = now_ + 1s;
    const auto serving = [&](const auto& node) {
      if (scenario_.write_policy == WritePolicy::kOwned) return now_ < given_up;
      return std::ranges::any_of(node->direct_shards(),
                                 &internal::DirectShard::has_open_operations);
    };
    do {  // Requests outlive those who made them.
      now_ += scenario_.write_policy == WritePolicy::kDirect ? 10 * kTick : 5ms;
      poll_nodes();
    } while (std::ranges::any_of(nodes_, serving));
    scenario_.timeout = 10s;
    const auto client = make_client();
    Move& move = client->moves[0];
    const auto finish = [&] {
      while (client->engine->open() > 0) {
        now_ += 10 * kTick;
        poll(*client);
        poll_nodes();
      }
      if (!move.operation.result)
        trouble_ = move.key + ": " + std::string(move.operation.result.error().message());
      return move.operation.result.has_value();
    };
    unsigned present = 0;
    for (unsigned key = 0; key < scenario_.keys; ++key) {
      Player::choose_get(move, key);
      start(*client, 0);
      if (!finish() && move.event.answer == Answer::kNotFound) continue;
      if (node_died_at_ != 0 && failed_with(move.operation.result, Errc::kLost)) continue;
      if (!move.operation.result) return std::nullopt;
      ++present;
      move.operation = Operation::expire(move.key, kNever);
      client->engine->start(move.operation);
      if (!finish() && move.operation.result.error().code() != Errc::kNoMemory) return std::nullopt;
    }
    end_client(*client);
    return present;
  }

  static void add_memory(const SimNode& node, NodeStatistics& sum) {
    const NodeStatistics statistics = must(node.server->status().statistics);
    sum.swept += statistics.swept;
    sum.compacted += statistics.compacted;
    if (node.direct_shards().empty()) sum.entries += statistics.entries;
    for (internal::DirectShard* const shard : node.direct_shards()) {
      const internal::ShardMemory& memory = shard->memory();
      memory.count_spans(0, memory.layout().blocks, sum);
      sum.leased_bytes += memory.leased_count() * internal::kBlockBytes;
    }
  }

  testing::AssertionResult memory_returns(unsigned present) {
    NodeStatistics sum;
    for (int round = 0; round < 1000; ++round) {
      for (int i = 0; i < 40; ++i, now_ += round < 10 ? 500us : 5ms) poll_nodes();
      sum = {};
      for (const auto& node : nodes_) add_memory(*node, sum);
      if (sum.entries != present || sum.leased_bytes != 0) continue;
      tally_.swept += sum.swept;
      tally_.compacted += sum.compacted;
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << present << " keys hold " << sum.entries << " entries, and " << sum.leased_bytes
           << " bytes are leased";
  }

  const LogCapture quiet_{rocketnet::LogLevel::kError};
  Scenario scenario_;
  Tally& tally_;
  rocket::sim::Simulation simulation_;
  Time now_ = Time() + 1h;
  rocket::sim::ManualClock clock_{now_, scenario_.seed};
  std::vector<std::string> peers_;
  std::vector<std::unique_ptr<SimNode>> nodes_;
  std::vector<std::unique_ptr<SimClient>> clients_;
  unsigned clients_made_ = 0;
  std::vector<Event> history_;
  std::int64_t order_ = 0;
  std::int64_t node_died_at_ = 0;
  std::optional<std::uint64_t> first_step_;
  std::uint64_t slots_ = 0;
  bool death_unnoticed_ = false;
  bool struck_ = false;
  std::string trouble_;
};

/// Runs `count` seeds, from `$ROCKET_TEST_SEED` or 1, each in a scenario that `adjust` may change.
Tally explore(WritePolicy write_policy, unsigned count,
              const std::function<void(Scenario&)>& adjust) {
  if (const char* const seeds = std::getenv("ROCKET_TEST_SEEDS")) {
    count = static_cast<unsigned>(must(rocketnet::parse_count(seeds)));
  }
  const char* const chosen = std::getenv("ROCKET_TEST_SEED");
  const std::uint64_t first = chosen != nullptr ? must(rocketnet::parse_count(chosen)) : 1;
  Tally tally;
  for (std::uint64_t seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
    Scenario scenario = Scenario::of(seed);
    scenario.write_policy = write_policy;
    adjust(scenario);
    EXPECT_TRUE(World(scenario, tally).run()) << "ROCKET_TEST_SEED=" << seed;
  }
  fmt::print(
      "{} seeds: {} answered, {} not; {} migrations, {} repairs, {} late reads, {} cache hits, "
      "{} entries swept, {} compacted; {} merges\n",
      count, tally.answered, tally.unanswered, tally.migrations, tally.repairs, tally.late_reads,
      tally.cache_hits, tally.swept, tally.compacted, tally.merges);
  return tally;
}

TEST(NessieChecker, AcceptsOnlyAnswersThatSomeOrderExplains) {
  using enum Action;
  using enum Answer;
  const Event first{1, kPut, kDone, 7, 0, 1, 2};
  const Event slow{1, kPut, kDone, 8, 0, 3, 10};
  const Event lost{1, kPut, kUnknown, 8, 0, 3, 4};
  const auto get = [](std::int64_t value, std::int64_t at) {
    return Event{1, kGet, kDone, value, 0, at, at + 1};
  };
  EXPECT_TRUE(linearizable({first, slow, get(7, 4), get(8, 6)}));
  EXPECT_FALSE(linearizable({first, slow, get(8, 4), get(7, 6)}));
  EXPECT_FALSE(linearizable({first, slow, get(7, 11)}));
  EXPECT_TRUE(linearizable({first, lost, get(7, 11), get(8, 20)}));
  EXPECT_FALSE(linearizable({first, lost, get(8, 11), get(7, 20)}));
  EXPECT_FALSE(linearizable({first, {1, kGet, kNotFound, 0, 0, 3, 4}}));
  EXPECT_FALSE(
      linearizable({{1, kPutIfAbsent, kDone, 7, 0, 1, 4}, {1, kPutIfAbsent, kDone, 8, 0, 2, 3}}));
  EXPECT_FALSE(
      linearizable({{0, kIncrement, kDone, 1, 0, 1, 4}, {0, kIncrement, kDone, 1, 0, 2, 3}}));
}

/// The same workloads and faults, under each write policy.
class Linearizability : public testing::TestWithParam<WritePolicy> {
 protected:
  /// Whether clients move keys and hold memory.
  static bool direct() { return GetParam() == WritePolicy::kDirect; }
};

TEST_P(Linearizability, ASeedReplays) {
  Tally tally;
  const auto trace = [&](std::uint64_t seed) {
    Scenario scenario = Scenario::of(seed);
    scenario.write_policy = GetParam();
    World world(scenario, tally);
    EXPECT_TRUE(world.run());
    return world.trace();
  };
  EXPECT_EQ(trace(5), trace(5));
  EXPECT_NE(trace(5), trace(6));
}

TEST_P(Linearizability, StalledClientsInMixedModesStayLinearizable) {
  const Tally tally = explore(GetParam(), scaled(400, 15), [](Scenario&) {});
  EXPECT_EQ(tally.unanswered, 0);
  EXPECT_EQ(tally.migrations > 0, direct());
  EXPECT_GT(tally.late_reads, 0);
  EXPECT_GT(tally.cache_hits, 0);
}

TEST_P(Linearizability, KilledClientsLoseNothingBlockNothingAndLeakNothing) {
  const Tally tally = explore(GetParam(), scaled(300, 10), [](Scenario& scenario) {
    scenario.faults = {Fault::kStall, Fault::kStall, Fault::kKill};
  });
  EXPECT_GT(tally.unanswered, 0);
  EXPECT_EQ(tally.swept > 0, direct());
}

TEST_P(Linearizability, CompactionKeepsEveryValueAndVersion) {
  const Tally tally = explore(GetParam(), scaled(100, 3), [](Scenario& scenario) {
    scenario.nodes = 1;
    scenario.slots_per_way = 12 / scenario.ways + 3;
    scenario.keys = 20;
    scenario.lengths = {12'000, 25'000, 120'000};
    scenario.faults.push_back(Fault::kKill);
  });
  EXPECT_GT(tally.compacted + scaled(0, 1), 0);
}

TEST_P(Linearizability, BrokenConnectionsAndMissedDeadlinesLeaveOnlyHonestDoubt) {
  const Tally tally = explore(GetParam(), scaled(200, 10), [](Scenario& scenario) {
    scenario.faults = {Fault::kStall, Fault::kStall, Fault::kStall, Fault::kCut};
    scenario.timeout = 4ms;
  });
  EXPECT_GT(tally.unanswered, 0);
}

TEST_P(Linearizability, NodesWithSeveralShardsBehaveAsThoseWithOne) {
  const Tally tally = explore(GetParam(), scaled(100, 3), [](Scenario& scenario) {
    scenario.nodes = std::min(scenario.nodes, 2U);
    scenario.shards_per_node = 2 + scenario.seed % 2;
    scenario.faults = {Fault::kStall, Fault::kStall, Fault::kKill};
    if (direct() && scenario.nodes > 1) scenario.faults.push_back(Fault::kKillNode);
  });
  EXPECT_GT(tally.answered, 0);
}

TEST_P(Linearizability, TheIndexSplitsAndMergesUnderEveryFault) {
  const Tally tally = explore(GetParam(), scaled(50, 4), [](Scenario& scenario) {
    scenario.max_segment_bits = 3;
    scenario.slots_per_way = 2;
    scenario.keys = scenario.nodes * scenario.ways * 2;
    scenario.timeout = 10s;
    scenario.faults = {Fault::kStall, Fault::kStall, Fault::kKill, Fault::kCut};
  });
  EXPECT_GT(tally.merges + scaled(0, 1), 0);
}

INSTANTIATE_TEST_SUITE_P(NessieSimulation, Linearizability,
                         testing::Values(WritePolicy::kDirect, WritePolicy::kOwned),
                         [](const testing::TestParamInfo<WritePolicy>& policy) {
                           return policy.param == WritePolicy::kDirect ? "Direct" : "Owned";
                         });

TEST(NessieSimulation, ARestartedNodeLosesKeysButNoneIsMixedUpOrReadsAsAbsent) {
  explore(WritePolicy::kDirect, scaled(150, 10), [](Scenario& scenario) {
    scenario.nodes = std::max(scenario.nodes, 2U);
    scenario.faults.assign(10, Fault::kStall);
    scenario.faults.push_back(Fault::kKillNode);
  });
}

TEST(NessieSimulation, AClientMayBeKilledOrStalledAfterAnyStep) {
  Tally tally;
  for (const Fault fault : {Fault::kKill, Fault::kStall}) {
    // The victim's first steps are its connection, its first leases, and inserts. The sweep goes
    // on to the end of its share of the run, through updates, erasures and migrations.
    bool struck = true;
    for (unsigned step = 0; struck && !HasFailure(); step += scaled(1, 97)) {
      World world({.seed = 3,
                   .clients = 2,
                   .keys = 7,
                   .moves = 40,
                   .lengths = {0, 8, 8},
                   .grace = 50us,
                   .mixed_modes = false,
                   .faults = {},
                   .aimed = {{fault, step}}},
                  tally);
      EXPECT_TRUE(world.run()) << "after step " << step;
      struck = world.struck();
    }
  }
  EXPECT_GT(tally.repairs + scaled(0, 1), 0) << "no fault fell within a migration";
}

TEST(NessieSimulation, TheCheckerNoticesEachMissingSafeguard) {
  if (scaled(0, 1) == 1)
    GTEST_SKIP() << "it takes hundreds of seeds, and runs in the release build";
  for (const InjectedFault fault : {InjectedFault::kNoBump, InjectedFault::kNoConfirm,
                                    InjectedFault::kNoLateCheck, InjectedFault::kNoShapeCheck}) {
    Tally tally;
    std::string complaint;
    std::uint64_t seed = 0;
    while (complaint.empty() && ++seed < 3000) {
      complaint = World({.seed = seed,
                         .clients = 4,
                         .ways = 2,
                         .max_segment_bits = fault == InjectedFault::kNoShapeCheck ? 2U : 0U,
                         .keys = 3,
                         .moves = 200,
                         .lengths = {30000, 30000, 30000},
                         .mixed_modes = false,
                         .fault = fault},
                        tally)
                      .run()
                      .message();
    }
    fmt::print("safeguard {} was missed at seed {}\n", static_cast<int>(fault), seed);
    EXPECT_CONTAINS(complaint, "no order explains");
  }
}

}  // namespace
}  // namespace nessie::test
