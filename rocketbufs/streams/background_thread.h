#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace rs::internal {

/// A thread for what may wait and is in no hurry: it runs tasks in order, and ticks between them.
/// Any thread may use it. An exception from a task is logged.
class BackgroundThread {
 public:
  using Task = std::function<void()>;

  BackgroundThread() = default;
  BackgroundThread(const BackgroundThread&) = delete;
  BackgroundThread& operator=(const BackgroundThread&) = delete;
  ~BackgroundThread() { stop(); }

  /// `tick` runs four times a second.
  void start(Task tick);
  /// Joins the thread. Tasks that have not run never will.
  void stop();

  void post(Task task);
  /// Whether so many tasks wait that a peer who asks for more should be turned away.
  [[nodiscard]] bool is_swamped() const;

 private:
  void run(const Task& tick);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace rs::internal
