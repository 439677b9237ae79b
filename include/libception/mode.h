#pragma once

#include <cstdint>

namespace libception {

/// What is done about a read that misses the page cache. The numbers never change.
enum class Mode : std::uint8_t {
  kBoth = 0,       ///< Widen it to a window, and give the disk one window at a time.
  kSerialize = 1,  ///< Give the disk one read at a time, without widening it.
  kPrefetch = 2,   ///< Widen it, and leave the order to the kernel.
  kObserve = 3,    ///< Count it.
};

constexpr bool prefetches(Mode mode) { return mode == Mode::kBoth || mode == Mode::kPrefetch; }
constexpr bool serializes(Mode mode) { return mode == Mode::kBoth || mode == Mode::kSerialize; }

}  // namespace libception
