// A journal on a simulated disk, through crashes and power failures at any moment. What it comes
// back with must be the state after some run, and no earlier than it had promised.

#include <algorithm>

#include "storage/table.h"
#include "support/logs.h"
#include "support/results.h"

namespace rocket::test {
namespace {

enum class Keeping : std::uint8_t { kAlways, kInterval, kSnapshots };

std::uint64_t from_environment(const char* name, std::uint64_t otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? must(rocketnet::parse_count(text)) : otherwise;
}

class CrashRun {
 public:
  CrashRun(std::uint64_t seed, Keeping keeping) : rig(seed), random_(~seed), keeping_(keeping) {
    if (keeping == Keeping::kInterval) rig.options.log.sync_interval = 5ms;
    if (keeping == Keeping::kSnapshots) rig.options.snapshot_interval = 5ms;
    rig.options.snapshots_only = keeping == Keeping::kSnapshots;
  }

  testing::AssertionResult run() {
    for (int life = 0; life < 6; ++life) {
      // One life in four ends while it recovers.
      rig.disk.halt_after(random_.below(random_.below(4) == 0 ? 8 : 150));
      if (random_.below(8) == 0) rig.disk.fail_sync_after(random_.below(30));
      const Result<void> opened = rig.open();
      if (!opened && opened.error().code() != Errc::kSystem) {
        return testing::AssertionFailure() << opened.error().message();
      }
      if (opened) {
        if (auto good = check_recovery(); !good) return good;
        rig.disk.fail_open_after(random_.below(12));
        work();
        rig.disk.fail_open_after(UINT64_MAX);
      }
      rig.table.reset();
      rig.disk.resume();
      if (random_.below(3) != 0) {
        rig.disk.power_failure();
        promised_ = durable_;
      }
      if (rig.disk.retried_syncs() > 0) return testing::AssertionFailure() << "a sync was retried";
    }
    rig.disk.fail_sync_after(UINT64_MAX);
    if (auto opened = succeeded(rig.open()); !opened) return opened;
    return check_recovery();
  }

  SimulatedTable rig;
  std::uint64_t snapshots = 0;

 private:
  testing::AssertionResult check_recovery() {
    const Rows& found = rig.table->rows;
    if (std::none_of(states_.begin(), states_.end(), [&](const auto& state) {
          return state.first >= promised_ && state.second == found;
        })) {
      return testing::AssertionFailure()
             << "the rows are not those of run " << promised_ << " or any later one";
    }
    // What a start has served is durable.
    states_ = {{0, found}};
    promised_ = durable_ = 0;
    return testing::AssertionSuccess();
  }

  void work() {
    Journal& journal = rig.journal();
    const std::uint64_t close_at = random_.below(600);
    for (std::uint64_t step = 0; step < 300 && !rig.disk.halted() && !journal.closed(); ++step) {
      if (step == close_at) journal.close();
      if (step < close_at && journal.status() && random_.below(2) == 0) append_run();
      rig.now += random_.up_to(1ms);
      const bool was_writing = journal.snapshot_pending();
      journal.advance(rig.now);
      snapshots += was_writing && !journal.snapshot_pending() ? 1 : 0;
      durable_ = keeping_ == Keeping::kAlways ? journal.acknowledged() : journal.synced();
      promised_ = keeping_ == Keeping::kSnapshots ? durable_ : journal.acknowledged();
      if (journal.closed() && journal.close_outcome())
        durable_ = promised_ = journal.acknowledged();
    }
  }

  void append_run() {
    for (std::uint64_t left = 1 + random_.below(3); left > 0; --left) {
      std::string text = std::to_string(++written_);
      text.resize(random_.below(8) == 0 ? 0 : 8 + random_.below(random_.below(4) == 0 ? 900 : 60));
      rig.table->set(static_cast<std::uint32_t>(random_.below(10)), text);
    }
    states_[rig.table->sequence] = rig.table->rows;
  }

  sim::Random random_;
  Keeping keeping_;
  std::map<std::uint64_t, Rows> states_{{0, {}}};  ///< By the last sequence number of each run.
  std::uint64_t promised_ = 0;
  std::uint64_t durable_ = 0;
  std::uint64_t written_ = 0;
};

class Crashes : public testing::TestWithParam<Keeping> {
  LogCapture quiet_{rocketnet::LogLevel::kOff};
};

TEST_P(Crashes, LoseNothingThatWasPromisedAndSplitNoRun) {
  const std::uint64_t first = from_environment("ROCKET_TEST_SEED", 1);
  const std::uint64_t count = from_environment("ROCKET_TEST_SEEDS", 150);
  std::uint64_t snapshots = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    CrashRun run(seed, GetParam());
    ASSERT_TRUE(run.run()) << "ROCKET_TEST_SEEDS=1 ROCKET_TEST_SEED=" << seed;
    snapshots += run.snapshots;
  }
  EXPECT_GE(snapshots, count / 2);
}

TEST_P(Crashes, AreNoticedWhenAKindOfSyncIsRemoved) {
  const std::map<std::string, std::function<bool(const std::string&)>> removals{
      {"frames",
       [](const auto& path) { return path.find("/log-") != path.npos && !path.ends_with(".tmp"); }},
      {"new segments",
       [](const auto& path) { return path.find("/log-") != path.npos && path.ends_with(".tmp"); }},
      {"snapshots", [](const auto& path) { return path.find("/snapshot-") != path.npos; }},
      {"the folder", [](const auto& path) { return path == "/data/table"; }},
      {"its parent", [](const auto& path) { return path == "/data"; }}};
  for (const auto& [name, matches] : removals) {
    if (GetParam() == Keeping::kSnapshots && name == "frames") continue;
    bool noticed = false;
    for (std::uint64_t seed = 1; seed <= 200 && !noticed; ++seed) {
      CrashRun run(seed, GetParam());
      run.rig.disk.ignore_syncs(matches);
      noticed = !run.run();
    }
    EXPECT_TRUE(noticed) << name;
  }
}

std::string name_of(const testing::TestParamInfo<Keeping>& keeping) {
  constexpr std::array kNames{"Always", "Interval", "Snapshots"};
  return kNames.at(static_cast<std::size_t>(keeping.param));
}

INSTANTIATE_TEST_SUITE_P(Journal, Crashes,
                         testing::Values(Keeping::kAlways, Keeping::kInterval, Keeping::kSnapshots),
                         name_of);

}  // namespace
}  // namespace rocket::test
