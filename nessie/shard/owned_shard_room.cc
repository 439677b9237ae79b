// What a home does when it is full, and with keys that have expired. It erases them like any
// other, so that the followers forget them too.

#include <algorithm>

#include "format/rules.h"
#include "shard/owned_shard.h"

namespace nessie::internal {

OwnedShard::Turn OwnedShard::make_room(const Request& request, unsigned class_number, Time now) {
  const Duration grace(table_.facts().grace_ns);
  const std::uint32_t blocks = size_class(class_number).blocks;
  if (blocks > table_.cells().blocks()) return refuse(request, memory_full());
  // What one round sets free is not free before the grace period is over.
  if (now >= make_room_at_) {
    const std::uint64_t compacted = table_.counts.compacted;
    const bool evicts = table_.facts().evicts != 0;
    if (evicts) {
      evict(std::max(blocks, table_.blocks_per_round()));
    } else {
      table_.compact(class_number);
    }
    if (evicts || table_.counts.compacted != compacted) {
      make_room_at_ = now + grace + grace / 4 + std::chrono::milliseconds(1);
    }
  }
  const bool hopeful = table_.recycle_at() != Time::max() || !writer_.idle() || now < make_room_at_;
  const bool patient = now - request.arrived < std::chrono::milliseconds(250) + 3 * grace;
  return table_.facts().evicts != 0 || (hopeful && patient) ? Turn::kWait
                                                            : refuse(request, memory_full());
}

OwnedShard::Turn OwnedShard::make_slot(Request& request, std::uint64_t hash) {
  if (table_.facts().evicts == 0) return refuse(request, index_full());
  // Its last victim may only be waiting for the followers.
  if (request.victim == kNoItem || !table_.item(request.victim).busy) {
    request.victim = table_.rival(hash);
    discard(request.victim, table_.counts.evicted);
    retry_at_ = {};
  }
  return Turn::kWait;
}

void OwnedShard::evict(std::uint32_t blocks) {
  CellAllocator& cells = table_.cells();
  if (hand_ + blocks > cells.blocks()) hand_ = 0;
  for (const std::uint32_t end = hand_ + blocks; hand_ < end;) {
    const auto head = cells.head_of(hand_++);
    if (!head) continue;
    const CellAllocator::Span& span = *cells.span(*head);
    hand_ = *head + span.shape().blocks;
    bool emptied = true;
    for (const ItemId id : span.owners) {
      emptied = (id == kNoItem || discard(id, table_.counts.evicted)) && emptied;
    }
    cells.set_closed(*head, emptied);
  }
}

/// Erases the item and counts it, unless that cannot be done now.
bool OwnedShard::discard(ItemId id, std::uint64_t& count) {
  if (id == kNoItem) return false;
  const Item& item = table_.item(id);
  if (item.state == Item::State::kFree || item.busy || writer_.congested() ||
      (item.state == Item::State::kUnrestored && is_coded(item.scheme)) ||
      !replicator_.admits(depth_of(item.scheme))) {
    return false;
  }
  loss_tracker_.note_erased(item.hash);
  writer_.replace(id, std::nullopt, {}, {});
  ++count;
  return true;
}

Task<std::uint64_t> OwnedShard::count_unexpired() {
  constexpr ItemId kSlice = 16384;
  constexpr ItemId kAhead = 8;
  std::uint64_t keys = 0;
  const Expiry now = expires_in({});
  for (ItemId id = 0; id < table_.id_limit(); ++id) {
    const Item& soon = table_.item(std::min(id + kAhead, table_.id_limit() - 1));
    if (soon.expiring) __builtin_prefetch(&table_.header(soon.place));
    const Item& item = table_.item(id);
    const bool expired = item.expiring && table_.header(item.place).expiry() <= now;
    keys += item.state != Item::State::kFree && !expired ? 1 : 0;
    if ((id + 1) % kSlice == 0) co_await site_.pause({});
  }
  co_return keys;
}

Task<> OwnedShard::expire_for_ever() {
  using std::chrono::milliseconds;
  constexpr ItemId kSlice = 4096;
  for (;;) {
    co_await site_.pause(milliseconds(250));
    for (ItemId id = 0; id < table_.id_limit() && table_.expiring() > 0 && serving(Clock::now());) {
      const std::uint64_t before = table_.counts.expired;
      const Expiry now = expires_in({});
      for (const ItemId end = std::min(id + kSlice, table_.id_limit()); id < end; ++id) {
        const Item& item = table_.item(id);
        if (item.expiring && table_.header(item.place).expiry() <= now) {
          discard(id, table_.counts.expired);
        }
      }
      co_await site_.pause(milliseconds(table_.counts.expired != before ? 1 : 20));
    }
  }
}

}  // namespace nessie::internal
