#include "shard/block_map.h"

#include <algorithm>
#include <map>

namespace nessie::internal {

/// The free cells and gaps that a plan has yet to promise to any entry.
class BlockMap::Room {
 public:
  explicit Room(const BlockMap& map) {
    for (const BlockExtent& extent : map.extents_) {
      if (extent.is_gap()) ++gaps_[extent.blocks];
    }
    std::ranges::copy(map.free_cells_, cells_.begin());
  }

  /// Takes away the extent's own room. Returns false if that is promised already.
  [[nodiscard]] bool exclude(const BlockExtent& extent) {
    if (extent.is_gap()) return take(gaps_.find(extent.blocks), extent.blocks);
    if (extent.is_span()) cells_[extent.pool()] -= extent.shape().cells - extent.entries;
    return true;
  }
  /// Finds room for the extent's entries, or changes nothing and returns false.
  [[nodiscard]] bool place(const BlockExtent& extent) {
    if (!extent.is_span()) return true;
    std::int64_t& cells = cells_[extent.pool()];
    if (cells < extent.entries) {
      if (!take(gaps_.lower_bound(extent.blocks), extent.blocks)) return false;
      cells += extent.shape().cells;
    }
    cells -= extent.entries;
    return true;
  }
  /// Does both for a window. If it returns false, the room is spoilt.
  [[nodiscard]] bool clear(std::span<const BlockExtent> window) {
    // One span at a time, so that no class is ever short of more than one span's cells.
    const auto gap_excluded = [this](const BlockExtent& one) {
      return !one.is_gap() || exclude(one);
    };
    const auto moved = [this](const BlockExtent& one) {
      return one.is_gap() || (exclude(one) && place(one));
    };
    return std::ranges::all_of(window, gap_excluded) && std::ranges::all_of(window, moved);
  }

 private:
  using Gaps = std::map<std::uint32_t, std::size_t>;  ///< How many there are of each length.

  bool take(Gaps::iterator gap, std::uint32_t blocks) {
    if (gap == gaps_.end()) return false;
    const std::uint32_t rest = gap->first - blocks;
    if (--gap->second == 0) gaps_.erase(gap);
    if (rest > 0) ++gaps_[rest];
    return true;
  }

