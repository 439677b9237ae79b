#pragma once

#include "format/layout.h"
#include "rocketnet/region.h"

namespace nessie::internal {

/// Commits the part of a region that its index grows into, and gives back what it shrinks from.
class IndexPages {
 public:
  IndexPages(rocketnet::Region region, const Layout& layout)
      : region_(std::move(region)), start_(layout.slot_offset(0)), end_(start_) {
    limit_ = layout.slot_offset(layout.slots());
    cover(layout.index.slots({}));
  }

  /// Commits the pages of this many slots. If that fails, they are taken when they are written.
  void cover(std::uint64_t slots) {
    const std::uint64_t end = end_for(slots);
    if (end <= end_) return;
    const std::uint64_t first = std::max(start_, end_ / kStep * kStep);
    if (region_.commit(first, end - first)) end_ = end;
  }
  /// Gives back the pages beyond this many slots, which must all be out of use.
  void trim(std::uint64_t slots) {
    const std::uint64_t end = end_for(slots);
    if (end >= end_) return;
    region_.release(end, std::exchange(end_, end) - end);
  }

 private:
  static constexpr std::uint64_t kStep = 2 * kMiB;  ///< A huge page.

  [[nodiscard]] std::uint64_t end_for(std::uint64_t slots) const {
    return std::min((start_ + slots * sizeof(Slot) + kStep - 1) / kStep * kStep, limit_);
  }

  rocketnet::Region region_;
  std::uint64_t start_;
  std::uint64_t end_;
  std::uint64_t limit_ = 0;
};

}  // namespace nessie::internal
