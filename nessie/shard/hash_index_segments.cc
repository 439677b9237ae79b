// How an owned shard's index grows, shrinks and is listed. A key is in its new segment before the
// shape says so, and leaves the old one only afterwards. So a reader that misses it sees a change.

#include "base/sync.h"
#include "shard/hash_index.h"

namespace nessie::internal {

void HashIndex::set_shape(IndexShape shape) {
  shape_ = shape;
  rocketnet::internal::word_at(slot_region_.data() + Layout::shape_offset()).store(shape.bits());
}

void HashIndex::reserve(std::uint64_t keys) {
  // A segment that has yet to be split in this round has this share of the keys.
  while (geometry().should_split(shape_, keys >> (std::bit_width(segments()) - 1))) split();
}

bool HashIndex::split() {
  if (!geometry().can_grow(shape_)) return false;
  constexpr std::uint32_t kAhead = 16;
  const std::uint32_t count = geometry().segment_slots();
  const std::uint32_t segment = segments();
  const std::uint64_t from = geometry().first_slot(IndexGeometry::parent_of(segment));
  const std::uint64_t to = geometry().first_slot(segment);
  const IndexShape after = shape_.after_split();
  pages_.cover(to + count);
  for (std::uint32_t i = 0; i < count; ++i) {
    const ItemId soon = slot_owners_[from + std::min(i + kAhead, count - 1)];
    if (soon != kNoItem) __builtin_prefetch(&items_[soon]);
    const ItemId id = slot_owners_[from + i];
    const bool moves = id != kNoItem && geometry().segment_of(items_[id].hash, after) == segment;
    slot_owners_[to + i] = moves ? id : kNoItem;
    if (moves) set_slot(to + i, slot(from + i));
  }
  set_shape(after);
  for (std::uint32_t i = 0; i < count; ++i) {
    if (slot_owners_[to + i] != kNoItem) vacate(from + i);
  }
  return true;
}

bool HashIndex::merge() {
  if (shape_.splits == 0) return false;
  const std::uint32_t segment = segments() - 1;
  const std::uint32_t parent = IndexGeometry::parent_of(segment);
  const std::uint64_t first = geometry().first_slot(segment);
  const std::uint64_t end = geometry().slots(shape_);
  std::uint64_t copied = first;
  for (; copied < end; ++copied) {
    const ItemId id = slot_owners_[copied];
    if (id == kNoItem) continue;
    if (!assign_slot_in(parent, id)) break;
    set_slot(slot_in(parent, id), slot(copied));
  }
  const bool merged = copied == end;
  if (merged) set_shape(shape_.after_merge());
  for (std::uint64_t at = first; at < copied; ++at) {
    if (slot_owners_[at] != kNoItem) vacate(merged ? at : slot_in(parent, slot_owners_[at]));
  }
  return merged;
}

bool HashIndex::shrink() {
  constexpr unsigned kMaxMerges = 32;
  items_.trim();
  const auto is_sparse = [this] {
    return shape_.splits > 0 &&
           geometry().should_merge(shape_, items_.count() >> (std::bit_width(segments() - 1) - 1));
  };
  unsigned merges = 0;
  while (merges < kMaxMerges && is_sparse() && merge()) ++merges;
  if (merges > 0) {
    const std::uint64_t slots = geometry().slots(shape_);
    pages_.trim(slots);
    slot_owners_.release(slots, geometry().first_slot(geometry().max_segments()));
  }
  return merges == kMaxMerges;
}

ScanRequest::Reply HashIndex::list_keys(const ScanRequest& request, std::string& keys) const {
  ScanRequest::Reply reply = request.start(geometry());
  for (std::uint64_t budget = request.budget();
       budget > 0 && reply.position < ScanRange::kEnd && keys.size() < ScanRequest::kPageBytes;) {
    const ScanRange range = geometry().scan_range(shape_, reply.position, budget);
    const std::uint64_t end = geometry().first_slot(range.segment + 1);
    for (std::uint64_t at = geometry().first_slot(range.segment); at < end; ++at) {
      if (slot_owners_[at] == kNoItem || slot(at).empty()) continue;
      const Item& item = items_[slot_owners_[at]];
      if (item.reserved || item.in_table || !range.has(item.hash)) continue;
      // Readers see the published entry. A held slot has none, and may only keep a key's place.
      const bool held = slot(at).held();
      const CellAddress place = held ? item.place : slot(at).place();
      if ((held && item.state == Item::State::kFree) || header(place).expired()) continue;
      append_key(keys, text_of(key(place)));
    }
    reply.position = range.end;
    budget -= std::min(budget, range.slots);
  }
  return reply;
}

}  // namespace nessie::internal
