#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>
#include <vector>

#include "rocketnet/worker.h"

namespace rocket::test {

/// Long enough for a sanitized program in the emulated guest on a busy host.
inline constexpr rocketnet::Duration kTimeout = std::chrono::seconds(60);

using Workers = std::vector<rocketnet::Worker*>;

/// Polls `workers` in turn until `condition` holds. False if it still does not after `timeout`.
[[nodiscard]] bool eventually(const std::function<bool()>& condition, const Workers& workers = {},
                              rocketnet::Duration timeout = kTimeout);

/// Polls `workers` for `time`, to show that something does not happen.
void idle_for(rocketnet::Duration time, const Workers& workers = {});

/// A worker that a thread of its own polls, so that the test may make calls that block on it.
class WorkerThread {
 public:
  explicit WorkerThread(const rocketnet::WorkerOptions& options = {});
  ~WorkerThread() { stop(); }

  /// Runs `task` on the thread, inside a poll, and waits for it. Passes on what it throws.
  void run(const std::function<void(rocketnet::Worker&)>& task);
  /// Joins the thread. The worker, and all that is on it, then belongs to the caller.
  void stop();
  [[nodiscard]] rocketnet::Worker& worker() { return worker_; }

 private:
  rocketnet::Worker worker_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace rocket::test
