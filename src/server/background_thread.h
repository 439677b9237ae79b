#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace rocketnet::internal {

/// A thread for slow work that may block. It runs tasks in order, and a periodic tick between them.
/// Any thread may use it. An exception from a task is logged.
class BackgroundThread {
 public:
  using Task = std::function<void()>;

  BackgroundThread() = default;
  BackgroundThread(const BackgroundThread&) = delete;
  BackgroundThread& operator=(const BackgroundThread&) = delete;
  ~BackgroundThread() { stop(); }

  /// Starts the thread. `tick`, if given, runs four times a second. Throws `std::system_error`.
  void start(Task tick = {});
  /// Joins the thread. Tasks that have not run never will.
  void stop();

  void post(Task task);
  /// Whether so many tasks are queued that a peer who causes more should be disconnected.
  [[nodiscard]] bool is_overloaded() const;
  /// Whether the caller is running on this thread.
  [[nodiscard]] bool is_current() const { return id_.load() == std::this_thread::get_id(); }

 private:
  void run(const Task& tick);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool stopped_ = false;
  std::atomic<std::thread::id> id_;  ///< Set by the thread, which may run before `thread_` is.
  std::thread thread_;
};

}  // namespace rocketnet::internal
