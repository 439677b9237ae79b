#pragma once

#include <coroutine>
#include <cstdint>
#include <utility>
#include <vector>

#include "async/task.h"
#include "base/environment.h"
#include "rocketnet/worker.h"

namespace rocketnet::internal {

using Time = Clock::time_point;

class WaitGroup;

/// Resumes the suspended tasks of one thread, and caches the time for them.
class Scheduler {
 public:
  /// It follows the clock of `worker`.
  explicit Scheduler(const Worker& worker) : environment_(worker.environment()) {}

  /// No earlier than any event that a task has been told of. One reading serves a whole batch.
  Time now() {
    if (stale_) now_ = now_in(environment_);
    stale_ = false;
    return now_;
  }
  /// The last reading, which is free.
  [[nodiscard]] Time recently() const { return now_; }
  /// Makes the next `now` read the clock.
  void time_passed() { stale_ = true; }

  /// Returns whether there was anything to resume.
  bool run_ready();
  [[nodiscard]] bool has_ready() const { return !ready_.empty(); }

  /// Suspends a task that has no deadline for `delay`, or until `topic` is notified.
  Task<> sleep(Duration delay, const void* topic = nullptr);
  /// Wakes the sleepers whose time has come.
  void wake_sleepers();
  [[nodiscard]] Time next_wakeup() const;
  /// Wakes the tasks that sleep on `topic`.
  void notify(const void* topic);

  /// Keeps a task that nobody awaits until it ends.
  void spawn(Task<> task);
  /// Destroys those tasks. Nothing may be resumed afterwards.
  void cancel_all() { spawned_.clear(); }

 private:
  friend class WaitGroup;
  struct Sleeper {
    WaitGroup* group;
    const void* topic;
    Time until;
  };

  const Environment* environment_;
  Time now_{};
  bool stale_ = true;
  std::vector<std::coroutine_handle<>> ready_;
  std::vector<std::coroutine_handle<>> running_;
  std::vector<Sleeper> sleepers_;
  std::vector<Task<>> spawned_;
};

/// Counts the operations that one task has started. `co_await group.wait()` resumes when all have
/// ended, and gives true if all succeeded. It must outlive those operations, and whoever runs them
/// enforces its deadline.
class WaitGroup {
 public:
  struct [[nodiscard]] Awaiter {
    WaitGroup& group;
    [[nodiscard]] bool await_ready() const { return group.open_ == 0; }
    void await_suspend(std::coroutine_handle<> handle) { group.parked_ = handle; }
    bool await_resume() { return !std::exchange(group.failed_, false); }
  };

  WaitGroup(Scheduler& scheduler, Time deadline) : scheduler_(scheduler), deadline_(deadline) {}
  WaitGroup(const WaitGroup&) = delete;
  WaitGroup& operator=(const WaitGroup&) = delete;

  Awaiter wait() { return {*this}; }

  /// Sleeps for `delay`, but not past the deadline, or until `topic` is notified.
  Awaiter sleep(Duration delay, const void* topic = nullptr) {
    const Time now = scheduler_.now();
    begin();
    scheduler_.sleepers_.push_back(
        {this, topic, delay < deadline_ - now ? now + delay : deadline_});
    return wait();
  }
  Awaiter wait_for(const void* topic) { return sleep(Duration::max(), topic); }

  [[nodiscard]] bool idle() const { return open_ == 0; }
  void begin() { ++open_; }
  void end(bool succeeded) {
    failed_ |= !succeeded;
    scheduler_.time_passed();
    if (--open_ == 0 && parked_) scheduler_.ready_.push_back(std::exchange(parked_, {}));
  }

  [[nodiscard]] Scheduler& scheduler() const { return scheduler_; }
  [[nodiscard]] Time deadline() const { return deadline_; }
  void set_deadline(Time deadline) { deadline_ = deadline; }
  [[nodiscard]] bool overdue() const { return scheduler_.now() >= deadline_; }

 private:
  Scheduler& scheduler_;
  Time deadline_;
  std::coroutine_handle<> parked_;
  std::uint32_t open_ = 0;
  bool failed_ = false;
};

}  // namespace rocketnet::internal
