#pragma once

#include <algorithm>
#include <bit>

#include "core/ring.h"
#include "core/loop.h"

namespace rocketbufs::internal {

/// Elastic rings come in 4 KiB times a power of 4 up to 1 MiB, and then in powers of 2.
constexpr std::size_t size_class(std::size_t bytes) {
  std::size_t size = 4 * kKiB;
  while (size < bytes) size *= size < kMiB ? 4 : 2;
  return size;
}

/// What the writer of an elastic ring knows of its traffic, and so what size it should have.
class Sizing {
 public:
  void note_delivery(std::size_t bytes) {
    largest_ = std::max(largest_, bytes);
    quiet_ = {};
  }

  /// Whether a ring that has filled should be traded for a larger one.
  [[nodiscard]] bool should_grow(std::size_t ring_bytes) const {
    return !refused_ && ring_bytes < ideal();
  }

  /// What to ask for in place of `ring_bytes`, which is 0 for no ring.
  [[nodiscard]] std::size_t wish(std::size_t ring_bytes, bool filled) const {
    return std::min(ideal(), filled ? size_class(ring_bytes + 1) : ring_bytes);
  }

  void note_answer(std::size_t wished, std::size_t got) { refused_ = got < wished; }

  /// Ends a sweep period. Returns whether the ring has been idle for `idle_after`.
  bool age(Duration idle_after) {
    largest_before_ = std::exchange(largest_, 0);
    refused_ = false;
    const bool idle = quiet_ >= idle_after;
    quiet_ += kSweepPeriod;
    return idle;
  }

  /// Room for several deliveries keeps both ends busy. Much more only spills out of the cache.
  [[nodiscard]] std::size_t ideal() const {
    const std::size_t largest = std::max(largest_, largest_before_);
    return size_class(std::max(largest, std::clamp(4 * largest, 2 * kMiB, 4 * kMiB)));
  }

 private:
  std::size_t largest_ = 0;
  std::size_t largest_before_ = 0;
  Duration quiet_{};
  bool refused_ = false;
};

}  // namespace rocketbufs::internal
