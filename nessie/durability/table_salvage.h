#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "format/table_records.h"
#include "protocol/record.h"

namespace nessie::internal {

/// Keeps the intact entries of tables within reach where damage has taken their records. It needs
/// all the store's records. What a table's own record still names, a running store mends by itself.
class TableSalvage {
 public:
  using Add = std::function<Result<void>(const KeyRecord&)>;

  /// Give it each intact record, in the order of its shard.
  void note(const KeyRecord& record);
  /// Passes the records that are needed to `add`, and gives the names of the tables that they make.
  /// A meganode that nothing names becomes a table of its own. Errors: those of `add`.
  [[nodiscard]] Result<std::vector<std::string>> rebuild(const Add& add) const;

 private:
  struct Meganode {
    std::string record;  ///< Empty unless it has one.
    SchemeCode scheme = 0;
    bool has_entries = false;
    bool accounted_for = false;  ///< It has been erased, or a table's record names it.
  };

  std::set<std::string, std::less<>> tables_;  ///< Those that have a record.
  std::map<MeganodeId, Meganode> meganodes_;
};

}  // namespace nessie::internal
