#pragma once

#include <string>

#include "format/table_records.h"
#include "protocol/meganode.h"
#include "shard/owned_participant.h"
#include "transaction/transaction_manager.h"

namespace nessie::internal {

/// A home's answer to a `ShardLoadRequest`.
struct ShardAnswer : ShardLoadRequest::Reply {
  std::string value;
};

/// What the balancing and the repair of tables have in common: their view of the own shard, and
/// their calls to any. It belongs to the shard's thread.
class MeganodeContext {
 public:
  /// The parts of the shard, which must outlive it.
  struct Parts {
    Scheduler& scheduler;
    Ownership& ownership;
    HashIndex& index;
    OwnedParticipant& participant;
    TransactionManager& transactions;
  };

  MeganodeContext(const Parts& its_parts, const StoreShape& store, std::uint64_t seed)
      : parts(its_parts), shards(store.shards), random(seed), store_id_(store.id) {}

  [[nodiscard]] unsigned own_shard() const { return parts.index.info().number; }
  [[nodiscard]] unsigned shard_of(std::string_view key) const {
    return shard_of_key(bytes_of(key), store_id_, shards);
  }
  [[nodiscard]] MeganodeId draw_id_on(unsigned shard);

  /// Reads the clock anew, since a task may have been resumed by the connections' scheduler.
  Time now();
  Task<> pause(Duration delay);
  [[nodiscard]] Result<void> check_serving() { return parts.participant.check_serving(now()); }

  [[nodiscard]] std::uint64_t capacity_bytes() const;
  /// About how much of a shard's capacity these entries take.
  [[nodiscard]] std::uint64_t weight(std::uint64_t keys, std::uint64_t entry_bytes) const;
  [[nodiscard]] ShardLoad load();

  /// Of an item of the own shard, which may be kNoItem. It asks for an unrestored one's value.
  [[nodiscard]] RecordStatus status_of(ItemId id);
  /// What the own shard has under `key`, which may be empty. It leaves the load out.
  [[nodiscard]] ShardAnswer look_up(std::string_view key);
  /// Asks a shard, which may be the own. Errors: kPeerLost.
  Task<Result<ShardAnswer>> ask(unsigned shard, std::string key = {});
  Task<Result<ShardAnswer>> ask_for_record(const std::string& key) {
    return ask(shard_of(key), key);
  }
  /// Sends a transaction once. `steps` must last until it ends.
  /// Errors: a `TransactRequest`'s; after kPeerLost too, it may have been committed.
  Task<Result<void>> transact(std::string_view steps);

  /// Adds a step that writes a record, with a new version, and returns what later steps expect of
  /// it. Without `expected` it is blind.
  Version put_record(std::string& steps, std::string_view key, std::string_view value,
                     SchemeCode scheme, std::optional<Version> expected);
  /// Adds a step that checks or erases a record.
  static void expect_record(std::string& steps, std::string_view key, Version expected,
                            StepHead::Action action = StepHead::Action::kCheck);

  const Parts parts;
  const unsigned shards;
  Random random;

 private:
  /// What the entries took when the blocks were last counted, which is too slow to do each time.
  struct Measurement {
    Time expires{};
    std::uint64_t entry_bytes = 0;
    std::uint64_t used_bytes = 0;
  };

  [[nodiscard]] std::uint64_t used_bytes();

  const std::uint64_t store_id_;
  Measurement measured_;
};

/// The record that the meganode at `position` should have. It borrows from the arguments.
inline MeganodeRecord record_at(std::string_view name, const TableRecord& table,
                                std::size_t position) {
  return {name, table.meganodes[position].low, table.high_of(position)};
}

/// Where the table has that meganode, if it does.
[[nodiscard]] std::optional<std::size_t> position_in(const TableRecord& table, MeganodeId id);

inline Error table_is_changing() {
  return {Errc::kPeerLost, "unavailable: the table's keys are being moved or repaired"};
}

}  // namespace nessie::internal
