#pragma once

#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "format/layout.h"

namespace nessie::internal {

/// A direct node's record of its lost keys, which keeps any of them from reading as absent. A key's
/// name goes with its value, so all that is left is its slot and filter bits, and a key that shares
/// those is taken for lost too.
///
/// It keeps the flag at `Layout::loss_flag_offset`, which sends clients to the home with every key
/// that they do not find.
class Losses {
 public:
  enum class KeyState : std::uint8_t { kNotLost, kUndecided, kValueLost, kHomeWiped };

  /// `slots` is the least that the index has. A slot beyond those is recorded as the one that it
  /// descends from, so splits and merges change nothing here.
  /// `flag` may be null. With `ignored`, losses are only counted, and the keys read as absent.
  Losses(std::byte* flag, std::uint64_t slots, bool ignored);

  /// Call it before the slot, which points into a dead node, is emptied.
  void note_lost_value(std::uint64_t slot, unsigned filter);
  /// This node has had an earlier incarnation. Only the first call counts.
  void note_wiped();
  /// Until the peers have been asked about earlier incarnations, no key is known to be absent.
  void set_undecided(bool undecided);
  /// Lets every key that is not in the index read as absent.
  void accept();

  /// For a key that is not in the index.
  [[nodiscard]] KeyState classify(const KeySlots& slots, unsigned ways,
                                  std::uint64_t key_hash) const;
  /// The key has been put or erased, so whatever it held no longer matters.
  void note_overwritten(const KeySlots& slots, unsigned ways, std::uint64_t key_hash);

  /// Every loss so far, accepted or not.
  [[nodiscard]] std::uint64_t total() const { return total_; }
  [[nodiscard]] std::uint64_t lost_keys() const { return lost_keys_; }
  [[nodiscard]] bool wiped() const { return wiped_; }
  /// Also once that has been accepted, or if it is ignored.
  [[nodiscard]] bool was_wiped() const { return was_wiped_; }
  [[nodiscard]] bool undecided() const { return undecided_; }

 private:
  [[nodiscard]] bool marked(std::uint64_t slot, unsigned filter) const;
  void publish();

  std::byte* flag_;
  const std::uint64_t slots_;
  const bool ignored_;
  /// For each slot: 0, or the filter of the key that was lost there plus 1. Empty until needed.
  std::vector<std::uint8_t> marks_;
  /// Slots, each with the hash of a key that the slot's mark no longer stands for.
  std::set<std::pair<std::uint64_t, std::uint64_t>> overwritten_;
  std::uint64_t total_ = 0;
  std::uint64_t lost_keys_ = 0;
  bool undecided_ = false;
  bool wiped_ = false;
  bool was_wiped_ = false;
};

}  // namespace nessie::internal
