#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <vector>

#include "core/common.h"
#include "rocketnet/worker.h"

namespace rocketbufs::internal {

/// Tells everyone who waits on a runtime that something has changed, at no cost if nobody does.
class Progress {
 public:
  /// Made before the first look at what is awaited. A worker that waits gives itself, to be woken.
  class Waiter {
   public:
    Waiter(Progress& progress, rocketnet::Worker* worker);
    Waiter(const Waiter&) = delete;
    Waiter& operator=(const Waiter&) = delete;
    ~Waiter();

    /// Returns after an announcement that it has not yet seen, or at `deadline`.
    void sleep(Duration spin, Clock::time_point deadline);

   private:
    Progress& progress_;
    rocketnet::Worker* worker_;
    std::uint64_t seen_;
  };

  /// Call it after the change. `self` is not woken.
  void announce(const rocketnet::Worker* self = nullptr);

 private:
  std::atomic<unsigned> waiters_ = 0;
  std::atomic<std::uint64_t> announcements_ = 0;
  std::mutex mutex_;
  std::condition_variable announced_;
  std::vector<rocketnet::Worker*> workers_;
};

}  // namespace rocketbufs::internal
