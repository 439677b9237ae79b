#pragma once

#include <optional>

#include "format/layout.h"
#include "shard/page_committer.h"

namespace nessie::internal {

/// Commits the part of a region that its index grows into, and gives back what it shrinks from.
class IndexPages {
 public:
  IndexPages(rocketnet::Region region, const Layout& layout)
      : region_(std::move(region)), start_(layout.slot_offset(0)), end_(start_) {
    limit_ = layout.slot_offset(layout.slots());
    cover(layout.index.slots({}));
    if (region_.sparse() && limit_ - end_ > kAhead) committer_.emplace(region_);
  }

  /// Commits the pages of this many slots, and starts on those that follow. If that fails, they are
  /// taken when they are written.
  void cover(std::uint64_t slots) {
    const std::uint64_t end = end_for(slots);
    if (end > end_) {
      const std::uint64_t first = std::max(start_, end_ / kStep * kStep);
      if (!region_.commit(first, end - first)) return;
      end_ = end;
    }
    const std::uint64_t ahead = std::min(end + kAhead, limit_);
    if (committer_ && ahead > end_ && committer_->commit(end_, ahead - end_)) end_ = ahead;
  }
  /// Gives back the pages beyond this many slots, which must all be out of use.
  void trim(std::uint64_t slots) {
    const std::uint64_t end = end_for(slots) + (committer_ ? kAhead : 0);
    if (end >= end_ || (committer_ && committer_->pending_bytes() > 0)) return;
    region_.release(end, end_ - end);
    end_ = end;
  }

 private:
  static constexpr std::uint64_t kStep = kBlocksPerHugePage * kBlockBytes;
  static constexpr std::uint64_t kAhead = kStep;

  [[nodiscard]] std::uint64_t end_for(std::uint64_t slots) const {
    return std::min((start_ + slots * sizeof(Slot) + kStep - 1) / kStep * kStep, limit_);
  }

  rocketnet::Region region_;
  std::uint64_t start_;
  std::uint64_t end_;
  std::uint64_t limit_ = 0;
  std::optional<PageCommitter> committer_;
};

}  // namespace nessie::internal
