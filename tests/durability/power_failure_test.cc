// Real nodes and clients on a simulated network and simulated disks. The power fails between any
// two calls to a disk, and what the clients have seen must still be linearizable.

#include <list>

#include "durability/simulated_host.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

class PowerFailureRun {
 public:
  static constexpr unsigned kKeys = 6;

  explicit PowerFailureRun(std::uint64_t seed,
                           const std::function<bool(const std::string&)>& ignored_syncs = {})
      : random_(seed), network_({.seed = seed, .steps_per_poll = 4}), timeline_(random_.next()) {
    std::vector<std::string> peers{"sim://first"};
    if (random_.below(3) == 0) peers.emplace_back("sim://second");
    const auto shards = static_cast<unsigned>(1 + random_.below(2));
    for (const std::string& address : peers) {
      SimulatedHost& host = hosts_.emplace_back(timeline_, random_.next(), address);
      if (peers.size() > 1) host.options.peers = peers;
      host.shards = shards;
      host.disk.ignore_syncs(ignored_syncs);
    }
  }

  testing::AssertionResult run() {
    for (SimulatedHost& host : hosts_) {
      if (auto started = start(host); !started) return started;
    }
    for (const Mode mode : {Mode::kClient, Mode::kServer, Mode::kAuto}) {
      BackgroundClient& client =
          clients_.emplace_back(timeline_, "sim://first", simulated_client_options(mode, 5s));
      const auto number = static_cast<unsigned>(clients_.size());
      workloads_.emplace_back(client, Player(random_.next(), number, kKeys, {24, 100, 700}),
                              history_, std::vector<Scheme>(1), 100ms);
    }
    testing::AssertionResult outcome = testing::AssertionSuccess();
    for (int round = 0; round < 3 && outcome; ++round) outcome = strike();
    if (outcome) timeline_.run_for(400ms);
    for (Workload& workload : workloads_) workload.finish();
    if (outcome) outcome = read_every_key();
    if (outcome && !history_.first_loss.empty()) {
      return testing::AssertionFailure() << history_.first_loss;
    }
    return outcome ? linearizable(history_.events) : outcome;
  }

  [[nodiscard]] std::size_t acknowledged() const {
    return static_cast<std::size_t>(
        std::ranges::count(history_.events, Answer::kDone, &Event::answer));
  }

  unsigned failures_in_snapshots = 0;

 private:
  /// The first attempts may be cut short too.
  testing::AssertionResult start(SimulatedHost& host) {
    while (random_.below(3) == 0) {
      host.disk.halt_after(random_.below(24));
      const Result<void> started = host.start();
      if (!started && !host.disk.halted()) return succeeded(started);
      end(host);
    }
    return succeeded(host.start());
  }

  void end(SimulatedHost& host) {
    host.kill(network_);
    host.disk.resume();
    if (random_.below(4) != 0) host.disk.power_failure();
  }

  testing::AssertionResult strike() {
    SimulatedHost& victim = random_.below(2) == 0 ? hosts_.front() : hosts_.back();
    victim.disk.halt_after(random_.below(250));
    std::ignore = timeline_.run_until([&] { return victim.disk.halted(); }, 1500ms);
    for (const std::string& path : victim.disk.files()) {
      if (path.find("snapshot") != path.npos && path.ends_with(".tmp")) ++failures_in_snapshots;
    }
    const bool all = random_.below(2) == 0;
    for (SimulatedHost& host : hosts_) {
      if (all || &host == &victim) end(host);
    }
    timeline_.run_for(random_.up_to(20ms));
    for (SimulatedHost& host : hosts_) {
      if (host.running) continue;
      if (auto started = start(host); !started) return started;
    }
    return testing::AssertionSuccess();
  }

  testing::AssertionResult read_every_key() {
    Player reader(1, 0, kKeys, {24, 100, 700});
    for (unsigned key = 0; key < kKeys; ++key) {
      Move move;
      Player::choose_get(move, key);
      move.event.begin = ++history_.clock;
      clients_.front().start(move.operation);
      clients_.front().wait();
      reader.record(move);
      move.event.end = ++history_.clock;
      history_.events.push_back(move.event);
      if (move.event.answer != Answer::kNotFound && !move.operation.result) {
        return succeeded(move.operation.result);
      }
    }
    return testing::AssertionSuccess();
  }

  rocket::sim::Random random_;
  rocket::sim::Simulation network_;
  Timeline timeline_;
  std::list<SimulatedHost> hosts_;
  SharedHistory history_;
  std::list<BackgroundClient> clients_;
  std::list<Workload> workloads_;
};

TEST(PowerFailures, LeaveHistoriesLinearizable) {
  const std::uint64_t first = count_from("ROCKET_TEST_SEED", 1);
  const std::uint64_t count = count_from("ROCKET_TEST_SEEDS", scaled(60, 4));
  const LogCapture quiet(rocketnet::LogLevel::kOff);
  std::uint64_t acknowledged = 0;
  std::uint64_t in_snapshots = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    PowerFailureRun run(seed);
    ASSERT_TRUE(run.run()) << "ROCKET_TEST_SEEDS=1 ROCKET_TEST_SEED=" << seed;
    acknowledged += run.acknowledged();
    in_snapshots += run.failures_in_snapshots;
  }
  EXPECT_GE(acknowledged, 20 * count);
  EXPECT_GE(in_snapshots, count / 30);
}

TEST(PowerFailures, AreNoticedWhenASyncIsRemoved) {
  const LogCapture quiet(rocketnet::LogLevel::kOff);
  for (const std::string_view part : {"/log-", "/snapshot-", "/node"}) {
    bool noticed = false;
    for (std::uint64_t seed = 1; seed <= 100 && !noticed; ++seed) {
      // A new segment is synced under its temporary name, and that is left in.
      noticed =
          !PowerFailureRun(seed, [&](const std::string& path) {
             return path.find(part) != path.npos && path.ends_with(".tmp") != (part == "/log-");
           }).run();
    }
    EXPECT_TRUE(noticed) << part;
  }
}

}  // namespace
}  // namespace nessie::test
