#include "shard/cell_allocator.h"

#include <algorithm>
#include <bit>

namespace nessie::internal {

CellAllocator::CellAllocator(std::uint32_t blocks)
    : blocks_(blocks),
      most_blocks_(blocks),
      all_blocks_(blocks),
      gaps_{{0, blocks}},
      free_lists_(kSizeClasses.count) {}

CellAllocator::CellAllocator(const rocketnet::Region& region, const Layout& layout,
                             std::uint64_t limit)
    : CellAllocator(layout.all_blocks()) {
  most_blocks_ = layout.blocks;
  blocks_ = static_cast<std::uint32_t>(std::min<std::uint64_t>(limit, most_blocks_));
  first_block_ = region.data() + layout.block_offset(0);
  pages_ = std::make_unique<BlockPages>(region, layout);
}

CellAllocator::CellAllocator(const Layout& layout) : CellAllocator(layout.all_blocks()) {
  blocks_ = most_blocks_ = layout.open_blocks();
  gaps_.clear();
}

void CellAllocator::raise_limit(std::uint64_t blocks) {
  const std::uint32_t reserve = kept_blocks_ > 0 ? all_blocks_ - blocks_ : 0;
  blocks_ = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(blocks, limit(), most_blocks_));
  kept_blocks_ = 0;
  keep_reserve(reserve);
}

void CellAllocator::keep_reserve(std::uint64_t blocks) {
  if (!pages_) return;
  const std::uint32_t whole = limit();
  blocks_ = std::min(whole, all_blocks_ - static_cast<std::uint32_t>(
                                              std::min<std::uint64_t>(blocks, all_blocks_ / 4)));
  kept_blocks_ = whole - blocks_;
}

// The count matters while spans lie in the reserve: whoever takes the shard over needs them to fit.
std::optional<CellAddress> CellAllocator::allocate(unsigned class_number, ItemId owner) {
  const bool within_limit = used_blocks_ + size_class(class_number).blocks <= blocks_;
  return allocate_within({0, within_limit ? blocks_ : 0}, class_number, owner);
}

std::optional<CellAddress> CellAllocator::allocate_for_move(unsigned class_number, ItemId owner,
                                                            bool may_use_reserve) {
  const std::optional<CellAddress> place = allocate_within({0, blocks_}, class_number, owner);
  if (place || !may_use_reserve) return place;
  return allocate_within({blocks_, all_blocks_}, class_number, owner);
}

bool CellAllocator::has_room(unsigned class_number) const {
  const std::uint32_t blocks = size_class(class_number).blocks;
  return free_lists_[class_number].free_cells > 0 ||
         (used_blocks_ + blocks <= blocks_ &&
          (find_gap(blocks, {0, std::min(blocks_, ceiling())}) ||
           (host_is_short() && find_committed_gap(blocks, {0, blocks_}))));
}

/// Takes any free cell, or else opens a span within `run`.
std::optional<CellAddress> CellAllocator::allocate_within(Run run, unsigned class_number,
                                                          ItemId owner) {
  std::vector<std::uint32_t>& listed = free_lists_[class_number].spans;
  for (; !listed.empty(); listed.pop_back()) {
    Span* const span = spans_[listed.front()].get();
    if (span != nullptr && span->class_number == class_number) {
      if (!span->closed && span->used < span->owners.size()) break;
      span->listed = false;
    }
    std::ranges::pop_heap(listed, std::greater());
  }
  if (listed.empty()) {
    const std::uint32_t blocks = size_class(class_number).blocks;
    std::optional<std::uint32_t> gap = find_gap(blocks, run);
    if (!gap) return std::nullopt;
    if (!open_span(*gap, class_number)) {  // The host is short, but a later gap may have its pages.
      gap = find_committed_gap(blocks, run);
      if (!gap || !open_span(*gap, class_number)) return std::nullopt;
    }
  }
  Span& span = *spans_[listed.front()];
  unsigned word = 0;
  while (span.free_bits[word] == 0) ++word;
  const unsigned cell = word * 64 + static_cast<unsigned>(std::countr_zero(span.free_bits[word]));
  occupy(span, cell, owner);
  return CellAddress::of(listed.front(), class_number, cell);
}

