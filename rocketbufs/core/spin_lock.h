#pragma once

#include <sched.h>

#include <atomic>
#include <mutex>

#include "base/sync.h"

namespace rocketbufs::internal {

/// A lock for sections of a few instructions that every delivery enters. A mutex costs twice the
/// atomic operations, and puts a producer to sleep whenever it contends with its worker.
class SpinLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      contend();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void contend() {
    constexpr unsigned kSpins = 64;  // Past this, the holder is probably waiting for our core.
    unsigned tries = 0;
    while (held_.load(std::memory_order_relaxed) ||
           held_.exchange(true, std::memory_order_acquire)) {
      if (++tries < kSpins) {
        rocketnet::internal::cpu_relax();
      } else {
        ::sched_yield();
      }
    }
  }

  std::atomic<bool> held_ = false;
};

}  // namespace rocketbufs::internal
