// What an owned shard does when it is full, and with keys that have expired. It erases keys through
// the log like any other write, so that the sinks forget them too.

#include <algorithm>

#include "format/rules.h"
#include "shard/owned_shard.h"

namespace nessie::internal {

Reclaimer::Owner OwnedShard::owner_for_reclaimer() {
  return {.serving = [this] { return ownership_.check_serving(read_clock()).has_value(); },
          .logging = [this] { return !log_.idle(); },
          .evict = [this](ItemId id) { return discard(id, index_.counts.evicted); },
          .on_answer =
              [this] {
                retry_at_ = {};
                participant_.wake();
              }};
}

OwnedShard::Progress OwnedShard::make_room(const Request& request, unsigned class_number) {
  const Result<void> asked = reclaimer_.request(class_number, request.arrived);
  return asked ? Progress::kWait : refuse(request, asked.error());
}

OwnedShard::Progress OwnedShard::make_slot(Request& request, std::uint64_t hash) {
  if (index_.info().evicts == 0 || (index_.keys() == 0 && log_.idle()))
    return refuse(request, index_full());
  // Its last victim may only be waiting for the sinks.
  if (request.victim == kNoItem || !index_.item(request.victim).busy) {
    request.victim = index_.eviction_candidate(hash);
    discard(request.victim, index_.counts.evicted);
    retry_at_ = {};
  }
  return Progress::kWait;
}

/// Erases the item and counts it, unless that cannot be done now.
bool OwnedShard::discard(ItemId id, std::uint64_t& count) {
  if (id == kNoItem) return false;
  const Item& item = index_.item(id);
  if (item.state == Item::State::kFree || item.busy || item.reserved ||
      participant_.is_locked(text_of(index_.key(item.place)), item.hash) || log_.congested() ||
      (item.state == Item::State::kUnrestored && is_coded(item.scheme)) ||
      !log_.admits(depth_of(item.scheme))) {
    return false;
  }
  ownership_.note_erased(item.hash);
  log_.replace(id, std::nullopt);
  ++count;
  return true;
}

// Keys that have expired are erased at a gentle pace, so they are left out by looking at each.
void OwnedShard::count_keys(CountCallback done) {
  if (index_.expiring() == 0) return done(index_.keys());
  awaiting_count_.push_back(std::move(done));
  if (!std::exchange(counting_, true)) scheduler_.spawn(serve_counts());
}

Task<> OwnedShard::serve_counts() {
  while (!awaiting_count_.empty()) {
    const std::vector<CountCallback> callbacks = std::exchange(awaiting_count_, {});
    const std::uint64_t keys = co_await count_unexpired();
    for (const CountCallback& done : callbacks) done(keys);
  }
  counting_ = false;
}

Task<std::uint64_t> OwnedShard::count_unexpired() {
  constexpr ItemId kSlice = 16384;
  constexpr ItemId kAhead = 8;
  WaitGroup timer(scheduler_, Time::max());
  std::uint64_t keys = 0;
  const Expiry now = expires_in({});
  for (ItemId id = 0; id < index_.id_limit(); ++id) {
    const Item& soon = index_.item(std::min(id + kAhead, index_.id_limit() - 1));
    if (soon.expiring) __builtin_prefetch(&index_.header(soon.place));
    const Item& item = index_.item(id);
    const bool expired = item.expiring && index_.header(item.place).expiry() <= now;
    keys +=
        item.state != Item::State::kFree && !item.reserved && !item.in_table && !expired ? 1 : 0;
    if ((id + 1) % kSlice == 0) co_await timer.sleep({});
  }
  co_return keys;
}

Task<> OwnedShard::expire_for_ever() {
  using std::chrono::milliseconds;
  constexpr ItemId kSlice = 4096;
  WaitGroup timer(scheduler_, Time::max());
  for (;;) {
    co_await timer.sleep(milliseconds(250));
    for (ItemId id = 0; id < index_.id_limit() && index_.expiring() > 0 &&
                        ownership_.check_serving(read_clock());) {
      const std::uint64_t before = index_.counts.expired;
      const Expiry now = expires_in({});
      for (const ItemId end = std::min(id + kSlice, index_.id_limit()); id < end; ++id) {
        const Item& item = index_.item(id);
        if (item.expiring && index_.header(item.place).expiry() <= now) {
          discard(id, index_.counts.expired);
        }
      }
      co_await timer.sleep(milliseconds(index_.counts.expired != before ? 1 : 20));
    }
  }
}

}  // namespace nessie::internal
