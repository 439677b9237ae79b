#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/tree_reader.h"
#include "format/entry.h"
#include "format/table_records.h"
#include "protocol/table.h"

namespace nessie::internal {

/// A table's record as it was once read. The store may have a later one.
struct KnownTable {
  KnownTable(TableRecord read, const Outcome& outcome, std::uint64_t key_seed);

  [[nodiscard]] MeganodeId id_of(std::size_t position) const {
    return record.meganodes[position].id;
  }
  /// The position of the meganode in which a scan of `bounds`, which are not empty, begins.
  [[nodiscard]] std::size_t first_of(const Bounds& bounds, bool reverse) const;
  /// The part of `bounds` that lies in the meganode at `position`. It borrows from both.
  [[nodiscard]] Bounds clip(const Bounds& bounds, std::size_t position) const;

  TableRecord record;
  Outcome entry;  ///< Of the record. Its scheme is the table's.
  /// By position. `Context::home_of` makes a meganode's shard of it.
  std::vector<std::uint64_t> routing_hashes;
  /// By position: a version of the meganode's own record that covers all that `record` gives it.
  /// That is 0 until a one-sided read needs it.
  mutable std::vector<MeganodeGuard> guards;
};

/// Null for a table that does not exist.
using TableRef = std::shared_ptr<const KnownTable>;

/// One engine's cache of table records. `TableRunner` fills it. It belongs to the engine's thread.
class TableDirectory {
 public:
  struct Entry {
    TableRef table;
    /// Tasks share reads of the record, which are made one at a time and numbered from 1.
    std::uint64_t reads_begun = 0;
    std::uint64_t last_read = 0;  ///< The one that gave `table`.
    bool reading = false;
    bool creating = false;
    unsigned users = 0;  ///< An entry stays while it is pinned.
  };

  /// Null unless the table is known to have existed. The pointer lasts until the next wait.
  [[nodiscard]] const KnownTable* find(std::string_view name) {
    const TableRef* const found = find_ref(name);
    return found != nullptr ? found->get() : nullptr;
  }
  /// The same, for a caller who keeps it.
  [[nodiscard]] TableRef share(std::string_view name) {
    const TableRef* const found = find_ref(name);
    return found != nullptr ? *found : nullptr;
  }
  /// Adds it if need be, which may drop others.
  [[nodiscard]] Entry& entry(std::string_view name);

 private:
  using Entries = std::map<std::string, Entry, std::less<>>;

  [[nodiscard]] const TableRef* find_ref(std::string_view name) {
    if (latest_ == nullptr || latest_->first != name) {
      const auto found = entries_.find(name);
      if (found == entries_.end()) return nullptr;
      latest_ = &*found;
    }
    return &latest_->second.table;
  }

  Entries entries_;
  Entries::value_type* latest_ = nullptr;  ///< Most programs use one table many times in a row.
};

}  // namespace nessie::internal
