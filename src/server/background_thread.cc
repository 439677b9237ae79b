#include "server/background_thread.h"

#include "rocketnet/log.h"
#include "rocketnet/units.h"

namespace rocketnet::internal {

void BackgroundThread::start(Task tick) {
  thread_ = std::thread([this, tick = std::move(tick)] { run(tick); });
}

void BackgroundThread::stop() {
  std::deque<Task> unrun;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    unrun.swap(tasks_);
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void BackgroundThread::post(Task task) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

bool BackgroundThread::is_overloaded() const {
  constexpr std::size_t kMaxTasks = std::size_t{1} << 18;
  const std::lock_guard lock(mutex_);
  return tasks_.size() >= kMaxTasks;
}

void BackgroundThread::run(const Task& tick) {
  const Duration period = tick ? Duration(std::chrono::milliseconds(250)) : std::chrono::hours(1);
  id_ = std::this_thread::get_id();
  for (auto next_tick = Clock::now() + period;;) {
    Task task;
    {
      std::unique_lock lock(mutex_);
      changed_.wait_until(lock, next_tick, [this] { return stopped_ || !tasks_.empty(); });
      if (stopped_) return;
      if (tasks_.empty() || Clock::now() >= next_tick) {
        next_tick = Clock::now() + period;
      } else {
        task = std::move(tasks_.front());
        tasks_.pop_front();
      }
    }
    try {
      if (const Task& next = task ? task : tick) next();
    } catch (const std::exception& thrown) {
      log(LogLevel::kError, thrown.what());
    }
  }
}

}  // namespace rocketnet::internal
