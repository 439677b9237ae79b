#pragma once

#include <list>
#include <numeric>

#include "nessie/simulated_store.h"
#include "sim/disk.h"
#include "sim/memory_store.h"
#include "support/logs.h"

// A store with etcd under faults that a seed picks. The nodes, their membership and the clients are
// the real ones; the network, the clocks, the disks and etcd are simulated.

namespace nessie::test::failover {

using rocket::sim::MemoryStore;
using rocket::sim::Party;

inline constexpr Duration kLease = 2s;
inline constexpr unsigned kKeys = 6;
inline constexpr unsigned kClients = 3;

struct Shape {
  unsigned data_nodes;
  unsigned redundant_nodes;
  /// The first is the default. All survive the same number of losses.
  std::array<Scheme, 2> schemes;

  [[nodiscard]] unsigned roles() const { return data_nodes + redundant_nodes; }
  [[nodiscard]] unsigned tolerance() const { return schemes[0].extra; }
};

inline constexpr std::array kShapes{Shape{1, 1, {Scheme::replicated(2), Scheme::coded(1, 1)}},
                                    Shape{1, 2, {Scheme::replicated(3), Scheme::replicated(3)}},
                                    Shape{2, 1, {Scheme::replicated(2), Scheme::replicated(2)}},
                                    Shape{2, 1, {Scheme::replicated(3), Scheme::replicated(3)}},
                                    Shape{2, 1, {Scheme::coded(2, 1), Scheme::replicated(2)}},
                                    Shape{2, 2, {Scheme::coded(2, 2), Scheme::replicated(3)}},
                                    Shape{3, 2, {Scheme::coded(3, 2), Scheme::coded(2, 2)}}};

enum class Fault : std::uint8_t {
  kCrash,      ///< Its connections are reset, and its address refuses new ones.
  kPowerLoss,  ///< It falls silent, and never returns.
  kStop,       ///< It is asked to leave.
  kPause,
  kIsolation,   ///< From the nodes and from etcd, but not from the clients.
  kLostLease,   ///< Its lease is revoked, and it reaches neither etcd nor one client.
  kResetLinks,  ///< It may connect again at once.
  kClientCutOff,
  // Either end of these may be replaced, so they could take a round past the tolerance.
  kPairCutOff,
  kEtcdOutage,
};
inline constexpr std::array kFaultNames{
    "crash",      "power loss",  "stop",           "pause",        "isolation",
    "lost lease", "reset links", "client cut off", "pair cut off", "etcd outage"};

struct Tally {
  std::uint64_t answered = 0;
  std::uint64_t unanswered = 0;
  std::uint64_t role_changes = 0;
  std::array<std::uint64_t, kFaultNames.size()> faults{};
};

struct RunOptions {
  std::string removed_safeguard{};
  unsigned shards_per_node = 1;
  bool durable = false;
  std::optional<Shape> shape{};  ///< By default the seed picks one.
  unsigned more_spares = 0;
};

/// One seed: rounds of faults, each of which the store must survive and then repair.
class FailoverRun {
 public:
  FailoverRun(std::uint64_t seed, Tally& tally, const RunOptions& options = {})
      : seed_(seed),
        options_(options),
        tally_(tally),
        network_({.seed = seed, .steps_per_poll = 4}),
        timeline_(random_.next()),
        etcd_(timeline_, random_.next()),
        shape_(options.shape.value_or(kShapes.at(random_.below(kShapes.size())))) {
    timeline_.removed_safeguard = options.removed_safeguard;
    timeline_.timer_slack = 4ms;
  }

  FailoverRun(const FailoverRun&) = delete;
  FailoverRun& operator=(const FailoverRun&) = delete;
  virtual ~FailoverRun() = default;

  testing::AssertionResult run() { return judge(play()); }

