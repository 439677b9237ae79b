#pragma once

#include <functional>
#include <set>
#include <vector>

#include "shard/eviction_policy.h"
#include "shard/hash_index.h"

namespace nessie::internal {

/// Makes room in an owned shard, by compaction and in a cache by eviction, and gives back the
/// memory that it no longer needs. It works in slices, between the shard's operations. Sinks hear
/// nothing of compaction: they know a key by its id and its place in a coded heap, and neither
/// changes. It never moves or evicts an item that is busy or reserved, and never evicts a table's.
class Reclaimer {
 public:
  /// What it needs of its shard.
  struct Owner {
    std::function<bool()> serving;      ///< Whether the index may be changed now.
    std::function<bool()> logging;      ///< Whether any change waits for the sinks.
    std::function<bool(ItemId)> evict;  ///< Erases the item, unless that cannot be done now.
    std::function<void()> on_answer;    ///< Those that wait for room should try again.
  };

  /// `index` must outlive it, and the tasks of `scheduler` must be cancelled before it ends.
  Reclaimer(Scheduler& scheduler, HashIndex& index, Owner owner, std::uint64_t key_seed,
            std::uint64_t random_seed);

  /// Asks for room for an entry of this class, which a writer has wanted `since` then. Success
  /// means that it should wait and try again. Errors: kNoMemory.
  [[nodiscard]] Result<void> request(unsigned class_number, Time since);

  /// Carries out a plan, and gives whether any span was emptied. Where the shard has a
  /// `BlockLender`, that calls it, and the reclaimer does nothing by itself.
  Task<bool> clear(const BlockMap::Plan& plan, bool may_use_reserve);
  /// The spans that `clear` has found to have a cell that cannot move now.
  [[nodiscard]] std::set<std::uint32_t>& pinned_spans() { return pinned_spans_; }

  void note_use(std::string_view key) {
    if (evicts_) policy_.note_use(key);
  }
  /// Takes the body of a `UsedNotice`.
  void note_uses(Bytes hashes) {
    if (evicts_) policy_.note_uses(hashes, scheduler_.now());
  }

 private:
  enum class Evacuation : std::uint8_t { kDone, kBusy, kFailed };
  struct Want {
    unsigned class_number = 0;
    Time since;
  };

  Task<> serve();
  Task<bool> make_room(Want want);
  Task<bool> run_round(const BlockMap& map, std::size_t blocks);
  Task<bool> evict(const BlockMap& map, std::size_t blocks);
  [[nodiscard]] Evacuation evacuate(std::uint32_t block, bool may_use_reserve);
  [[nodiscard]] Evacuation move_node(CellAddress from, bool may_use_reserve);
  Task<> give_back();
  Task<> await_grace_period();
  Task<> end_slice();

  [[nodiscard]] BlockMap map() const { return index_.cells().map(pinned_spans_); }
  [[nodiscard]] bool is_movable(ItemId id) const {
    return !index_.item(id).busy && !index_.item(id).reserved;
  }
  [[nodiscard]] bool can_evict_for(std::size_t blocks) const;
  [[nodiscard]] bool awaits_erasures() const;
  Time read_clock();

  Scheduler& scheduler_;
  HashIndex& index_;
  Owner owner_;
  const bool evicts_;
  EvictionPolicy policy_;
  WaitGroup timer_{scheduler_, Time::max()};
  Time slice_began_{};
  ItemId last_victim_ = kNoItem;
  std::uint64_t last_victim_hash_ = 0;

  std::vector<Want> wanted_;      ///< In order, and each class once.
  std::vector<Time> refused_at_;  ///< By class.
  std::set<std::uint32_t> pinned_spans_;
};

}  // namespace nessie::internal
