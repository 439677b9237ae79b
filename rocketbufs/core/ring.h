#pragma once

#include <algorithm>
#include <memory>

#include "core/common.h"
#include "rocketnet/region.h"

namespace rocketbufs::internal {

/// Rings up to this size are slices of a shared region, and have no mirror.
inline constexpr std::size_t kLargestSliceBytes = 64 * kKiB;

/// Returns how many deliveries a ring holds at most, whatever their size.
constexpr std::size_t deliveries_in(std::size_t ring_bytes) {
  return std::bit_floor(std::clamp<std::size_t>(ring_bytes / 16, 256, 16384));
}

/// The memory of a ring, which takes twice its size in address space.
///
/// A delivery starts at its position modulo the size and is contiguous, running into the second
/// half if need be. With a mirror, the second half maps the first again, so any run of deliveries
/// is contiguous. Without one, a run ends with the delivery that reaches the second half.
struct Ring {
  rocketnet::Region region{};
  std::size_t offset = 0;
  std::size_t bytes = 0;
  bool mirrored = true;
  /// At a receiver in overwrite mode, the word that says how far the sender may have written.
  rocketnet::Region claim{};
  /// Returns the memory to its slab or budget when destroyed.
  std::shared_ptr<void> lease{};

  [[nodiscard]] std::byte* at(std::uint64_t position) const {
    return region.data() + offset + position % bytes;
  }
};

using SharedRing = std::shared_ptr<const Ring>;

}  // namespace rocketbufs::internal
