#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>

#include "core/common.h"

namespace rocketbufs::internal {

/// A time limit on a run of slow data callbacks, so that the sender still gets credit and control
/// messages, and can tell a slow subscriber from a stopped one.
///
/// It reads the coarse clock after 1, 2, 4 ... deliveries and then after every 32, and only if
/// another delivery is waiting.
class CallbackTimeSlice {
 public:
  void start() {
    deliveries_ = 0;
    next_check_ = 1;
    reached_ = false;
  }
  void record_delivery() { ++deliveries_; }

  /// Whether the time is up, which then stays true. Call it when another delivery is waiting.
  [[nodiscard]] bool check() { return deliveries_ >= next_check_ && (reached_ || read_clock()); }
  [[nodiscard]] bool was_reached() const { return reached_; }

 private:
  bool read_clock() {
    constexpr Duration kTimeSlice = std::chrono::milliseconds(100);
    constexpr std::size_t kMaxStride = 32;
    timespec coarse{};
    ::clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
    const Duration now = std::chrono::seconds(coarse.tv_sec) + Duration(coarse.tv_nsec);
    reached_ = now - last_reached_ >= kTimeSlice;
    if (reached_) {
      last_reached_ = now;
    } else {
      next_check_ = deliveries_ + std::min(deliveries_, kMaxStride);
    }
    return reached_;
  }

  std::size_t deliveries_ = 0;
  std::size_t next_check_ = 1;
  bool reached_ = false;
  /// When the limit was last reached. Using the start of each run would cost it a clock read.
  Duration last_reached_{};
};

}  // namespace rocketbufs::internal
