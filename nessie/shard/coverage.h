#pragma once

#include <optional>

#include "format/table_records.h"
#include "protocol/table.h"
#include "shard/hash_index.h"
#include "shard/ownership.h"

// A home's check that it may act on a table's keys, which is what makes stale routes harmless.

namespace nessie::internal {

/// A meganode's record as the home has it. It borrows from the shard, until that next waits.
///
/// A table's keys are lost along with their record or not at all, since they share its scheme. So
/// where there is a record, a key that is not in the index is absent, even on a wiped home.
struct Coverage {
  MeganodeRecord record;
  ItemId item = kNoItem;
  SchemeCode scheme = 0;  ///< The table's.

  [[nodiscard]] bool covers(const Bounds& bounds) const {
    return Bounds{record.low, record.high}.contains(bounds);
  }
};

/// Each gives nothing while the record is busy or being restored: the caller waits, and asks again.
/// Errors: `meganode_moved()`, also if there is no such record; kLost; those of decoding it.
[[nodiscard]] Result<std::optional<Coverage>> find_coverage(HashIndex& index, Ownership& ownership,
                                                            MeganodeId id);
/// For a stored key whose kind is kEntry.
[[nodiscard]] Result<std::optional<Coverage>> check_coverage(HashIndex& index, Ownership& ownership,
                                                             std::string_view entry_key);
[[nodiscard]] Result<std::optional<Coverage>> check_coverage(HashIndex& index, Ownership& ownership,
                                                             MeganodeId id, const Bounds& bounds);

/// The scheme of a write to that meganode, which names `wanted` or none.
/// Errors: `other_scheme_than_table()`, and those of `Ownership::choose_scheme`.
[[nodiscard]] Result<Scheme> scheme_in_table(const Ownership& ownership, const Coverage& coverage,
                                             std::optional<Scheme> wanted);

inline Error range_lost() {
  return {Errc::kLost,
          "this part of the table is lost: more nodes failed than its scheme survives; run `nessie "
          "accept-loss` to let it read as empty"};
}

}  // namespace nessie::internal
