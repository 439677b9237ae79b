#pragma once

#include <string>
#include <vector>

#include "client/cluster.h"
#include "client/holds.h"
#include "direct/shard_memory.h"

namespace nessie::internal {

/// One segment of a direct node's own index, with the key of each slot. Holding it replaces every
/// word by a HELD one, which fails every swap that clients have aimed there.
class HeldSegment {
 public:
  struct Occupant {
    Slot word;     ///< As it was read, or held.
    Slot current;  ///< What the slot has now.
    bool held = false;
    bool known = false;  ///< The rest is of `word`'s entry.
    bool expired = false;
    std::uint64_t hash = 0;
    std::uint32_t key_at = 0;  ///< In `keys_`.
    std::uint32_t key_bytes = 0;
    KeyHold* key_hold = nullptr;  ///< Set if a transaction has the slot, which then stays its own.
  };

  /// `cluster` is one of the node's own.
  HeldSegment(Cluster& cluster, ShardMemory& memory) : cluster_(cluster), memory_(memory) {}

  /// Reads the segment without holding it. Errors: kPeerLost (some keys are on a node that is
  /// down).
  Task<Result<void>> read(std::uint32_t segment);
  /// Whether no slot has changed since `read`, and none is held.
  [[nodiscard]] bool unchanged() const;
  /// Holds the segment that was read. Afterwards each key is in one slot, which is LIVE or a
  /// transaction's. Errors: as `read`, and kTimeout. Call `release` after those too.
  Task<Result<void>> hold();
  /// Gives each held slot its occupant's `word`, and lets the transactions go on.
  Task<> release();

  /// The slot must be one of this segment's.
  [[nodiscard]] Slot word_at(std::uint64_t slot) const { return occupants_.at(slot - first_).word; }
  [[nodiscard]] std::vector<Occupant>& occupants() { return occupants_; }
  [[nodiscard]] std::string_view key_of(const Occupant& occupant) const {
    return std::string_view(keys_).substr(occupant.key_at, occupant.key_bytes);
  }

 private:
  Task<Result<void>> identify_all();
  void identify(Occupant& occupant, const EntryHeader& header, std::string_view key);
  [[nodiscard]] bool is_dead(Slot word) const;
  /// Takes the slot from a transaction's hold, or adds the swap that holds it. False if neither.
  bool begin_hold(std::size_t number);
  void finish_moves();

  Cluster& cluster_;
  ShardMemory& memory_;
  std::uint64_t first_ = 0;
  std::vector<Occupant> occupants_;
  std::string keys_;
  std::vector<SlotSwap> swaps_;
};

}  // namespace nessie::internal
