#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "log/rig.h"

// Random calls on a few logs, checked against a model, with crashes between any two calls to the
// disk. ROCKET_TEST_SEEDS sets the number of runs, and ROCKET_TEST_SEED the first.

namespace rbmq::internal::log::test {
namespace {

struct ModelBatch {
  Offset base = 0;
  Offset end = 0;
  Epoch epoch = 0;
  std::string bytes;
  ProducerStamp stamp;
};

/// One history that a log may have.
struct History {
  [[nodiscard]] Offset end() const { return batches.empty() ? start : batches.back().end; }

  std::vector<ModelBatch> batches;
  Offset start = 0;         ///< The log's start is at least this,
  Offset latest_start = 0;  ///< and at most this.
  Offset safe = 0;
};

struct ModelLog {
  History now;
  /// What a crash may bring back, since the call that ended it is not known to be durable.
  std::vector<History> earlier;
  Epoch epoch = 0;
};

/// Thrown when the store and the model differ.
struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void require(bool holds, const std::string& what) {
  if (!holds) throw Mismatch(what);
}

class ModelRun {
 public:
  ModelRun(std::uint64_t seed, bool defers_syncs)
      : random_(seed), rig_(seed, {defers_syncs ? std::optional<Duration>(50ms) : std::nullopt}) {
    rig_.config.segment_bytes = std::uint64_t{2000} << random_.below(5);
    if (random_.chance(0.3)) rig_.config.retention_bytes = 6000;
  }

  Rig& rig() { return rig_; }

  void run() {
    for (int life = 0; life < 5; ++life) {
      if (random_.chance(0.7)) rig_.disk.halt_after(random_.below(250));
      for (int step = 0; step < 60 && !rig_.disk.halted(); ++step) take_step();
      crash();
    }
  }

 private:
  static constexpr int kLogs = 3;