  Gaps gaps_;
  std::array<std::int64_t, kMaxPools> cells_{};
};

BlockMap::BlockMap(std::span<const BlockExtent> used, Bounds bounds) : bounds_(bounds) {
  std::uint32_t end = 0;
  for (const BlockExtent& extent : used) {
    used_ += extent.blocks;
    entries_ += extent.entries;
    if (extent.end() > bounds.open) {
      add_gap(std::exchange(end, bounds.open), std::min(extent.block, bounds.open));
      in_reserve_.push_back(extent);
      stranded_ += extent.blocks;
      continue;
    }
    add_gap(end, extent.block);
    extents_.push_back(extent);
    end = extent.end();
    has_fixed_ = has_fixed_ || !extent.is_span();
    if (extent.is_span()) free_cells_[extent.pool()] += extent.shape().cells - extent.entries;
  }
  add_gap(end, bounds.open);
  for (unsigned pool = 0; pool < 2 * kSizeClasses.count; ++pool) {
    const SizeClass& shape = size_class(pool / 2);
    spare_in_spans_ += free_cells_[pool] / shape.cells * shape.blocks;
  }
}

void BlockMap::add_gap(std::uint32_t first, std::uint32_t end) {
  end = std::min(end, bounds_.ceiling);
  if (first >= end) return;
  extents_.push_back({first, end - first});
  free_ += end - first;
  longest_gap_ = std::max<std::size_t>(longest_gap_, end - first);
}

std::size_t BlockMap::find(std::uint32_t block) const {
  return static_cast<std::size_t>(std::ranges::upper_bound(extents_, block, {}, &BlockExtent::end) -
                                  extents_.begin());
}

bool BlockMap::has_room(unsigned class_number, bool lent) const {
  return free_cells_[BlockExtent::pool_of(class_number, lent)] > 0 ||
         longest_gap_ >= size_class(class_number).blocks;
}

std::size_t BlockMap::longest_stretch() const {
  std::size_t longest = 0;
  std::size_t length = 0;
  for (const BlockExtent& extent : extents_) {
    length = extent.kind == BlockExtent::Kind::kFixed ? 0 : length + extent.blocks;
    longest = std::max(longest, length);
  }
  return longest;
}

bool BlockMap::has_immovable() const {
  return std::ranges::any_of(extents_, [this](const BlockExtent& extent) {
    return extent.is_span() && !can_clear(extent);
  });
}

std::size_t BlockMap::reclaimable_blocks() const {
  return free_ + spare_in_spans_ - std::min(stranded_, free_ + spare_in_spans_);
}

std::size_t BlockMap::blocks_per_round() const {
  return std::clamp<std::size_t>(used_ / 32, 1, 256);
}

// The three ways are tried from the cheapest. The last always succeeds in the end, unless what is
// fixed or too large for the reserve lies between the gaps.
BlockMap::Plan BlockMap::plan_gap(std::size_t blocks) const {
  if (reclaimable_blocks() < blocks || longest_gap_ >= blocks) return {};
  const std::size_t budget = std::min(blocks_per_round(), reclaimable_blocks() / 2);
  Plan plan = plan_windows(blocks, budget);
  if (plan.empty() && free_ >= blocks + stranded_) plan = plan_slide(blocks);
  if (plan.empty()) plan = plan_merging(std::max(budget, blocks - std::min(blocks, free_)));
  return plan;
}

double BlockMap::blocks_to_move(const BlockExtent& extent) const {
  if (!extent.is_span()) return 0;
  const unsigned cells = extent.shape().cells;
  // If the rest of its class cannot take its entries, they need a whole span again.
  if (free_cells_[extent.pool()] < cells) return extent.blocks;
  return static_cast<double>(extent.blocks) * extent.entries / cells;
}

bool BlockMap::can_clear(const BlockExtent& extent) const {
  if (extent.kind == BlockExtent::Kind::kFixed || extent.end() > bounds_.ceiling) return false;
  const std::size_t reserve =
      std::max(std::min(bounds_.all, bounds_.ceiling), bounds_.open) - bounds_.open;
  return extent.is_gap() || free_cells_[extent.pool()] >= extent.shape().cells ||
         extent.blocks <= std::max(longest_gap_, reserve - std::min(reserve, stranded_));
}

/// The shortest window from each extent on, with any gap that follows it.
std::vector<BlockMap::Window> BlockMap::windows(std::size_t blocks) const {
  std::vector<Window> all;
  std::size_t end = 0;
  std::size_t length = 0;
  double load = 0;
  for (std::size_t first = 0; first < extents_.size(); ++first) {
    end = std::max(end, first);
    for (; end < extents_.size() && can_clear(extents_[end]) &&
           (length < blocks || extents_[end].is_gap());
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

/// The emptiest windows of `blocks` whose entries fit elsewhere, about `budget` blocks in all.
BlockMap::Plan BlockMap::plan_windows(std::size_t blocks, std::size_t budget) const {
  constexpr unsigned kMaxMisfits = 16;
  // Of equals the later comes first, which packs the entries towards the start.
  const auto fuller = [](const Window& a, const Window& b) {
    return a.load != b.load ? a.load > b.load : a.first < b.first;
  };
  std::vector<Window> heap = windows(blocks);
  std::ranges::make_heap(heap, fuller);

  Plan plan;
  Room room(*this);
  std::vector<bool> taken(extents_.size());
  std::size_t chosen = 0;
  for (unsigned misfits = 0; !heap.empty() && misfits < kMaxMisfits; heap.pop_back()) {
    std::ranges::pop_heap(heap, fuller);
    const Window window = heap.back();
    if (chosen > 0 && (chosen + blocks > budget || window.load >= 1)) break;
    const auto marks = taken.begin() + static_cast<std::ptrdiff_t>(window.first);
    const auto part = std::span(extents_).subspan(window.first, window.end - window.first);
    if (std::find(marks, marks + std::ssize(part), true) != marks + std::ssize(part)) continue;
    Room rest = room;
    if (!rest.clear(part)) {
      ++misfits;
      continue;
    }
    room = std::move(rest);
    std::fill_n(marks, part.size(), true);
    plan.insert(plan.end(), part.begin(), part.end());
    chosen += part.back().end() - part.front().block;
  }
  return plan;
}

/// The sparsest spans whose entries fit in the other spans of their class.
BlockMap::Plan BlockMap::plan_merging(std::size_t budget) const {
  Plan spans;
  std::ranges::copy_if(extents_, std::back_inserter(spans), [this](const BlockExtent& extent) {
    return extent.is_span() && extent.entries < extent.shape().cells &&
           free_cells_[extent.pool()] >= extent.shape().cells;
  });
  std::ranges::stable_sort(spans, {}, [](const BlockExtent& span) {
    return static_cast<double>(span.entries) / span.shape().cells;
  });
  Plan plan;
  std::array<std::size_t, kMaxPools> cells = free_cells_;
  std::size_t chosen = 0;
  for (const BlockExtent& span : spans) {
    if (cells[span.pool()] < span.shape().cells) continue;
    cells[span.pool()] -= span.shape().cells;
    plan.push_back(span);
    chosen += span.blocks;
    if (chosen >= budget) break;
  }
  return plan;
}

/// Finds the stretch with the least to move whose gaps add up to `blocks`, and clears what follows
/// its first gap. Those spans move into that gap, by way of the reserve if need be, and so push it
/// on to join the next ones.
BlockMap::Plan BlockMap::plan_slide(std::size_t blocks) const {
  Window best;
  std::size_t least = SIZE_MAX;
  std::size_t first = 0;
  std::size_t free = 0;
  for (std::size_t last = 0; last < extents_.size(); ++last) {
    if (!can_clear(extents_[last])) {
      first = last + 1;
      free = 0;
      continue;
    }
    if (!extents_[last].is_gap()) continue;
    for (free += extents_[last].blocks; free >= blocks; ++first) {
      if (!extents_[first].is_gap()) continue;
      const std::size_t load = extents_[last].end() - extents_[first].block - free;
      if (load < least) best = {.first = first, .end = last};
      least = std::min(least, load);
      free -= extents_[first].blocks;
    }
  }
  Plan plan;
  std::size_t chosen = 0;
  for (std::size_t i = best.first + 1; i < best.end; ++i) {
    chosen += extents_[i].is_gap() ? 0 : extents_[i].blocks;
    if (!plan.empty() && chosen > blocks_per_round()) break;
    plan.push_back(extents_[i]);
  }
  return plan;
}

BlockMap::Plan BlockMap::plan_packing() const {
  Plan plan;
  std::ranges::copy_if(extents_, std::back_inserter(plan), [](const BlockExtent& extent) {
    return extent.is_span() && extent.entries == 0;
  });
  plan.resize(std::min(plan.size(), blocks_per_round()));
  if (!plan.empty()) return plan;

  // Each span may use only the room below it, so that packing comes to an end.
  Room room(*this);
  std::size_t chosen = 0;
  for (std::size_t i = extents_.size(); i-- > 0 && chosen < blocks_per_round();) {
    const BlockExtent& extent = extents_[i];
    if (!room.exclude(extent)) break;
    if (!extent.is_span() || !room.place(extent)) continue;
    plan.push_back(extent);
    chosen += extent.blocks;
  }
  return plan;
}

BlockMap::Plan BlockMap::plan_return() const {
  if (in_reserve_.empty()) return {};
  Room room(*this);
  Plan plan;
  for (const BlockExtent& extent : in_reserve_) {
    if (extent.is_span() && room.place(extent)) plan.push_back(extent);
  }
  return plan;
}

}  // namespace nessie::internal
