#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <vector>

#include "format/index_geometry.h"

namespace nessie::internal {

/// What a `CuckooSearch` knows of the index. Both calls take the number of a visit.
template <class Reader>
concept SlotReader = requires(Reader& reader, std::size_t visit) {
  /// Whether a key could be put into the visit's slot.
  { reader.is_free(visit) } -> std::same_as<bool>;
  /// All the slots of the key that is in it, if that key is known.
  { reader.slots_of_occupant(visit) } -> std::same_as<std::optional<KeySlots>>;
};

/// A breadth-first search for the shortest chain of moves that frees one of a key's slots.
///
/// It goes one level at a time, so that a remote caller can read each level in one round trip.
/// It keeps its memory from one search to the next.
class CuckooSearch {
 public:
  /// Three ways fill to about 91% at best. A search of this many slots gets within 1% of that.
  static constexpr std::size_t kMaxVisits = 4096;
  static constexpr std::size_t kNoParent = SIZE_MAX;

  /// A slot that the search has reached. The key in its parent's slot could move here.
  struct Visit {
    std::uint64_t slot = 0;
    std::size_t parent = kNoParent;
  };

  /// Makes `wanted` the first level. The search stops growing at `max_visits`, at most
  /// `kMaxVisits`.
  void start(const KeySlots& wanted, unsigned ways, std::size_t max_visits = kMaxVisits);

  /// Returns the first free visit of the current level. If there is none, moves to the next level.
  template <SlotReader Reader>
  [[nodiscard]] std::optional<std::size_t> advance(Reader& reader) {
    const std::size_t end = visits_.size();
    for (std::size_t visit = level_; visit < end; ++visit) {
      if (reader.is_free(visit)) return visit;
    }
    for (std::size_t visit = level_; visit < end && !truncated(); ++visit) {
      if (const std::optional<KeySlots> slots = reader.slots_of_occupant(visit)) add(*slots, visit);
    }
    level_ = end;
    return std::nullopt;
  }

  /// The whole search, for a caller that can read any slot at once. It calls `move(from, to)` for
  /// each key of the chain, the last first, and returns the slot of `wanted` that this leaves free.
  template <SlotReader Reader, class Move>
  [[nodiscard]] std::optional<std::uint64_t> make_room(const KeySlots& wanted, unsigned ways,
                                                       Reader& reader, Move move) {
    std::optional<std::size_t> goal;
    for (start(wanted, ways); !goal && !exhausted();) goal = advance(reader);
    if (!goal) return std::nullopt;
    Visit hole = visits_[*goal];
    for (; hole.parent != kNoParent; hole = visits_[hole.parent]) {
      move(visits_[hole.parent].slot, hole.slot);
    }
    return hole.slot;
  }

  /// The current level is the visits from this one on.
  [[nodiscard]] std::size_t level_begin() const { return level_; }
  [[nodiscard]] const std::vector<Visit>& visits() const { return visits_; }
  /// Whether there is no level left to look at.
  [[nodiscard]] bool exhausted() const { return level_ == visits_.size(); }
  /// Whether the limit may have kept it from reaching some slots.
  [[nodiscard]] bool truncated() const { return visits_.size() >= max_visits_; }

 private:
  void add(const KeySlots& slots, std::size_t parent);
  [[nodiscard]] bool mark_visited(std::uint64_t slot);

  std::vector<Visit> visits_;
  /// An open-addressed set of the later visits' numbers, by slot. 0 is an empty bucket.
  std::vector<std::uint16_t> buckets_;
  std::size_t level_ = 0;
  std::size_t max_visits_ = 0;
  unsigned ways_ = 0;
};

}  // namespace nessie::internal
