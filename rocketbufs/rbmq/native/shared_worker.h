#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "base/system.h"
#include "rbmq/common/types.h"

namespace rbmq::internal::native {

/// A worker that its callers drive themselves, one at a time, so that no call waits for another
/// thread to wake. A thread of its own drives it only while they do not.
class SharedWorker {
 public:
  /// Without `has_thread` it has no lock either, and one thread at a time may use it.
  /// Throws `rocketnet::Exception`.
  SharedWorker(const rocketnet::WorkerOptions& options, bool has_thread);
  SharedWorker(const SharedWorker&) = delete;
  SharedWorker& operator=(const SharedWorker&) = delete;
  ~SharedWorker() { stop(); }

  /// Starts the thread, if there is to be one. Throws `std::system_error`.
  void start();
  void stop();

  /// Whether this thread has entered and not left, or is the one that is driving.
  [[nodiscard]] bool is_inside() const {
    return holder_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }
  /// Takes the worker, and all that is on it, until the same thread calls `leave`.
  void enter() {
    if (has_thread_ && !mutex_.try_lock()) contend();
    holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  }
  void leave() {
    holder_.store({}, std::memory_order_relaxed);
    if (!has_thread_) return;
    calls_.store(calls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    const bool was_armed = std::exchange(is_armed_, false);
    mutex_.unlock();
    if (was_armed) ring_bell();
  }

  // The rest is for a thread that is inside.

  [[nodiscard]] Worker& worker() { return worker_; }
  /// Polls until `done` holds, and returns false if it does not by `timeout`. Other threads may
  /// enter meanwhile. `done` is tried at least after each `notify`.
  [[nodiscard]] bool wait(const std::function<bool()>& done, Duration timeout);
  void notify() {
    if (sleepers_ > 0) changed_.notify_all();
  }

 private:
  void contend();
  [[nodiscard]] bool sleep(const std::function<bool()>& done, Time deadline);
  void run();
  void ring_bell() const;
  void await_bell(bool or_worker) const;

  const bool has_thread_;
  Worker worker_;
  std::mutex mutex_;
  std::atomic<std::thread::id> holder_{};
  std::atomic<std::uint64_t> calls_ = 0;
  /// A caller that waits in a poll keeps the lock, until another wants it.
  std::atomic<bool> is_waiting_in_poll_ = false;
  std::atomic<unsigned> contenders_ = 0;
  /// Callers that wait while the thread drives.
  std::atomic<unsigned> sleepers_ = 0;
  std::condition_variable changed_;
  /// The thread waits for the worker's descriptor, which any use of the worker may silence.
  bool is_armed_ = false;
  rocketnet::internal::Fd bell_;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace rbmq::internal::native
