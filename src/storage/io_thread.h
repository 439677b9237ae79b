#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "rocketnet/worker.h"

namespace rocketnet::storage {

using Time = Clock::time_point;

/// Runs calls that block on the disk for a worker, one job at a time, and wakes the worker when
/// each has ended. Only the worker's thread calls it. What a job touches belongs to the job from
/// `start` until `collect` returns true, so neither side needs a lock.
///
/// A simulated worker gets no thread. There a job runs within `collect`, once a random time has
/// passed on the worker's clock.
class IoThread {
 public:
  /// `worker` must outlive it. `name` has at most 15 characters. Throws `std::system_error`.
  IoThread(Worker& worker, const char* name);
  IoThread(const IoThread&) = delete;
  IoThread& operator=(const IoThread&) = delete;
  /// Waits for a job that is running. One that has not begun never will.
  ~IoThread();

  /// Whether a job has been started and not collected.
  [[nodiscard]] bool busy() const { return busy_; }
  /// It must not be busy. `job` must not throw.
  void start(std::function<void()> job);
  /// Returns true once for each job, when it has ended.
  [[nodiscard]] bool collect();
  /// When `collect` is due, though nothing wakes the worker.
  [[nodiscard]] Time due() const { return due_; }

 private:
  void run();

  Worker& worker_;
  bool busy_ = false;
  Time due_ = Time::max();
  std::function<void()> job_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_job_ = false;
  bool stopping_ = false;
  std::atomic<bool> ended_ = false;
  std::thread thread_;
};

}  // namespace rocketnet::storage
