#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>

namespace rbmq::internal::native {

/// The time of day for a producer's records. A reading costs as much as encoding a small record, so
/// while records come at full speed one reading serves several. The kernel's coarse clock, which is
/// cheap, ends that after a pause, so no time is out by more than its tick of a few milliseconds.
class BurstClock {
 public:
  using TimePoint = std::chrono::system_clock::time_point;

  [[nodiscard]] TimePoint now() {
    if (is_in_burst_ && uses_ < kStride && coarse_tick() == tick_) {
      ++uses_;
      return last_;
    }
    const TimePoint before = last_;
    const int uses = uses_;
    const bool was_fast = read() - before < uses * kFastRecord && last_ >= before;
    fast_records_ = was_fast ? std::min(fast_records_ + 1, kStride) : 0;
    is_in_burst_ = fast_records_ == kStride;
    if (is_in_burst_) tick_ = coarse_tick();
    return last_;
  }

  /// Reads the clock in any case.
  TimePoint read() {
    is_in_burst_ = false;
    uses_ = 1;
    return last_ = std::chrono::system_clock::now();
  }

  [[nodiscard]] bool is_in_burst() const { return is_in_burst_; }

 private:
  static constexpr int kStride = 16;
  static constexpr std::chrono::nanoseconds kFastRecord{500};

  static std::chrono::nanoseconds coarse_tick() {
    timespec time{};
    ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  TimePoint last_{};
  std::chrono::nanoseconds tick_{};
  int uses_ = 1;  ///< Of `last_`.
  int fast_records_ = 0;
  bool is_in_burst_ = false;
};

}  // namespace rbmq::internal::native
