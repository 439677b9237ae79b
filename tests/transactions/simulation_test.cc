// Transactions and single operations on real nodes, with a clock and a network that a seed
// controls.

#include "sim/simulation.h"

#include <deque>
#include <numeric>

#include "client/cache.h"
#include "nessie/rig.h"
#include "server/node_server.h"
#include "sim/disk.h"
#include "storage/journal.h"
#include "support/logs.h"
#include "transactions/simulated_client.h"

namespace nessie::test {
namespace {

using internal::Time;
using internal::WritePolicy;

enum class Trouble : std::uint8_t {
  kStall,
  kDelay,
  kStallNode,
  kDelayNodes,
  kCut,
  kCutNode,
  kKill
};

struct Setting {
  std::uint64_t seed = 0;
  WritePolicy write_policy = WritePolicy::kDirect;
  unsigned nodes = 1;
  unsigned shards_per_node = 1;
  unsigned clients = 3;
  unsigned keys = 4;
  unsigned table_keys = 0;  ///< The last so many of those are in a table.
  unsigned calls = 50;
  /// The time that each turn takes. Meganodes move only a few times in a second.
  Duration tick = 5us;
  /// One key at a time is present, and most transactions only look for it.
  bool token = false;
  std::vector<Trouble> troubles{Trouble::kStall, Trouble::kDelay, Trouble::kStallNode,
                                Trouble::kDelayNodes};
  unsigned steps_between_troubles = 40;
  /// With any, each node has a disk, and its power fails up to this often among them.
  unsigned power_failures = 0;
  std::string removed_safeguard{};
  internal::InjectedFault fault = internal::InjectedFault::kNone;

  static Setting of(std::uint64_t seed, WritePolicy write_policy) {
    rocket::sim::Random random(seed);
    const auto pick = [&](auto... choices) {
      return std::array{choices...}.at(random.below(sizeof...(choices)));
    };
    return {.seed = seed,
            .write_policy = write_policy,
            .nodes = pick(1U, 2U, 2U, 3U),
            .shards_per_node = pick(1U, 1U, 2U),
            .clients = pick(2U, 3U, 4U),
            .keys = pick(2U, 3U, 4U, 6U),
            .token = random.below(5) == 0};
  }
};

class TransactionWorld final : private rocketnet::internal::Environment {
 public:
  TransactionWorld(Setting setting, SerialHistory& history)
      : setting_(std::move(setting)),
        history_(history),
        simulation_({.seed = setting_.seed, .steps_per_poll = 1}),
        seeds_(setting_.seed) {
    history_.events.clear();
    history_.last_value = 0;
    for (unsigned node = 0; node < setting_.nodes; ++node) {
      peers_.push_back(fmt::format("sim://node-{}", node));
      disks_.emplace_back(seeds_.next());
    }
    for (unsigned node = 0; node < setting_.nodes; ++node) nodes_.push_back(make_node(node));
    for (unsigned client = 0; client < setting_.clients; ++client) {
      clients_.push_back(make_client());
    }
  }

  testing::AssertionResult run() {
    const auto busy = [](const auto& client) { return client->caller->busy(); };
    while (calls_ < setting_.calls || std::ranges::any_of(clients_, busy)) {
      if (now_ > kStart + 5min) return testing::AssertionFailure() << "the calls never ended";
      take_turn();
    }
    if (!audit()) {
      return testing::AssertionFailure() << "the keys stay blocked: " << history_.last_error;
    }
    for (const auto& node : nodes_) {
      history_.moved_keys += must(node->server->status().statistics).moved_keys;
    }
    return strictly_serializable(history_.events);
  }

  [[nodiscard]] std::uint64_t trace() const { return simulation_.trace(); }

 private:
  static constexpr Time kStart = Time() + 1h;

  struct Process {
    explicit Process(Environment& environment) : worker({.environment = &environment}) {}
    rocketnet::Worker worker;
    Time stalled_until{};
  };
  struct NodeProcess : Process {
    using Process::Process;
    std::unique_ptr<internal::NodeServer> server;
  };
  struct ClientProcess : Process {
    using Process::Process;
    std::unique_ptr<SimulatedCaller> caller;  ///< Its engine's tasks borrow from it.
    std::unique_ptr<internal::Engine> engine;
  };

