#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/environment.h"
#include "rocketnet/worker.h"
#include "sim/random.h"

// Simulated time. With sim:// for the network, a seed then decides all that happens on one thread.

namespace rocket::sim {

using rocketnet::Duration;
using Time = rocketnet::Clock::time_point;

/// The environment of workers that a test polls by hand, and whose time is a variable of the test.
class ManualClock final : public rocketnet::internal::Environment {
 public:
  ManualClock(const Time& now, std::uint64_t seed) : now_(now), random_(seed) {}

  [[nodiscard]] rocketnet::WorkerOptions worker_options() { return {.environment = this}; }

 private:
  [[nodiscard]] Time now() const override { return now_; }
  [[nodiscard]] std::uint64_t random_seed() override { return random_.next(); }
  void wait_until(Time /*deadline*/) override {}
  void wake_by(Time /*when*/) override {}
  [[nodiscard]] bool removes(std::string_view /*safeguard*/) const override { return false; }

  const Time& now_;
  Random random_;
};

class Process;

/// Runs processes as an operating system would: each when it has an event or its timeout ends, in
/// an order that the seed picks. While all of them wait, time jumps. It must outlive them.
class Timeline {
 public:
  explicit Timeline(std::uint64_t seed) : random_(seed) {}

  [[nodiscard]] Time now() const { return now_; }

  /// Gives one process a turn, or if none is due before `limit`, moves the time there.
  void step(Time limit);
  /// False if `done` still does not hold after `timeout`.
  [[nodiscard]] bool run_until(const std::function<bool()>& done, Duration timeout);
  void run_for(Duration time);

  /// The name of a safeguard that the code under test is to leave out.
  std::string removed_safeguard;
  /// A timeout may end this much late. More makes a run cheaper, since turns then merge.
  Duration timer_slack{};

 private:
  friend class Process;

  Time now_ = Time() + std::chrono::hours(1);
  Random random_;
  std::vector<Process*> processes_;
  std::vector<Process*> due_;
};

/// One simulated thread, with a clock of its own.
///
/// When the timeline runs its loop, a wait only notes when the next turn is due. When the test
/// calls into it, a wait runs the other processes, so blocking calls work as they do for a user.
class Process final : public rocketnet::internal::Environment {
 public:
  /// Its clock starts at a random time, and gains `drift_ppm` millionths on the timeline's.
  explicit Process(Timeline& timeline, std::int64_t drift_ppm = 0);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() override;

  [[nodiscard]] rocketnet::WorkerOptions worker_options() { return {.environment = this}; }

  /// From now on the timeline calls `loop`, which is to poll `worker` once, with a timeout.
  void start(rocketnet::Worker& worker, std::function<void()> loop);
  /// Ends that. It must precede the destruction of the worker, if the timeline runs meanwhile.
  void stop() { loop_ = nullptr; }
  /// As SIGSTOP and SIGCONT. Its memory is still served.
  void pause(Duration time = Duration::max());
  void resume() { paused_until_ = {}; }

  [[nodiscard]] Time now() const override;
  void wake_by(Time when) override;

 private:
  friend class Timeline;

  [[nodiscard]] std::uint64_t random_seed() override { return timeline_.random_.next(); }
  void wait_until(Time deadline) override;
  [[nodiscard]] bool removes(std::string_view safeguard) const override {
    return safeguard == timeline_.removed_safeguard;
  }

  /// The time on the timeline at which this clock reads `local`.
  [[nodiscard]] Time to_timeline(Time local) const;
  /// When the timeline should next call the loop.
  [[nodiscard]] Time due_at() const;
  void take_turn();

  Timeline& timeline_;
  const Duration offset_;
  const std::int64_t drift_ppm_;
  rocketnet::Worker* worker_ = nullptr;
  std::function<void()> loop_;
  Time wake_at_{};
  Time paused_until_{};
  bool in_turn_ = false;
  bool blocked_ = false;  ///< The test is inside one of its waits.
};

}  // namespace rocket::sim
