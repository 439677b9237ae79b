#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "core/callback_gate.h"
#include "core/worker_loop.h"

namespace rbmq::internal::bridge {

/// Runs tasks in order among a loop's callbacks. Outside RocketNet's poll they may call RocketBufs,
/// and open and destroy engines. Any thread may use it, with any lock held.
class TaskRunner final : public rocketbufs::internal::LoopJob,
                         private rocketbufs::internal::CallbackGate {
 public:
  explicit TaskRunner(std::shared_ptr<rocketbufs::internal::WorkerLoop> loop)
      : LoopJob(std::move(loop), Kind::kCallbacks) {}

  /// Its callers bound the tasks that wait.
  void post(std::function<void()> task);
  /// Runs `task` at once, unless it has been stopped.
  void run_now(const std::function<void()>& task);
  /// Waits for a task that is running on another thread, and drops the rest, now and later.
  void stop();

 private:
  void run() override;

  std::mutex tasks_mutex_;
  std::vector<std::function<void()>> waiting_;
  std::vector<std::function<void()>> running_;
};

}  // namespace rbmq::internal::bridge