  [[nodiscard]] Time now() const override { return now_; }
  [[nodiscard]] std::uint64_t random_seed() override { return seeds_.next(); }
  void wait_until(Time /*deadline*/) override {}
  void wake_by(Time /*when*/) override {}
  [[nodiscard]] bool removes(std::string_view safeguard) const override {
    return safeguard == setting_.removed_safeguard;
  }

  unsigned below(std::size_t bound) {
    return static_cast<unsigned>(simulation_.random().below(bound));
  }
  rocket::sim::Party party(const Process& process) { return simulation_.party(process.worker); }

  /// The index is so small that keys share slots, and it splits.
  internal::TestHooks hooks() {
    return {.index = {{.slots_per_way = 4, .ways = 3, .max_bits = 3}},
            .checksums = false,
            .fault = setting_.fault,
            .write_policy = setting_.write_policy,
            .shards_per_node = setting_.shards_per_node};
  }

  std::unique_ptr<NodeProcess> make_node(unsigned number) {
    auto node = std::make_unique<NodeProcess>(static_cast<Environment&>(*this));
    NodeOptions options = node_options(peers_[number], peers_);
    options.memory_bytes = setting_.shards_per_node * (4 * kMiB);
    options.grace = 10 * setting_.tick;
    options.meganode_bytes = 256;
    internal::TestHooks rig = hooks();
    if (setting_.power_failures > 0) {
      options.data_dir = "/nessie";
      rig.file_system = &disks_[number];
      rig.tune_journal = [](rocketnet::storage::JournalOptions& journal) {
        journal.log.segment_bytes = 40'000;
        journal.log.reserve_bytes = 4096;
        journal.min_garbage_bytes = 30'000;
        journal.slice_bytes = 16;
      };
    }
    node->server = must(internal::NodeServer::start(node->worker, options, rig));
    return node;
  }

  std::unique_ptr<ClientProcess> make_client() {
    auto client = std::make_unique<ClientProcess>(static_cast<Environment&>(*this));
    ClientOptions options = client_options(below(2) == 0 ? Mode::kClient : kModes.at(below(4)));
    options.timeout = 4s;
    options.shortcut = false;
    const auto shard_map = internal::ShardMap::of_peers(
        ClusterOptions().name, peers_, setting_.write_policy, setting_.shards_per_node);
    client->engine = std::make_unique<internal::Engine>(
        client->worker, std::make_shared<internal::ShardMapCache>(shard_map), options,
        below(2) == 0 ? std::make_shared<internal::Cache>(kMiB) : nullptr, hooks());
    client->caller = std::make_unique<SimulatedCaller>(*client->engine, history_, seeds_.next(),
                                                       setting_.keys - setting_.table_keys);
    client->engine->cluster().dial(0);
    client->worker.poll();  // Which makes it a party to the simulation.
    return client;
  }

  std::vector<unsigned> some_keys(unsigned count) {
    std::vector<unsigned> keys(setting_.keys);
    std::iota(keys.begin(), keys.end(), 0);
    for (std::size_t at = 0; at < keys.size(); ++at) std::swap(keys[at], keys[below(at + 1)]);
    keys.resize(std::min(count, setting_.keys));
    return keys;
  }

  RangePlan some_range() {
    const unsigned first =
        setting_.keys - 1 - std::max(below(setting_.table_keys), below(setting_.table_keys));
    const unsigned end = setting_.keys - std::min(below(setting_.keys - first), below(2));
    return {first, end, {below(2) == 0, below(3) == 0 ? 1 + below(2) : SIZE_MAX}};
  }

  void start_call(SimulatedCaller& caller, bool first_client) {
    ++calls_;
    // Only transactions that write have anything to lose in a power failure.
    const unsigned kind = setting_.power_failures > 0 && below(2) == 0 ? 9 : below(10);
    if (!setting_.token && kind < 3) return caller.start_single(below(setting_.keys));
    TransactionPlan plan{.one_by_one = below(2) == 0};
    if (setting_.token) {
      plan.reads = some_keys(setting_.keys);
      plan.passes_token = first_client;
    } else if (kind < 6) {
      plan.reads = some_keys(2 + below(3));
    } else {
      plan.reads = some_keys(below(4));
      for (const unsigned key : some_keys(1 + below(3))) {
        (below(3) == 0 ? plan.erasures : plan.puts).push_back(key);
      }
    }
    if (setting_.table_keys > 0 && !setting_.token && below(3) != 0) {
      plan.reads.resize(std::min<std::size_t>(plan.reads.size(), below(3)));
      plan.range = some_range();
    }
    caller.start(std::move(plan));
  }