  /// Ends the work, and checks its history. `problem` is what has gone wrong already, if anything.
  testing::AssertionResult judge(const std::string& problem) {
    for (Workload& workload : workloads_) workload.finish();
    if (problem.empty()) read_every_key();
    for (const Event& event : history_.events) {
      ++(event.answer == Answer::kUnknown ? tally_.unanswered : tally_.answered);
    }
    const testing::AssertionResult ordered = linearizable(history_.events);
    if (ordered && problem.empty() && history_.first_loss.empty()) return ordered;
    return testing::AssertionFailure()
           << problem << history_.first_loss << ordered.message() << "\n"
           << shape_.data_nodes << "+" << shape_.redundant_nodes << " nodes under "
           << to_string(shape_.schemes[0]) << story_;
  }

  /// In place of `run`: stops each node in turn, and starts it again.
  void expect_rolling_restart_keeps_unprotected_keys() {
    constexpr unsigned kUnprotectedKeys = 24;
    start_nodes();
    ASSERT_EQ(await_repair(), "");
    Client& client =
        clients_.emplace_back(timeline_, addresses(), simulated_client_options(Mode::kClient, 10s))
            .client;
    for (unsigned key = 0; key < kUnprotectedKeys; ++key) {
      const std::string name = std::to_string(key);
      ASSERT_OK(client.run(Operation::put(name, name).with_scheme({})));
    }
    for (Host& host : hosts_) {
      strike(Fault::kStop, host);
      ASSERT_EQ(await_repair(), "") << story_;
      for (unsigned key = 0; key < kUnprotectedKeys; ++key) {
        ASSERT_EQ(client.get(std::to_string(key)), std::to_string(key)) << seed_ << story_;
      }
    }
  }

  /// Equal for two runs only if they took the same steps at the same times.
  [[nodiscard]] std::uint64_t trace() const {
    return network_.trace() ^
           static_cast<std::uint64_t>(timeline_.now().time_since_epoch().count());
  }

 protected:
  struct Host {
    std::string address;
    std::unique_ptr<rocket::sim::Disk> disk{};
    MemoryStore::Path path{};
    std::unique_ptr<SimulatedNode> node{};
    bool powered = true;
    bool stopping = false;
  };

  /// Starts operations, for a fault to fall within.
  virtual void hurry_workloads() {
    for (Workload& workload : workloads_) workload.hurry();
  }
  /// Changes the settings of a node that is about to start.
  virtual void adjust(NodeOptions& /*options*/, internal::TestHooks& /*hooks*/) {}

