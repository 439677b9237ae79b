#include "shard/cell_allocator.h"

#include <algorithm>
#include <bit>

namespace nessie::internal {

CellAllocator::CellAllocator(std::uint32_t blocks)
    : blocks_(blocks), free_blocks_(blocks), gaps_{{0, blocks}}, free_lists_(kSizeClasses.count) {}

std::optional<CellAddress> CellAllocator::allocate(unsigned class_number, ItemId owner) {
  std::vector<std::uint32_t>& listed = free_lists_[class_number].spans;
  for (; !listed.empty(); listed.pop_back()) {
    Span* const span = spans_[listed.back()].get();
    if (span == nullptr || span->class_number != class_number) continue;
    if (!span->closed && span->used < span->owners.size()) break;
    span->listed = false;
  }
  if (listed.empty()) {
    const auto gap = find_gap(size_class(class_number).blocks);
    if (!gap || !open_span(*gap, class_number)) return std::nullopt;
  }
  Span& span = *spans_[listed.back()];
  unsigned word = 0;
  while (span.free_bits[word] == 0) ++word;
  const unsigned cell = word * 64 + static_cast<unsigned>(std::countr_zero(span.free_bits[word]));
  occupy(span, cell, owner);
  return CellAddress::of(listed.back(), class_number, cell);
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
  --free_lists_[span.class_number].free_cells;
}

void CellAllocator::release(CellAddress place) {
  Span& span = *spans_[place.block];
  const std::size_t cell = place.cell();
  ROCKET_CHECK((span.free_bits[cell / 64] >> cell % 64 & 1) == 0);
  span.free_bits[cell / 64] |= std::uint64_t{1} << cell % 64;
  span.owners[cell] = kNoItem;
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
    free_lists_[span.class_number].spans.push_back(block);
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

std::optional<std::uint32_t> CellAllocator::find_gap(std::uint32_t blocks) const {
  for (const auto& [start, end] : gaps_) {
    const bool excluded = start < excluded_.second && start + blocks > excluded_.first;
    const std::uint32_t first = excluded ? excluded_.second : start;
    if (first + blocks <= end) return first;
  }
  return std::nullopt;
}

bool CellAllocator::open_span(std::uint32_t block, unsigned class_number) {
  const SizeClass& shape = size_class(class_number);
  const std::uint32_t end = block + shape.blocks;
  auto gap = gaps_.upper_bound(block);
  if (gap == gaps_.begin() || (--gap)->second < end) return false;
  if (const std::uint32_t gap_end = std::exchange(gap->second, block); end < gap_end) {
    gaps_.emplace(end, gap_end);
  }
  if (gap->first == block) gaps_.erase(gap);
  free_blocks_ -= shape.blocks;

  if (heads_.size() < end) {
    heads_.resize(end, kNoHead);
    spans_.resize(end);
  }
  std::fill(heads_.begin() + block, heads_.begin() + end, block);
  // The bits beyond the last cell are never reached, since a full span is not searched.
  spans_[block] = std::make_unique<Span>(
      Span{.class_number = class_number,
           .free_bits = std::vector<std::uint64_t>((shape.cells + 63U) / 64, UINT64_MAX),
           .owners = std::vector<ItemId>(shape.cells, kNoItem)});
  free_lists_[class_number].free_cells += shape.cells;
  list(block);
  return true;
}

void CellAllocator::remove_span(std::uint32_t block) {
  set_closed(block, true);
  std::uint32_t end = block + spans_[block]->shape().blocks;
  free_blocks_ += end - block;
  std::fill(heads_.begin() + block, heads_.begin() + end, kNoHead);
  spans_[block].reset();

  auto next = gaps_.upper_bound(block);
  if (next != gaps_.end() && next->first == end) {
    end = next->second;
    next = gaps_.erase(next);
  }
  if (next != gaps_.begin() && std::prev(next)->second == block) {
    std::prev(next)->second = end;
  } else {
    gaps_.emplace(block, end);
  }
}

std::optional<std::uint32_t> CellAllocator::head_of(std::uint32_t block) const {
  if (block >= heads_.size() || heads_[block] == kNoHead) return std::nullopt;
  return heads_[block];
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
