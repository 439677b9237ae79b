#include "client/cuckoo.h"

#include <algorithm>

#include "client/slot_reading.h"
#include "format/cuckoo_search.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kMaxVisitsBeforeEvicting = 48;
constexpr std::size_t kUsualVisits = 9;  ///< Two levels of three ways.

/// The slots that a search has visited, as one-sided reads found them.
struct RemoteSlots {
  const IndexGeometry& index;
  const Holds* holds;                   ///< Null unless the searcher is the index's own node.
  std::vector<SlotReading> readings{};  ///< By visit.

  /// The transaction's hold that is in the slot, if it can be moved now.
  [[nodiscard]] KeyHold* movable_hold(const SlotReading& reading) const {
    if (holds == nullptr || !reading.word.held()) return nullptr;
    KeyHold* const hold = holds->find(reading.slot, reading.word);
    return hold != nullptr && !hold->in_transit && !hold->frozen ? hold : nullptr;
  }
  [[nodiscard]] bool is_free(std::size_t visit) const {
    const SlotReading& reading = readings[visit];
    return reading.word.empty() || (reading.header && reading.header->expired());
  }
  [[nodiscard]] std::optional<KeySlots> slots_of_occupant(std::size_t visit) const {
    const SlotReading& reading = readings[visit];
    const KeyHold* const hold = movable_hold(reading);
    if (!reading.header && hold == nullptr) return std::nullopt;
    return index.slots_in(index.segment_of_slot(reading.slot),
                          hold != nullptr ? hold->hash : index.hash_of(reading.key()));
  }
};

/// Empties the slot of `goal` if it has a key, and then moves each key on the path one step along.
Task<> shift_towards(Cluster& cluster, WaitGroup& group, NodeConnection& home,
                     const CuckooSearch& search, const RemoteSlots& slots, std::size_t goal) {
  IndexProtocol protocol(cluster, group);
  const auto aim_at = [&](const SlotReading& reading) {
    protocol.set_key(home, reading.key(), cluster.context().hash_of(reading.key()));
  };
  Step step = Step::kDone;
  if (const SlotReading& victim = slots.readings[goal]; victim.header) {
    aim_at(victim);
    step = co_await protocol.remove(victim.header->stamp);
  }
  for (CuckooSearch::Visit hole = search.visits()[goal];
       step == Step::kDone && hole.parent != CuckooSearch::kNoParent;
       hole = search.visits()[hole.parent]) {
    const SlotReading& mover = slots.readings[hole.parent];
    if (mover.word.held()) {
      KeyHold* const hold = slots.movable_hold(mover);
      if (hold == nullptr) break;
      const bool moved = co_await move_hold(cluster, *hold, hole.slot);
      if (!moved) break;
      continue;
    }
    aim_at(mover);
    step = co_await protocol.migrate(mover.slot, hole.slot);
  }
}

}  // namespace

Task<bool> vacate_one_of(Cluster& cluster, WaitGroup& group, NodeConnection& home,
                         KeySlots wanted) {
  // Our view of the other nodes may be too old to follow the pointers that we will meet.
  co_await home.refresh_views(group, cluster.context());
  RemoteSlots slots{home.layout().index, cluster.context().holds_of(home.number())};
  const bool can_grow = slots.index.can_grow(home.index_shape);
  const bool evicts = home.info().evicts != 0 && !can_grow;
  slots.readings.reserve(kUsualVisits);
  CuckooSearch search;
  search.start(wanted, home.layout().index.ways,
               evicts ? kMaxVisitsBeforeEvicting : CuckooSearch::kMaxVisits);

  std::optional<std::size_t> goal;
  while (!goal && !search.exhausted()) {
    for (const CuckooSearch::Visit& visit :
         std::span(search.visits()).subspan(search.level_begin())) {
      slots.readings.push_back({.slot = visit.slot});
    }
    const std::span<SlotReading> level = std::span(slots.readings).subspan(search.level_begin());
    const bool answered = co_await read_words(group, home, level);
    if (!answered) co_return true;
    const bool has_empty = std::ranges::any_of(level, &Slot::empty, &SlotReading::word);
    if (!has_empty) co_await read_keys(cluster, group, home, level);
    goal = search.advance(slots);
  }
  if (!goal && evicts) goal = cluster.context().random.below(home.layout().index.ways);
  if (goal) {
    co_await shift_towards(cluster, group, home, search, slots, *goal);
    co_return true;
  }
  // Where the search saw every slot that it could reach, one that changed may have hidden more.
  const auto changed = [&](const SlotReading& one) {
    return (one.word.held() && slots.movable_hold(one) == nullptr) ||
           (!one.header && !one.head.empty());
  };
  co_return !can_grow && !search.truncated() && std::ranges::any_of(slots.readings, changed);
}

}  // namespace nessie::internal
