#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "shard/mutation_log.h"
#include "shard/ownership.h"
#include "transaction/meganode_locks.h"
#include "transaction/participant.h"

namespace nessie::internal {

/// Transactions on an owned shard. A lock on a key's hash keeps other writers away, and a HELD slot
/// the readers of a key that is to change. Its records are keys of the shard, so every sink of the
/// log keeps them without knowing what they are. A part on tables first takes `MeganodeLocks`.
class OwnedParticipant final : public Participant {
 public:
  /// What the shard does when it is full. Each returns whether it is worth trying again later.
  struct Room {
    std::function<bool(unsigned class_number, Time since)> make_cell;
    std::function<bool(std::uint64_t hash)> make_slot;
    std::function<void(std::string_view key)> note_use;  ///< For eviction.
    /// May refuse a part that has steps on tables, before it locks anything. It may be empty.
    std::function<Result<void>(const Part&)> admit{};
  };

  /// The references must outlive it.
  OwnedParticipant(Scheduler& scheduler, Ownership& ownership, HashIndex& index, MutationLog& log,
                   Room room);

  /// Also fails until the inherited transactions hold their keys again.
  [[nodiscard]] Result<void> check_serving(Time now) const;
  [[nodiscard]] Result<void> check_serving() override { return check_serving(now()); }
  Task<Result<void>> hold(Part& part) override;
  Task<Result<void>> commit(Part& part) override;
  Task<> abort(Part& part) override;
  Task<Result<void>> record_promise(Part& part) override;
  Task<Result<void>> record_decision(Part& part) override;
  Task<> erase_decision(std::uint64_t id) override;

  /// The values of the index's inherited records, once they have been restored.
  Task<std::vector<std::string>> read_inherited_records();

  /// Whether a write of this stored key outside a transaction has to wait, for a lock on the key,
  /// on a range or on its whole meganode.
  [[nodiscard]] bool is_locked(std::string_view key, std::uint64_t hash) {
    return (!locks_.empty() && locks_.contains(hash)) || meganode_locks_.holds_back(key);
  }
  /// Whether a part that writes in the meganode holds keys there, or waits to.
  [[nodiscard]] bool has_writers(MeganodeId id) const { return meganode_locks_.has_writers(id); }
  /// Whether it has let go of any key since the last call. If so, retry the writes that wait.
  [[nodiscard]] bool has_released() {
    if (released_ && meganode_locks_.end_writers_turn()) wake();
    return std::exchange(released_, false);
  }
  /// Lets the transactions that wait try again.
  void wake() {
    if (waiting_ > 0) scheduler_.notify(this);
  }

 private:
  static constexpr std::size_t kKeysPerSlice = 2048;

  struct Key {
    std::uint64_t hash = 0;
    bool locked = false;
    ItemId id = kNoItem;  ///< Set while the item is busy for a write that has yet to be logged.
    std::optional<CellAddress> place{};
    unsigned depth = 0;  ///< Of the scheme of the entry at `place`.
    bool lost = false;   ///< That entry arrives without its value.
  };
  /// A part's steps in one meganode.
  struct MeganodeSteps {
    const TransactionStep* record = nullptr;  ///< Null unless that is written.
    std::span<TransactionStep> entries;       ///< With the ranges.
    MeganodeLocks::Claim claim;
  };
  enum class RangeProgress : std::uint8_t { kDone, kMore, kBusy };
  struct Keys;

  Time now();
  Task<> wait();
  /// The next three give false if they have to be tried again later.
  [[nodiscard]] Result<bool> try_hold(Part& part, std::size_t number, Time since);
  [[nodiscard]] Result<bool> try_reserve(Part& part, std::size_t number, ItemId id, Time since);
  [[nodiscard]] Result<bool> try_write_entry(Key& key, ItemId id, std::string_view name,
                                             const Mutation& mutation, Time since);
  Task<Result<void>> apply(Keys& keys);
  void release_items(Keys& keys);
  void unlock(Part& part);

  // owned_participant_tables.cc
  /// Locks the part's meganodes, checks its ranges and its records' coverage, and sets its schemes.
  Task<Result<void>> hold_tables(Part& part);
  void claim_meganodes(Part& part);
  [[nodiscard]] Result<void> choose_record_schemes(Part& part);
  [[nodiscard]] Result<bool> try_check_coverage(Part& part, MeganodeId id,
                                                const MeganodeSteps& meganode);
  Task<Result<void>> check_range(const Part& part, const TransactionStep& step);
  /// Adds entries of the step's range, from the stored key `from`, and leaves that at the next.
  [[nodiscard]] RangeProgress digest_slice(const TransactionStep& step, std::string& from,
                                           RangeDigest& digest);
  void apply_lost(const Key& key);

  // owned_participant_records.cc
  Task<Result<void>> put_record(Part& part, TransactionRecord::Kind kind);
  Task<> erase_record(TransactionRecord::Kind kind, std::uint64_t id);
  Task<> await_serving();

  Scheduler& scheduler_;
  Ownership& ownership_;
  HashIndex& index_;
  MutationLog& log_;
  const Room room_;
  std::unordered_map<std::uint64_t, const Part*> locks_;
  MeganodeLocks meganode_locks_;
  unsigned waiting_ = 0;
  bool released_ = false;
};

struct OwnedParticipant::Keys final : Part::Holding {
  static Keys& of(Part& part) { return static_cast<Keys&>(*part.holding); }

  std::vector<Key> by_step;
  std::map<MeganodeId, MeganodeSteps> meganodes;
  std::size_t writes = 0;
  bool moves_lost = false;
  bool recorded = false;
};

}  // namespace nessie::internal