  void strike(std::unique_ptr<ClientProcess>& client) {
    NodeProcess& node = *nodes_[below(nodes_.size())];
    const Time until = now_ + setting_.tick * (std::int64_t{8} << below(8));
    const Trouble trouble = setting_.troubles[below(setting_.troubles.size())];
    if (trouble == Trouble::kStall) client->stalled_until = until;
    if (trouble == Trouble::kStallNode) node.stalled_until = until;
    if (trouble == Trouble::kDelay || trouble == Trouble::kDelayNodes) {
      const Process* other = client.get();
      if (trouble == Trouble::kDelayNodes) other = nodes_[below(nodes_.size())].get();
      party(node).cut_off_from(party(*other));
      heal_at_ = std::min(heal_at_, until);
    }
    if (trouble == Trouble::kCut) party(*client).cut();
    if (trouble == Trouble::kCutNode && below(4) == 0) party(node).cut();
    if (trouble == Trouble::kKill) {
      party(*client).kill();
      client = make_client();
    }
  }

  static void poll(ClientProcess& client) {
    client.engine->refresh_time();
    client.engine->advance();
    client.worker.poll();
    client.engine->advance();
  }

  /// While nothing happens, time goes ever faster, so that timeouts are cheap.
  void pass_time() {
    idle_turns_ = std::exchange(last_trace_, trace()) == trace() ? idle_turns_ + 1 : 0;
    now_ += std::min<Duration>(setting_.tick * (1 + idle_turns_ / 8), 2ms);
    if (now_ < heal_at_) return;
    heal_at_ = Time::max();
    simulation_.heal();
  }

  void poll_node(unsigned number) {
    std::unique_ptr<NodeProcess>& node = nodes_[number];
    if (node->stalled_until > now_) return;
    const std::uint64_t steps = party(*node).steps();
    node->server->poll({});
    // Failures wait for the store to be busy again, or most would strike while it reconnects.
    if (failures_ == setting_.power_failures || history_.commits < commits_at_failure_ + 4 ||
        party(*node).steps() == steps || below(10) != 0) {
      return;
    }
    ++failures_;
    commits_at_failure_ = history_.commits;
    party(*node).kill();
    disks_[number].halt_after(0);
    node = nullptr;
    disks_[number].power_failure();
    node = make_node(number);
  }

  void take_turn() {
    pass_time();
    poll_node(below(nodes_.size()));
    const unsigned number = below(clients_.size());
    std::unique_ptr<ClientProcess>& client = clients_[number];
    if (client->stalled_until > now_) return;
    if (!client->caller->busy() && calls_ < setting_.calls) {
      client->engine->refresh_time();
      start_call(*client->caller, number == 0);
    }
    const std::uint64_t steps = party(*client).steps();
    poll(*client);
    if (party(*client).steps() != steps && below(setting_.steps_between_troubles) == 0) {
      strike(client);
    }
  }

  /// A newcomer reads every key and writes it, which no hold that was left behind would allow.
  bool audit() {
    for (const auto& client : clients_) party(*client).kill();
    clients_.clear();
    simulation_.heal();
    const auto client = make_client();
    for (int attempt = 0; attempt < 3; ++attempt) {
      const std::uint64_t commits = history_.commits;
      client->caller->start({.reads = some_keys(setting_.keys), .puts = some_keys(setting_.keys)});
      while (client->caller->busy()) {
        pass_time();
        poll(*client);
        for (const auto& node : nodes_) node->server->poll({});
      }
      if (history_.commits > commits) return true;
    }
    return false;
  }

