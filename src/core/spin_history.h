#pragma once

#include <algorithm>
#include <chrono>

#include "rocketnet/units.h"

namespace rocketnet::internal {

/// Tells an adaptive worker, from how its last waits ended, whether the next is worth a spin.
class SpinHistory {
 public:
  /// Call it once for each wait.
  [[nodiscard]] bool should_spin() {
    if (skips_left_ == 0) return active_;
    --skips_left_;
    return false;
  }

  /// Steady traffic that is slower than a spin would waste every one, so they are tried less and
  /// less. One that succeeds brings them all back.
  void note_spin(bool found_work) {
    misses_ = found_work ? 0 : std::min(misses_ + 1, kMissesBeforeBackoff + kMaxDoublings);
    if (misses_ > kMissesBeforeBackoff) skips_left_ = (1U << (misses_ - kMissesBeforeBackoff)) - 1;
  }

  void note_sleep(Duration slept) { active_ = slept < kLongSleep; }

 private:
  static constexpr unsigned kMissesBeforeBackoff = 4;
  static constexpr unsigned kMaxDoublings = 5;
  /// After a sleep this long, the next event is unlikely to come within a spin.
  static constexpr Duration kLongSleep = std::chrono::milliseconds(2);

  bool active_ = true;
  unsigned misses_ = 0;
  unsigned skips_left_ = 0;
};

}  // namespace rocketnet::internal
