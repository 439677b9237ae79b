#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <vector>

#include "core/common.h"
#include "rocketnet/worker.h"

namespace rocketbufs::internal {

/// Wakes the threads that wait on a runtime when something changes, at no cost if none waits.
class ProgressNotifier {
 public:
  /// A registration, made before the condition is first checked. A worker passes itself in.
  class Waiter {
   public:
    Waiter(ProgressNotifier& progress, rocketnet::Worker* worker);
    Waiter(const Waiter&) = delete;
    Waiter& operator=(const Waiter&) = delete;
    ~Waiter();

    /// Returns after a notification that it has not yet seen, or at `deadline`.
    void sleep(Duration spin, Clock::time_point deadline);

   private:
    ProgressNotifier& progress_;
    rocketnet::Worker* worker_;
    std::uint64_t seen_;
  };

  /// Wakes every waiter but `self`. Call it after the change.
  void notify(const rocketnet::Worker* self = nullptr);

 private:
  std::atomic<unsigned> waiters_ = 0;
  std::atomic<std::uint64_t> notifications_ = 0;
  std::mutex mutex_;
  std::condition_variable notified_;
  std::vector<rocketnet::Worker*> workers_;
};

}  // namespace rocketbufs::internal