  const LogCapture quiet_{rocketnet::LogLevel::kError};
  const Setting setting_;
  SerialHistory& history_;
  rocket::sim::Simulation simulation_;
  rocket::sim::Random seeds_;
  Time now_ = kStart;
  Time heal_at_ = Time::max();
  std::uint64_t last_trace_ = 0;
  unsigned idle_turns_ = 0;
  unsigned calls_ = 0;
  unsigned failures_ = 0;
  std::uint64_t commits_at_failure_ = history_.commits;
  std::vector<std::string> peers_;
  std::deque<rocket::sim::Disk> disks_;
  std::vector<std::unique_ptr<NodeProcess>> nodes_;
  std::vector<std::unique_ptr<ClientProcess>> clients_;
};

std::uint64_t count_in(const char* variable, std::uint64_t otherwise) {
  const char* const text = std::getenv(variable);
  return text != nullptr ? must(rocketnet::parse_count(text)) : otherwise;
}

TEST(SerialChecker, AcceptsOnlyHistoriesThatSomeOrderExplains) {
  const TransactionEvent both{{}, {{0, 1}, {1, 2}}, 1, 10};
  const TransactionEvent unanswered{{}, {{0, 1}, {1, 2}}, 1, 0};
  const auto reads = [](std::int64_t first, std::int64_t second, std::int64_t at) {
    return TransactionEvent{{{0, first}, {1, second}}, {}, at, at + 1};
  };
  EXPECT_TRUE(strictly_serializable({both, reads(0, 0, 2), reads(1, kAnyValue, 4)}));
  EXPECT_FALSE(strictly_serializable({both, reads(1, 0, 2)}));
  EXPECT_FALSE(strictly_serializable({both, reads(1, 2, 2), reads(0, 0, 4)}));
  EXPECT_FALSE(strictly_serializable({both, reads(0, 0, 11)}));
  EXPECT_FALSE(strictly_serializable({reads(kAnyValue, 0, 2)}));
  EXPECT_TRUE(strictly_serializable({unanswered, reads(0, 0, 11)}));
  EXPECT_TRUE(strictly_serializable({unanswered, reads(0, 0, 11), reads(1, 2, 20)}));
  EXPECT_FALSE(strictly_serializable({unanswered, reads(0, 2, 11)}));
  // Write skew: each is fine on each key by itself.
  EXPECT_FALSE(strictly_serializable({{{{0, 0}}, {{1, 1}}, 1, 4}, {{{1, 0}}, {{0, 2}}, 2, 3}}));
}

class Serializability : public testing::TestWithParam<WritePolicy> {
 protected:
  using Adjust = std::function<void(Setting&)>;

  /// Runs `$ROCKET_TEST_SEEDS` seeds, or else `count`, from `$ROCKET_TEST_SEED` or 1.
  static SerialHistory explore(unsigned count, const Adjust& adjust) {
    const std::uint64_t first = count_in("ROCKET_TEST_SEED", 1);
    const std::uint64_t last = first + count_in("ROCKET_TEST_SEEDS", count);
    SerialHistory history;
    for (std::uint64_t seed = first; seed < last && !HasFailure(); ++seed) {
      Setting setting = Setting::of(seed, GetParam());
      adjust(setting);
      EXPECT_TRUE(TransactionWorld(setting, history).run()) << "ROCKET_TEST_SEED=" << seed;
    }
    fmt::print("{} seeds: {} commits, {} conflicts, {} keys moved, {} refusals {}\n", last - first,
               history.commits, history.conflicts, history.moved_keys, history.refusals,
               history.last_error);
    return history;
  }