bool CellAllocator::claim(CellAddress place, ItemId owner) {
  const unsigned class_number = kSizeClasses.by_code[place.code];
  if (span(place.block) == nullptr && !open_span(place.block, class_number)) return false;
  Span& span = *spans_[place.block];
  if (span.class_number != class_number || span.owners[place.cell()] != kNoItem) return false;
  occupy(span, place.cell(), owner);
  return true;
}

void CellAllocator::occupy(Span& span, std::size_t cell, ItemId owner) {
  ROCKET_DCHECK(span.owners[cell] == kNoItem);
  span.free_bits[cell / 64] &= ~(std::uint64_t{1} << cell % 64);
  span.owners[cell] = owner;
  ++span.used;
  ++changes_;
  --free_lists_[span.class_number].free_cells;
}

void CellAllocator::release(CellAddress place) {
  Span& span = *spans_[place.block];
  const std::size_t cell = place.cell();
  ROCKET_CHECK((span.free_bits[cell / 64] >> cell % 64 & 1) == 0);
  span.free_bits[cell / 64] |= std::uint64_t{1} << cell % 64;
  span.owners[cell] = kNoItem;
  ++changes_;
  if (!span.closed) ++free_lists_[span.class_number].free_cells;
  if (--span.used == 0) {
    remove_span(place.block);
  } else {
    list(place.block);
  }
}

void CellAllocator::list(std::uint32_t block) {
  Span& span = *spans_[block];
  if (!span.closed && !std::exchange(span.listed, true)) {
    std::vector<std::uint32_t>& listed = free_lists_[span.class_number].spans;
    listed.push_back(block);
    std::ranges::push_heap(listed, std::greater());
  }
}

void CellAllocator::set_closed(std::uint32_t block, bool closed) {
  Span& span = *spans_[block];
  if (std::exchange(span.closed, closed) == closed) return;
  std::size_t& free_cells = free_lists_[span.class_number].free_cells;
  const std::size_t room = span.owners.size() - span.used;
  free_cells = closed ? free_cells - room : free_cells + room;
  list(block);
}

void CellAllocator::exclude(std::span<const BlockExtent> plan) {
  excluded_.clear();
  for (const BlockExtent& extent : plan) excluded_.emplace(extent.end(), extent.block);
}

std::optional<std::uint32_t> CellAllocator::find_gap(std::uint32_t blocks, Run run) const {
  auto gap = gaps_.upper_bound(run.first);
  for (gap = gap == gaps_.begin() ? gap : std::prev(gap); gap != gaps_.end(); ++gap) {
    const auto [start, end] = *gap;
    std::uint32_t first = std::max(start, run.first);
    if (first + blocks > run.end) break;
    if (first + blocks > end) continue;
    for (auto next = excluded_.upper_bound(first);
         next != excluded_.end() && next->second < first + blocks; ++next) {
      first = next->first;
    }
    if (first + blocks <= std::min(end, run.end)) return first;
  }
  return std::nullopt;
}

std::optional<std::uint32_t> CellAllocator::find_committed_gap(std::uint32_t blocks,
                                                               Run run) const {
  for (const auto& [first, end] : pages_->committed_runs()) {
    const auto gap = find_gap(blocks, {std::max(first, run.first), std::min(end, run.end)});
    if (gap) return gap;
  }
  return std::nullopt;
}

