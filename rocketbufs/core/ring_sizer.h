#pragma once

#include <algorithm>
#include <bit>

#include "core/ring.h"
#include "core/worker_loop.h"

namespace rocketbufs::internal {

/// Rounds up to an elastic ring's size: 4 KiB times a power of 4 up to 1 MiB, then powers of 2.
constexpr std::size_t size_class(std::size_t bytes) {
  std::size_t size = 4 * kKiB;
  while (size < bytes) size *= size < kMiB ? 4 : 2;
  return size;
}

/// Chooses the size of an elastic ring from the traffic that its writer has seen.
class RingSizer {
 public:
  void record_delivery(std::size_t bytes) {
    largest_ = std::max(largest_, bytes);
    idle_for_ = {};
  }

  /// Whether a ring that has filled should be replaced by a larger one.
  [[nodiscard]] bool should_grow(std::size_t ring_bytes) const {
    return !growth_refused_ && ring_bytes < ideal_bytes();
  }

  /// Returns the size to request in place of `ring_bytes`, which is 0 for no ring.
  [[nodiscard]] std::size_t preferred_bytes(std::size_t ring_bytes, bool filled) const {
    return std::min(ideal_bytes(), filled ? size_class(ring_bytes + 1) : ring_bytes);
  }

  void record_grant(std::size_t requested_bytes, std::size_t got) {
    growth_refused_ = got < requested_bytes;
  }

  /// Ends a tick period. Returns whether the ring has been idle for `idle_after`.
  bool tick(Duration idle_after) {
    largest_before_ = std::exchange(largest_, 0);
    growth_refused_ = false;
    const bool idle = idle_for_ >= idle_after;
    idle_for_ += kTickPeriod;
    return idle;
  }

  /// Returns room for several deliveries, which keeps both ends busy. More would miss the cache.
  [[nodiscard]] std::size_t ideal_bytes() const {
    const std::size_t largest = std::max(largest_, largest_before_);
    return size_class(std::max(largest, std::clamp(4 * largest, 2 * kMiB, 4 * kMiB)));
  }

 private:
  std::size_t largest_ = 0;
  std::size_t largest_before_ = 0;
  Duration idle_for_{};
  bool growth_refused_ = false;
};

}  // namespace rocketbufs::internal
