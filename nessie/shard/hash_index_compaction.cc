// How memory moves between size classes in an owned shard. Sinks hear nothing of it: they know a
// key by its id and its place in a coded heap, and neither changes.

#include <algorithm>

#include "shard/hash_index.h"

namespace nessie::internal {

std::uint32_t HashIndex::blocks_per_round() const { return std::min(cells_.blocks() / 32, 256U); }

void HashIndex::compact(unsigned class_number) {
  const std::uint32_t wanted = size_class(class_number).blocks;
  std::size_t reclaimable = cells_.free_blocks();
  for (unsigned number = 0; number < kSizeClasses.count; ++number) {
    reclaimable += cells_.free_cells(number) / size_class(number).cells * size_class(number).blocks;
  }
  if (reclaimable < wanted) return;
  const bool gained = empty_sparse_spans(std::max(2 * wanted, blocks_per_round()));
  if (!gained) clear_window(wanted);
}

/// Empties the spans whose entries fit in the other spans of their class, the sparsest first.
bool HashIndex::empty_sparse_spans(std::size_t budget) {
  const auto fits_elsewhere = [this](const CellAllocator::Span& span) {
    return !span.closed && cells_.free_cells(span.class_number) >= span.shape().cells;
  };
  std::vector<std::pair<double, std::uint32_t>> ranked;
  for (std::uint32_t block = 0; block < cells_.high_water(); ++block) {
    const CellAllocator::Span* const span = cells_.span(block);
    if (span != nullptr && fits_elsewhere(*span)) {
      ranked.emplace_back(static_cast<double>(span->used) / span->shape().cells, block);
    }
  }
  std::ranges::sort(ranked);
  std::size_t gained = 0;
  for (const auto& [fullness, block] : ranked) {
    const CellAllocator::Span& span = *cells_.span(block);
    if (fits_elsewhere(span) && evacuate(block)) gained += span.shape().blocks;
    if (gained >= budget) break;
  }
  return gained > 0;
}

/// Empties the cheapest run of `blocks` blocks, for when the free ones are not side by side.
void HashIndex::clear_window(std::uint32_t blocks) {
  // A span that is cut by the window moves whole, so its blocks weigh more the longer it is.
  const auto weight = [this](std::uint32_t block) -> std::uint64_t {
    const auto head = cells_.head_of(block);
    return head ? cells_.span(*head)->shape().blocks : 0;
  };
  std::uint64_t load = 0;
  std::uint64_t least = UINT64_MAX;
  std::uint32_t first = 0;
  for (std::uint32_t end = 1; end <= cells_.blocks(); ++end) {
    load += weight(end - 1);
    if (end < blocks) continue;
    if (load < least) first = end - blocks;
    least = std::min(least, load);
    load -= weight(end - blocks);
  }

  std::vector<std::uint32_t> heads;
  for (std::uint32_t block = first; block < first + blocks; ++block) {
    const auto head = cells_.head_of(block);
    if (!head || (!heads.empty() && heads.back() == *head)) continue;
    heads.push_back(*head);
    cells_.set_closed(*head, true);
  }
  cells_.exclude_blocks(first, first + blocks);
  bool cleared = true;
  for (const std::uint32_t head : heads) {
    cleared = cleared && evacuate(head);
    if (!cleared) cells_.set_closed(head, false);
  }
  cells_.exclude_blocks(0, 0);
}

/// Moves a span's entries out. It leaves the span closed if all that remains in it is waiting to be
/// freed.
bool HashIndex::evacuate(std::uint32_t block) {
  const CellAllocator::Span& span = *cells_.span(block);
  cells_.set_closed(block, true);
  for (const ItemId id : span.owners) {
    if (id == kNoItem) continue;
    Item& item = items_[id];
    const auto place = item.busy ? std::nullopt : cells_.allocate(span.class_number, id);
    if (!place) {
      cells_.set_closed(block, false);
      return false;
    }
    const CellAddress old = std::exchange(item.place, *place);
    write_entry(*place, header(old), key(old),
                item.state == Item::State::kLive ? value(old) : Bytes());
    publish(id);
    retire(old, id);
    ++counts.compacted;
  }
  return true;
}

}  // namespace nessie::internal
