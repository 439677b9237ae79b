#include "direct/block_snapshot.h"

#include <algorithm>

namespace nessie::internal {

BlockSnapshot::BlockSnapshot(const ShardMemory& memory) {
  for (std::uint32_t block = 0; block < memory.layout().blocks;) {
    const BlockRecord record = memory.record(block);
    const SizeClass* const shape = memory.span_at(block, record.lease);
    const Extent extent{block, shape != nullptr ? shape->blocks : 1U, record.lease,
                        shape != nullptr ? record.cells_in_use() : 0};
    block += extent.blocks;
    if (extent.block >= memory.layout().open_blocks()) {
      if (shape != nullptr) in_reserve_.push_back({extent.block, extent.lease});
      continue;
    }
    const bool free = extent.lease.bits() == 0;
    if (free && !extents_.empty() && extents_.back().lease.bits() == 0) {
      ++extents_.back().blocks;
    } else {
      extents_.push_back(extent);
    }
    if (free) {
      ++reclaimable_;
      longest_gap_ = std::max<std::size_t>(longest_gap_, extents_.back().blocks);
    } else if (extent.lease.owner != 0 || shape == nullptr) {
      has_leases_ = true;
    } else {
      free_cells_[extent.lease.class_number()] += shape->cells - extent.entries;
    }
  }
  for (unsigned number = 0; number < kSizeClasses.count; ++number) {
    reclaimable_ += free_cells_[number] / size_class(number).cells * size_class(number).blocks;
  }
}

bool BlockSnapshot::has_room(unsigned class_number) const {
  return free_cells_[class_number] > 0 || longest_gap_ >= size_class(class_number).blocks;
}

double BlockSnapshot::blocks_to_move(const Extent& extent) const {
  if (!extent.lease.is_head()) return 0;
  const unsigned cells = size_class(extent.lease.class_number()).cells;
  // If the rest of its class cannot take its entries, they need a whole span again.
  if (free_cells_[extent.lease.class_number()] < cells) return extent.blocks;
  return static_cast<double>(extent.blocks) * extent.entries / cells;
}

/// The shortest window from each extent on, with any gap that follows it, ranked by how full it is.
std::vector<BlockSnapshot::Window> BlockSnapshot::windows(std::size_t blocks) const {
  std::vector<Window> all;
  std::size_t end = 0;
  std::size_t length = 0;
  double load = 0;
  for (std::size_t first = 0; first < extents_.size(); ++first) {
    end = std::max(end, first);
    for (; end < extents_.size() && extents_[end].lease.owner == 0 &&
           (length < blocks || extents_[end].lease.bits() == 0);
         ++end) {
      length += extents_[end].blocks;
      load += blocks_to_move(extents_[end]);
    }
    if (length >= blocks) all.push_back({load / static_cast<double>(length), first, end});
    if (end > first) {
      length -= extents_[first].blocks;
      load -= blocks_to_move(extents_[first]);
    }
  }
  return all;
}

std::vector<BlockClaim> BlockSnapshot::choose(std::size_t blocks, std::size_t budget,
                                              std::optional<std::uint32_t> cursor) const {
  std::vector<Window> ranked = windows(blocks);
  if (cursor) {
    for (Window& window : ranked) window.rank = extents_[window.first].block - *cursor;  // Wraps.
  }
  // Of equals the later comes first, so that a gap which is pushed along keeps its direction.
  std::ranges::sort(ranked, [](const Window& a, const Window& b) {
    return a.rank != b.rank ? a.rank < b.rank : a.first > b.first;
  });

  std::vector<BlockClaim> claims;
  std::vector<bool> taken(extents_.size());
  std::size_t chosen = 0;
  for (const Window& window : ranked) {
    if (chosen > 0 && (chosen + blocks > budget || (!cursor && window.rank >= 1))) break;
    if (taken[window.first] || taken[window.end - 1]) continue;
    for (std::size_t i = window.first; i < window.end; ++i) {
      const Extent& extent = extents_[i];
      const std::uint32_t words = extent.lease.is_head() ? 1 : extent.blocks;
      for (std::uint32_t j = 0; j < words; ++j) claims.push_back({extent.block + j, extent.lease});
      taken[i] = true;
      chosen += extent.blocks;
    }
  }
  return claims;
}

}  // namespace nessie::internal