  void take_step() {
    const PartitionKey key{7, static_cast<PartitionIndex>(random_.below(kLogs))};
    PartitionLog& log = rig_.log(key);
    ModelLog& model = models_[key];
    const std::uint64_t choice = random_.below(100);
    if (choice < 55) {
      append(log, model);
    } else if (choice < 80) {
      rig_.run_for(std::chrono::microseconds(random_.below(random_.chance(0.1) ? 900'000 : 3000)));
    } else if (choice < 86) {
      log.set_committed(log.safe_offset());
      if (rig_.config.retention_bytes)
        model.now.latest_start = std::max(model.now.latest_start, log.committed());
    } else if (choice < 90) {
      const std::string fault = compare(log, model.now, true);
      require(fault.empty() || rig_.disk.halted(), fault);
    } else if (choice < 94) {
      truncate(log, model);
    } else if (choice < 97) {
      const Offset offset = between(log.start_offset(), log.committed());
      model.now.latest_start = std::max(model.now.latest_start, offset);
      if (succeeds(rig_.advance_start(log, offset)) && model.earlier.empty())
        model.now.start = std::max(model.now.start, offset);
    } else {
      const Offset offset = choice == 99 ? 0 : between(0, log.end_offset() + 10);
      model.earlier.push_back(std::exchange(model.now, {{}, offset, offset, offset}));
      if (choice == 99) rig_.store->remove(key);
      if (choice != 99 && succeeds(rig_.reset(log, offset))) model.earlier.clear();
    }
    note_safe();
  }

  Offset between(Offset least, Offset most) {
    return least + static_cast<Offset>(random_.below(std::max<Offset>(most - least, 0) + 1));
  }

  template <class T>
  bool succeeds(const Outcome<T>& outcome) {
    if (!outcome) require(rig_.disk.halted(), outcome.error().message);
    return outcome.has_value();
  }

  void note_safe() {
    for (auto& [key, model] : models_) {
      const Offset safe = rig_.store->open_log(key, rig_.config).safe_offset();
      // After a halt a truncation may be half done.
      if (!rig_.disk.halted()) model.now.safe = std::max(model.now.safe, safe);
      if (!rig_.options.sync_interval && !model.now.batches.empty() &&
          safe >= model.now.batches.front().end && !rig_.disk.halted()) {
        model.earlier.clear();
      }
    }
  }

  void append(PartitionLog& log, ModelLog& model) {
    if (random_.chance(0.1)) ++model.epoch;
    std::vector<Entry> entries(1 + random_.below(3));
    for (Entry& entry : entries) {
      entry.value = std::to_string(random_.next());
      entry.value->resize(random_.below(random_.chance(0.2) ? 2500 : 100), '.');
    }
    ProducerStamp stamp;
    if (random_.chance(0.5)) stamp = {++producers_, 0, 0};
    const std::string batch = batch_of(entries, stamp);
    Offset base = log.end_offset();
    if (random_.chance(0.3)) {
      if (random_.chance(0.3)) base += between(1, 5);
      const std::string copy = placed(batch, base, model.epoch);
      if (!succeeds(log.append_replicated(rocketnet::bytes_of(copy)))) return;
    } else {
      const Outcome<Appended> appended = log.append(rocketnet::bytes_of(batch), model.epoch);
      if (!succeeds(appended)) return;
      require(appended->base_offset == base, "an append has the wrong offset");
    }
    model.now.batches.push_back(
        {base, base + std::ssize(entries), model.epoch, placed(batch, base, model.epoch), stamp});
  }

  void truncate(PartitionLog& log, ModelLog& model) {
    const Offset offset = between(log.committed(), log.end_offset());
    model.earlier.push_back(model.now);
    std::erase_if(model.now.batches, [&](const ModelBatch& batch) { return batch.end > offset; });
    model.now.safe = std::min(model.now.safe, model.now.end());
    if (!succeeds(rig_.truncate(log, offset))) return;
    model.earlier.pop_back();
    if (model.now.end() < log.start_offset()) {
      model.now.batches.clear();
      model.now.start = log.start_offset();
    }
    require(log.end_offset() == model.now.end() || rig_.disk.halted(), "a wrong cut");
  }

  /// Says how the log differs from the history, of which it may have lost what was not safe.
  std::string compare(PartitionLog& log, const History& history, bool has_all) {
    if (log.damage()) return log.damage()->message;
    const Offset start = log.start_offset();
    const Offset end = log.end_offset();
    if (start < history.start || start > history.latest_start || end < history.safe ||
        end > std::max(history.end(), start) || (has_all && end < history.end())) {
      return fmt::format("it goes from {} to {}, and not from {}..{} to {}..{}", start, end,
                         history.start, history.latest_start, history.safe, history.end());
    }
    std::string expected;
    for (const ModelBatch& batch : history.batches) {
      if (batch.end <= start || batch.end > end || start == end) continue;
      expected += batch.bytes;
      const EpochEnd epoch = log.end_of_epoch(batch.epoch);
      if (epoch.epoch != batch.epoch || epoch.end_offset < batch.end) return "a wrong epoch";
    }
    const Outcome<std::string> found = rig_.read_all(log, start);
    // Retention may have overtaken the reading.
    if (log.start_offset() != start) return compare(log, history, has_all);
    if (!found) return found.error().message;
    return *found == expected ? "" : "its batches differ";
  }

  void crash() {
    rig_.store.reset();
    bool lost_power = false;
    // The start itself may crash too.
    for (bool may_halt = true;; may_halt = random_.chance(0.5)) {
      rig_.disk.resume();
      if (random_.chance(0.6)) {
        rig_.disk.power_failure();
        lost_power = true;
      }
      if (may_halt && random_.chance(0.3)) rig_.disk.halt_after(random_.below(30));
      const Result<void> opened = rig_.try_restart();
      if (opened && !rig_.disk.halted()) break;
      if (!opened) require(rig_.disk.halted(), std::string(opened.error().message()));
      rig_.store.reset();
    }
    rig_.disk.resume();
    const bool may_lose = lost_power && rig_.options.sync_interval;
    require(rig_.store->may_have_lost_records() == may_lose, "a wrong report of loss");
    rig_.store->forget_loss();
    for (auto& [key, model] : models_) adopt(rig_.log(key), model, may_lose);
    rig_.run_for(100ms);
  }

  void adopt(PartitionLog& log, ModelLog& model, bool may_lose) {
    require(log.safe_offset() == log.end_offset(), "a start has left records unsafe");
    std::vector<History> histories = std::exchange(model.earlier, {});
    histories.insert(histories.begin(), model.now);
    std::string faults;
    for (History& history : histories) {
      if (may_lose) history.safe = 0;
      const std::string fault = compare(log, history, false);
      faults += fault + "; ";
      if (!fault.empty()) continue;
      std::erase_if(history.batches,
                    [&](const ModelBatch& batch) { return batch.end > log.end_offset(); });
      if (history.end() < log.end_offset()) {
        history.batches.clear();
        history.start = log.end_offset();
      }
      history.safe = log.end_offset();
      if (rig_.config.retention_bytes)
        history.latest_start = std::max(history.latest_start, log.committed());
      model.now = history;
      return resend(log, model);
    }
    throw Mismatch(faults);
  }

  /// Each producer has sent one batch, so each must still be known.
  static void resend(PartitionLog& log, const ModelLog& model) {
    for (const ModelBatch& batch : model.now.batches) {
      if (batch.stamp.producer_id < 0 || batch.end <= log.start_offset()) continue;
      const Outcome<Appended> again = log.append(rocketnet::bytes_of(batch.bytes), model.epoch);
      require(again && again->base_offset == batch.base, "a duplicate was not recognised");
    }
  }

  rocket::sim::Random random_;
  Rig rig_;
  std::map<PartitionKey, ModelLog> models_;
  std::int64_t producers_ = 0;
};

void run_seeds(bool defers_syncs) {
  const std::uint64_t first = setting("ROCKET_TEST_SEED", 1);
  for (std::uint64_t seed = first; seed < first + setting("ROCKET_TEST_SEEDS", 60); ++seed) {
    ModelRun model(seed, defers_syncs);
    try {
      model.run();
    } catch (const Mismatch& mismatch) {
      FAIL() << "seed " << seed << ": " << mismatch.what() << "\n" << model.rig().logged;
    }
  }
}

TEST(LogModel, LosesNothingSafeInAnyCrash) { run_seeds(false); }

TEST(LogModel, WithDeferredSyncsLosesNothingSafeUnlessThePowerFailsAndThenSaysSo) {
  run_seeds(true);
}

TEST(LogModel, NoticesEachKindOfSyncThatIsLeftOut) {
  const std::map<std::string, std::function<bool(const std::string&)>> kinds{
      {"segments", [](const std::string& path) { return path.ends_with(".log"); }},
      {"their folder", [](const std::string& path) { return path == "/logs"; }},
      {"the journal",
       [](const std::string& path) { return path.starts_with("/logs/journal/log"); }},
      {"snapshots", [](const std::string& path) { return path.find("snapshot") != path.npos; }},
      {"its folder", [](const std::string& path) { return path == "/logs/journal"; }}};
  for (const auto& [name, matches] : kinds) {
    bool noticed = false;
    for (std::uint64_t seed = 1; seed <= 200 && !noticed; ++seed) {
      ModelRun model(seed, false);
      model.rig().disk.ignore_syncs(matches);
      try {
        model.run();
      } catch (const Mismatch&) {
        noticed = true;
      }
    }
    EXPECT_TRUE(noticed) << name;
  }
}

}  // namespace
}  // namespace rbmq::internal::log::test