  static bool is_missed(const std::string& safeguard, const Adjust& adjust) {
    SerialHistory history;
    for (std::uint64_t seed = 1; seed <= 500; ++seed) {
      Setting setting = Setting::of(seed, GetParam());
      setting.removed_safeguard = safeguard;
      adjust(setting);
      const testing::AssertionResult result = TransactionWorld(setting, history).run();
      if (result) continue;
      fmt::print("without {}, seed {} fails\n", safeguard, seed);
      return std::string_view(result.message()).starts_with("no order explains");
    }
    return false;
  }
};

TEST_P(Serializability, ASeedReplays) {
  SerialHistory history;
  const auto trace = [&](std::uint64_t seed) {
    TransactionWorld world(Setting::of(seed, GetParam()), history);
    EXPECT_TRUE(world.run());
    return world.trace();
  };
  EXPECT_EQ(trace(5), trace(5));
  EXPECT_NE(trace(5), trace(6));
}

TEST_P(Serializability, HoldsWhileClientsNodesAndLinksAreSlow) {
  const SerialHistory history = explore(scaled(50, 4), [](Setting&) {});
  EXPECT_GT(history.conflicts, 0);
  EXPECT_EQ(history.refusals, 0) << history.last_error;
}

/// Readers find both keys absent again and again, though one is always there.
void chase_token(Setting& setting) {
  setting.token = true;
  setting.nodes = 3;
  setting.keys = 2;
  setting.clients = 4;
  setting.troubles = {Trouble::kDelay};
  setting.steps_between_troubles = 8;
}

TEST_P(Serializability, HoldsWhileKeysComeAndGoBetweenTwoReads) {
  EXPECT_GT(explore(scaled(10, 2), chase_token).conflicts, 0);
}

TEST_P(Serializability, HoldsWhileClientsDieAndConnectionsBreak) {
  const SerialHistory history = explore(scaled(50, 4), [](Setting& setting) {
    setting.troubles.insert(setting.troubles.end(),
                            {Trouble::kCut, Trouble::kCutNode, Trouble::kKill});
  });
  EXPECT_GT(history.commits, 3 * history.refusals);
}

TEST_P(Serializability, IsLostWithoutEachSafeguard) {
  if (scaled(0, 1) == 1) GTEST_SKIP() << "the searches take too long here";
  EXPECT_TRUE(is_missed("the second read", [](Setting&) {}));
  EXPECT_TRUE(is_missed("checks of absences", [](Setting&) {}));
  EXPECT_TRUE(is_missed("the read between reads", [](Setting&) {}));
  EXPECT_TRUE(is_missed("stamps of absences", chase_token));
}

/// Values are often larger than a meganode, so those split, move and merge all the time.
void use_table(Setting& setting) {
  setting.table_keys = setting.token ? setting.keys : setting.keys + 1;
  setting.keys = setting.table_keys + (setting.token ? 0 : 2);
  setting.calls = 70;
  setting.tick = 200us;
}

TEST_P(Serializability, HoldsForRangesOfATableWhoseMeganodesMove) {
  const SerialHistory history = explore(scaled(12, 2), [](Setting& setting) {
    use_table(setting);
    if (setting.seed % 2 == 0) return;
    setting.troubles.insert(setting.troubles.end(),
                            {Trouble::kCut, Trouble::kCutNode, Trouble::kKill});
  });
  EXPECT_GT(history.conflicts, 0);
  EXPECT_GT(history.commits, 3 * history.refusals);
  EXPECT_GT(history.moved_keys, 0);
}

/// Many clients meet in a range of two keys.
void crowd_range(Setting& setting) {
  setting.token = false;
  setting.keys = 1;
  use_table(setting);
  setting.nodes = 3;
  setting.clients = 4;
  setting.steps_between_troubles = 10;
}

TEST_P(Serializability, HoldsInACrowdedRange) {
  EXPECT_GT(explore(scaled(4, 1), crowd_range).conflicts, 0);
}

TEST_P(Serializability, IsLostWithoutTheCheckOrTheLockOfARange) {
  if (scaled(0, 1) == 1) GTEST_SKIP() << "the searches take too long here";
  const auto with = [](internal::InjectedFault fault) {
    return [fault](Setting& setting) {
      crowd_range(setting);
      setting.fault = fault;
    };
  };
  EXPECT_TRUE(is_missed("the check", with(internal::InjectedFault::kNoRangeCheck)));
  EXPECT_TRUE(is_missed("the lock", with(internal::InjectedFault::kNoRangeLock)));
}

/// Only a store whose homes write has a log.
class DurableSerializability : public Serializability {};
INSTANTIATE_TEST_SUITE_P(, DurableSerializability, testing::Values(WritePolicy::kOwned));

TEST_P(DurableSerializability, HoldsWhileThePowerOfNodesFails) {
  const SerialHistory history = explore(scaled(20, 2), [](Setting& setting) {
    setting.nodes = std::max(setting.nodes, 2U);
    setting.keys = std::max(setting.keys, 3U);
    setting.token = false;
    setting.calls = 70;
    setting.power_failures = 8;
  });
  EXPECT_GT(history.commits, 0);
}

TEST_P(DurableSerializability, HoldsForRangesWhileThePowerOfNodesFails) {
  const SerialHistory history = explore(scaled(8, 1), [](Setting& setting) {
    setting.nodes = std::max(setting.nodes, 2U);
    setting.token = false;
    use_table(setting);
    setting.power_failures = 8;
  });
  EXPECT_GT(history.commits, 0);
}

INSTANTIATE_TEST_SUITE_P(, Serializability,
                         testing::Values(WritePolicy::kDirect, WritePolicy::kOwned),
                         [](const auto& policy) {
                           return policy.param == WritePolicy::kDirect ? "direct" : "owned";
                         });

}  // namespace
}  // namespace nessie::test