  /// Within what the leases allow for: two clocks differ by 1.4% at most.
  std::int64_t drift() { return static_cast<std::int64_t>(random_.below(14'001)) - 7'000; }
  Party party(const Host& host) { return network_.party(host.node->worker); }

  void note(std::string_view what, std::string_view whom) {
    const std::chrono::duration<double> time = timeline_.now() - began_;
    const std::string line = fmt::format("{:.4f} s: {} {}", time.count(), what, whom);
    rocketnet::log(rocketnet::LogLevel::kInfo, line);
    story_ += "\n  " + line;
  }

  void start_node(Host& host) {
    NodeOptions options = simulated_node_options(host.address);
    options.keys = std::uint64_t{32} * options_.shards_per_node;
    options.memory_bytes *= std::size_t{options_.shards_per_node} * memory_factor_;
    options.cluster = {.data_nodes = shape_.data_nodes,
                       .redundant_nodes = shape_.redundant_nodes,
                       .lease = kLease,
                       .scheme = shape_.schemes[0]};
    const auto join = [this, &host, cluster = options.cluster](
                          rocketnet::Worker& worker, std::string address,
                          internal::Capacity capacity, std::function<void()> on_update,
                          Duration timeout) {
      return internal::join_membership(worker, cluster, std::move(address), capacity,
                                       std::move(on_update), timeout,
                                       etcd_.connect(worker, host.path, kLease / 2));
    };
    internal::TestHooks hooks{.shards_per_node = options_.shards_per_node};
    if (options_.durable) {
      if (!host.disk) host.disk = std::make_unique<rocket::sim::Disk>(random_.next());
      options.data_dir = "/data";
      hooks.file_system = host.disk.get();
      // Snapshots are then frequent, and long enough for faults to fall within them.
      hooks.tune_journal = [](rocketnet::storage::JournalOptions& journal) {
        journal.log = {.segment_bytes = 64 * kKiB, .reserve_bytes = 4 * kKiB};
        journal.min_garbage_bytes = 16 * kKiB;
        journal.slice_bytes = 256;
        journal.snapshot_bytes_per_second = 256 * kKiB;
      };
    }
    adjust(options, hooks);
    host = {host.address, std::move(host.disk)};
    host.node = std::make_unique<SimulatedNode>(timeline_, options, join, drift(), hooks);
  }

  void start_nodes() {
    for (auto count = shape_.roles() + options_.more_spares + 1 + random_.below(2); count > 0;
         --count) {
      start_node(hosts_.emplace_back(Host{fmt::format("sim://node-{}", hosts_.size())}));
    }
  }

  [[nodiscard]] std::string addresses() const {
    std::string list;
    for (const Host& host : hosts_) list += host.address + ",";
    return list;
  }

  /// With `patient`, all wait for as long as a client does by default.
  void start_clients(const std::vector<Scheme>& schemes, Duration max_pause, bool patient = false) {
    for (unsigned number = 0; number < kClients; ++number) {
      const Mode mode = number == 0 ? Mode::kClient : kModes.at(random_.below(kModes.size()));
      const Duration timeout = random_.below(2) == 0 && !patient ? 500ms : 5s;
      BackgroundClient& client = clients_.emplace_back(
          timeline_, addresses(), simulated_client_options(mode, timeout), drift());
      // etcd may be slower than a short timeout.
      while (number == 0 && !client.client.create_scheme(shape_.schemes[1])) continue;
      workloads_.emplace_back(client, Player(seed_, number, kKeys, lengths_), history_, schemes,
                              max_pause);
    }
  }

  /// Returns what went wrong, if anything did.
  std::string play() {
    start_nodes();
    if (std::string problem = await_repair(); !problem.empty()) return problem;
    start_clients({shape_.schemes.begin(), shape_.schemes.end()}, 1500ms);
    timeline_.run_for(kLease);  // Until then no node replaces another.
    for (int round = 0; round < 2; ++round) {
      strike_round();
      heal();
      if (std::string problem = await_repair(); !problem.empty()) return problem;
    }
    tally_.role_changes += hosts_.front().node->server->status().epoch - shape_.roles();
    return {};
  }

  /// A round that destroys nodes has no more victims than the schemes survive. Any other may have
  /// more, since the store must not discard data that it cannot do without.
  void strike_round() {
    const bool destroys = random_.below(2) == 0;
    const auto first = static_cast<unsigned>(destroys ? Fault::kCrash : Fault::kPause);
    const auto last = static_cast<unsigned>(destroys ? Fault::kClientCutOff : Fault::kEtcdOutage);
    for (auto count = destroys ? shape_.tolerance() : 1 + random_.below(3); count > 0; --count) {
      Host& victim = choose_victim();
      // Faults that fall within an operation are the ones that find errors.
      hurry_workloads();
      for (auto steps = random_.below(60); steps > 0; --steps)
        timeline_.step(timeline_.now() + 1ms);
      strike(static_cast<Fault>(first + random_.below(last - first + 1)), victim);
      if (count > 1) await_next_fault();
    }
    // For half a lease the old holder and its successor may both be at work.
    for (int burst = 0; burst < 6; ++burst) {
      run_for(random_.up_to(kLease / 6));
      hurry_workloads();
    }
    if (random_.below(4) != 0) run_for(random_.up_to(2 * kLease));
  }

  /// At once, at any time, or in the middle of a takeover or a repair.
  void await_next_fault() {
    const auto kind = random_.below(3);
    if (kind == 1) run_for(random_.up_to(2 * kLease));
    if (kind != 2) return;
    const auto recovering = [](const Host& host) {
      return host.node && host.node->server->status().state == NodeState::kRecovering;
    };
    for (int i = 0; i < 400 && std::ranges::none_of(hosts_, recovering); ++i) run_for(10ms);
  }

  /// A holder of a role more often than a spare.
  Host& choose_victim() {
    for (;;) {
      Host& host = *std::next(hosts_.begin(), static_cast<long>(random_.below(hosts_.size())));
      if (!host.node || !host.powered) continue;
      if (host.node->server->status().role != NodeRole::kSpare || random_.below(4) == 0)
        return host;
    }
  }

  void strike(Fault fault, Host& victim) {
    ++tally_.faults.at(static_cast<std::size_t>(fault));
    const NodeStatus status = victim.node->server->status();
    const char* const role = status.role == NodeRole::kData        ? "data"
                             : status.role == NodeRole::kRedundant ? "redundant"
                                                                   : "spare";
    note(kFaultNames.at(static_cast<std::size_t>(fault)),
         fmt::format("{} ({} {})", victim.address, role, status.number));
    const auto cut_off_from_nodes = [&] {
      for (const Host& other : hosts_) {
        if (other.node) party(victim).cut_off_from(party(other));
      }
      victim.path.open = false;
    };
    const auto cut_off_from = [&](const BackgroundClient& client) {
      party(victim).cut_off_from(network_.party(client.worker));
    };
    switch (fault) {
      case Fault::kCrash:
        return crash(victim);
      case Fault::kPowerLoss:
        victim.powered = false;
        victim.node->process.pause();
        std::ranges::for_each(clients_, cut_off_from);
        return cut_off_from_nodes();
      case Fault::kStop:
        victim.stopping = true;
        return run_for({});
      case Fault::kPause:
        return victim.node->process.pause(random_.up_to(4 * kLease));
      case Fault::kIsolation:
        return cut_off_from_nodes();
      case Fault::kLostLease:
        etcd_.revoke(victim.path.lease);
        victim.path.open = false;
        // That client looks for the successor, while the others stay with the old holder.
        return cut_off_from(clients_.back());
      case Fault::kResetLinks:
        return party(victim).cut();
      case Fault::kClientCutOff:
        return cut_off_from(
            *std::next(clients_.begin(), static_cast<long>(random_.below(kClients))));
      case Fault::kPairCutOff: {
        const Host& other = choose_victim();
        note("from", other.address);
        return party(victim).cut_off_from(party(other));
      }
      case Fault::kEtcdOutage:
        return etcd_.go_down();
    }
  }

  void crash(Host& host) {
    party(host).kill();
    host.path.open = false;
    host.node = nullptr;
    if (host.disk && random_.below(4) != 0) host.disk->power_failure();
  }

  /// In the middle of some operations.
  void crash_all() {
    hurry_workloads();
    for (auto steps = random_.below(80); steps > 0; --steps) timeline_.step(timeline_.now() + 1ms);
    note("crash", "all");
    for (Host& host : hosts_) {
      if (host.node) crash(host);
    }
  }

  /// In any order, and some of them late.
  void start_all() {
    std::vector<Host*> left;
    for (Host& host : hosts_) left.push_back(&host);
    while (!left.empty()) {
      std::swap(left[random_.below(left.size())], left.back());
      note("start", left.back()->address);
      start_node(*left.back());
      left.pop_back();
      if (random_.below(6) == 0) run_for(random_.up_to(2 * kLease));
    }
  }

  /// Also ends the nodes that have finished leaving.
  void run_for(Duration time) {
    for (const auto end = timeline_.now() + time;;) {
      for (Host& host : hosts_) {
        if (!host.node || !host.powered || !host.stopping) continue;
        if (host.node->server->drain()) {
          note("stopped", host.address);
          host.node = nullptr;
        } else {
          host.node->worker.wake();
        }
      }
      if (timeline_.now() >= end) return;
      timeline_.run_for(std::min<Duration>(end - timeline_.now(), 100ms));
    }
  }

  void heal() {
    note("heal", "all");
    etcd_.come_up(random_.below(2) == 0);
    for (Host& host : hosts_) {
      if (host.node && !host.powered) crash(host);
      if (host.node) host.node->process.resume();
      host.path.open = true;
    }
    network_.heal();
  }

  std::string await_repair() {
    std::string problem;
    // A view that shows the store ready may be a lease old, and a late write may be on its way.
    for (const auto deadline = timeline_.now() + 60s; timeline_.now() < deadline;) {
      for (Host& host : hosts_) {
        if (!host.node) start_node(host);
      }
      run_for(story_.empty() || !problem.empty() ? 200ms : kLease);
      problem.clear();
      for (const Host& host : hosts_) {
        const Result<void> ready = check_ready(host);
        if (!ready) problem = host.address + ": " + std::string(ready.error().message());
      }
      if (problem.empty()) return {};
    }
    return "the store did not repair itself; " + problem;
  }

  static Result<void> check_ready(const Host& host) {
    if (!host.node || host.stopping) return rocketnet::fail(Errc::kWouldBlock, "it is stopping");
    return host.node->server->check_health().and_then(
        [&] { return host.node->server->check_ready(); });
  }

  /// An acknowledged write that was lost shows here at the latest.
  void read_every_key() {
    BackgroundClient& reader = clients_.front();
    Player player(seed_, kClients, kKeys, lengths_);
    Move move;
    for (unsigned key = 0, attempts = 0; key < kKeys; ++attempts) {
      Player::choose_get(move, key);
      move.event.begin = ++history_.clock;
      reader.start(move.operation);
      reader.wait();
      move.event.end = ++history_.clock;
      player.record(move);
      history_.events.push_back(move.event);
      if (move.event.answer == Answer::kDone || move.event.answer == Answer::kNotFound) {
        ++key;
      } else if (attempts > 4 * kKeys) {
        history_.first_loss =
            move.key + ": " + std::string(move.operation.result.error().message());
        return;
      }
    }
  }

  const std::uint64_t seed_;
  const RunOptions options_;
  Tally& tally_;
  rocket::sim::Simulation network_;
  rocket::sim::Random& random_ = network_.random();
  Timeline timeline_;
  const rocket::sim::Time began_ = timeline_.now();
  MemoryStore etcd_;
  const Shape shape_;
  const Lengths lengths_ = random_.below(4) == 0 ? Lengths{0, 900, 20'000} : Lengths{0, 8, 100};
  unsigned memory_factor_ = 1;  ///< Of the nodes that start from now on.
  SharedHistory history_;
  std::string story_;
  std::list<Host> hosts_;
  std::list<BackgroundClient> clients_;
  std::list<Workload> workloads_;
};

inline std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? must(rocketnet::parse_count(text)) : otherwise;
}

/// Those that ROCKET_TEST_SEED and ROCKET_TEST_SEEDS name, or else as many as `scaled` gives.
inline std::vector<std::uint64_t> seeds(unsigned full, unsigned reduced) {
  std::vector<std::uint64_t> all(setting("ROCKET_TEST_SEEDS", scaled(full, reduced)));
  std::iota(all.begin(), all.end(), setting("ROCKET_TEST_SEED", 1));
  return all;
}

class SeededTest : public testing::Test {
 protected:
  /// The nodes' log is shown only when one seed is being looked into.
  SeededTest() {
    if (setting("ROCKET_TEST_SEEDS", 0) == 1) {
      rocketnet::set_log_level(rocketnet::LogLevel::kInfo);
    } else {
      quiet_.emplace(rocketnet::LogLevel::kError);
    }
  }

  Tally tally_;

 private:
  std::optional<LogCapture> quiet_;
};

}  // namespace nessie::test::failover
