#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <unordered_map>

#include "client/cluster.h"
#include "format/rules.h"

namespace nessie::internal {

/// One compare-and-swap of a slot of the node's own index.
struct SlotSwap {
  std::uint64_t slot = 0;
  Slot expected;
  Slot desired;
  Slot found{};

  /// Only for a HELD `desired`, which nobody else writes, so that a repeat can tell too.
  [[nodiscard]] bool succeeded() const { return found == expected || found == desired; }
};

/// Makes the swaps through the node's link to itself. If that breaks it makes them again, which
/// changes no slot twice, until they are answered.
Task<> swap_own_slots(Cluster& cluster, std::span<SlotSwap> swaps);

/// A key of a direct shard that its home holds for a transaction, or is about to.
struct KeyHold {
  std::string_view key;
  std::uint64_t hash = 0;  ///< As the index hashes the key.
  bool present = false;    ///< It was there, and had not expired.
  std::uint64_t slot = 0;
  Slot word;                ///< The HELD word in that slot. EMPTY unless the key is held.
  Slot before;              ///< What that replaced: LIVE, or EMPTY if the key was absent.
  std::uint64_t stamp = 0;  ///< Of the entry that `before` points to.
  bool blind = false;       ///< The key is to be replaced whatever it holds, so it may be lost.
  /// Set if it may be lost: `Losses::total` at that moment.
  std::optional<std::uint64_t> losses_seen;
  Time give_up_at = Time::max();  ///< How long to wait for another hold on the key.
  bool in_transit = false;        ///< The swap that makes or ends the hold may be on its way.
  bool frozen = false;            ///< It may be moving, and must not end.

  Mutation mutation;  ///< What a put is to leave,
  Cell cell;          ///< and that entry.
};

/// Moves a hold to another slot of its key, as an insert moves a key. Gives false if that is taken.
/// The hold must be neither in transit nor frozen.
Task<bool> move_hold(Cluster& cluster, KeyHold& hold, std::uint64_t to);

/// What a direct node's own engines know of the slots that it holds. Tasks that wait for a hold to
/// end sleep on this object.
class Holds {
 public:
  /// The hold must stay in place until it is removed.
  void add(KeyHold& hold) { by_word_.emplace(hold.word.bits, &hold); }
  void remove(const KeyHold& hold) {
    const auto [first, end] = by_word_.equal_range(hold.word.bits);
    by_word_.erase(std::find_if(first, end, [&](const auto& one) { return one.second == &hold; }));
  }
  [[nodiscard]] KeyHold* find(std::uint64_t slot, Slot word) const {
    const auto [first, end] = by_word_.equal_range(word.bits);
    const auto found =
        std::find_if(first, end, [slot](const auto& one) { return one.second->slot == slot; });
    return found != end ? found->second : nullptr;
  }

  /// Asks for the index to grow until `segment` has been split, since an insert found no room.
  void want_split(std::uint32_t segment, IndexShape seen) { full_ = {segment, seen}; }
  struct FullSegment {
    std::uint32_t segment = 0;
    IndexShape seen;
  };
  /// Takes that request. Whoever waits for one sleeps on `split_topic`.
  [[nodiscard]] std::optional<FullSegment> take_full_segment() { return std::exchange(full_, {}); }
  [[nodiscard]] const void* split_topic() const { return &full_; }

 private:
  std::unordered_multimap<std::uint64_t, KeyHold*> by_word_;
  std::optional<FullSegment> full_;
};

}  // namespace nessie::internal