bool CellAllocator::open_span(std::uint32_t block, unsigned class_number) {
  const SizeClass& shape = size_class(class_number);
  const std::uint32_t end = block + shape.blocks;
  auto gap = gaps_.upper_bound(block);
  if (gap == gaps_.begin() || (--gap)->second < end) return false;
  if (pages_ && !pages_->commit(block, shape.blocks)) return false;
  if (const std::uint32_t gap_end = std::exchange(gap->second, block); end < gap_end) {
    gaps_.emplace(end, gap_end);
  }
  if (gap->first == block) gaps_.erase(gap);
  used_blocks_ += shape.blocks;

  if (heads_.size() < end) {
    heads_.resize(end, kNoHead);
    spans_.resize(end);
  }
  std::fill(heads_.begin() + block, heads_.begin() + end, block);
  // The bits beyond the last cell are never reached, since a full span is not searched.
  Span& span = *(spans_[block] = std::make_unique<Span>());
  span.class_number = class_number;
  span.free_bits.assign((shape.cells + 63U) / 64, UINT64_MAX);
  if (first_block_ != nullptr) {
    span.owners = {reinterpret_cast<ItemId*>(first_block_ + block * kBlockBytes), shape.cells};
  } else {
    span.storage.resize(shape.cells);
    span.owners = span.storage;
  }
  std::ranges::fill(span.owners, kNoItem);
  free_lists_[class_number].free_cells += shape.cells;
  list(block);
  return true;
}

void CellAllocator::remove_span(std::uint32_t block) {
  set_closed(block, true);
  const std::uint32_t end = block + spans_[block]->shape().blocks;
  used_blocks_ -= end - block;
  std::fill(heads_.begin() + block, heads_.begin() + end, kNoHead);
  spans_[block].reset();
  add_blocks(block, end);
}

void CellAllocator::add_blocks(std::uint32_t first, std::uint32_t end) {
  auto next = gaps_.upper_bound(first);
  if (next != gaps_.end() && next->first == end) {
    end = next->second;
    next = gaps_.erase(next);
  }
  if (next != gaps_.begin() && std::prev(next)->second == first) {
    std::prev(next)->second = end;
  } else {
    gaps_.emplace(first, end);
  }
}

void CellAllocator::remove_blocks(std::uint32_t first) {
  const auto gap = std::prev(gaps_.upper_bound(first));
  ROCKET_CHECK(first < gap->second);
  gap->second = first;
  if (gap->first == first) gaps_.erase(gap);
}

std::optional<std::uint32_t> CellAllocator::head_of(std::uint32_t block) const {
  if (block >= heads_.size() || heads_[block] == kNoHead) return std::nullopt;
  return heads_[block];
}

bool CellAllocator::is_free(std::uint32_t first, std::uint32_t blocks) const {
  const auto after = gaps_.upper_bound(first);
  return after != gaps_.begin() &&
         std::prev(after)->second >= std::min(first + blocks, all_blocks_);
}

std::vector<BlockExtent> CellAllocator::extents(const std::set<std::uint32_t>& pinned) const {
  std::vector<BlockExtent> used;
  for (std::uint32_t block = 0; block < high_water(); ++block) {
    const Span* const span = spans_[block].get();
    if (span == nullptr) continue;
    const bool fixed = span->closed || pinned.contains(block);
    used.push_back(
        {block, span->shape().blocks, fixed ? BlockExtent::Kind::kFixed : BlockExtent::Kind::kSpan,
         static_cast<std::uint8_t>(span->class_number), static_cast<std::uint16_t>(span->used)});
  }
  return used;
}

BlockMap CellAllocator::map(const std::set<std::uint32_t>& pinned) const {
  return {extents(pinned), {blocks_, all_blocks_, ceiling()}};
}

CellAllocator::Extent CellAllocator::extent_at(std::uint64_t offset) const {
  const Extent gap{{offset, kBlockBytes - offset % kBlockBytes}};
  if (offset / kBlockBytes >= heads_.size()) return gap;
  const auto head = head_of(static_cast<std::uint32_t>(offset / kBlockBytes));
  if (!head) return gap;
  const Span& span = *spans_[*head];
  const auto cell = static_cast<unsigned>((offset - *head * kBlockBytes) / span.shape().cell_bytes);
  if (cell >= span.owners.size()) return gap;
  return {coded_range(CellAddress::of(*head, span.class_number, cell)), span.owners[cell]};
}

}  // namespace nessie::internal
