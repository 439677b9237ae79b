#include "rbmq/bridge/task_runner.h"

namespace rbmq::internal::bridge {

void TaskRunner::post(std::function<void()> task) {
  {
    const std::lock_guard lock(tasks_mutex_);
    if (!is_open()) return;
    waiting_.push_back(std::move(task));
  }
  schedule();
}

void TaskRunner::run_now(const std::function<void()>& task) {
  const Scope scope(*this);
  if (is_open()) task();
}

void TaskRunner::stop() {
  close_gate();
  std::vector<std::function<void()>> dropped;  // What they hold may post when it is destroyed.
  const std::lock_guard lock(tasks_mutex_);
  dropped.swap(waiting_);
}

void TaskRunner::run() {
  const Scope scope(*this);
  if (!is_open()) return;
  (std::lock_guard(tasks_mutex_), running_.swap(waiting_));
  for (const auto& task : running_) {
    if (is_open()) task();
  }
  running_.clear();
}

}  // namespace rbmq::internal::bridge
