#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/table_runner.h"
#include "client/transaction_state.h"

namespace nessie::internal {

/// Maps the named keys and the ranges of one request to stored keys. A table that does not exist is
/// empty for as long as its record stays absent, so one step on that stands for all its reads.
///
/// It borrows from the state, which must not change meanwhile.
class TransactionRoutes {
 public:
  /// Notes a key of a table. With `puts`, the request is to create the table if need be.
  void add(const TransactionKey& key, bool puts);
  void add(const RangeRead& range) { tables_.try_emplace(range.table); }
  /// Errors: those of an `Operation`.
  Task<Result<void>> look_up(TableRunner& runner, Time deadline);

  /// Starts a request. Then call the next two for each key and range, and last `finish`.
  void begin(Context& context);
  /// It lasts until the next call. Nothing if the key needs no step, for want of its table.
  [[nodiscard]] std::optional<std::string_view> stored_key(const TransactionKey& key);
  /// Returns false if the range had entries, and its table has gone.
  [[nodiscard]] bool append_checks(std::string& steps, const RangeRead& range);
  void finish(std::string& steps) const { steps.append(record_steps_); }

  /// Reads the records again after the request has been refused with `why`, and gives whether the
  /// refusal may be due to them alone. Errors: those of an `Operation`.
  Task<Result<bool>> follow(TableRunner& runner, Errc why, Time deadline);

 private:
  struct Route {
    TableRef table;
    bool puts = false;
    std::optional<Scheme> scheme;  ///< The first that a put names.
    MeganodeId created = 0;
    std::vector<MeganodeId> used;
  };

  Task<Result<void>> repair(TableRunner& runner, Time deadline);

  std::map<std::string_view, Route> tables_;
  std::string record_steps_;
  std::string key_;
};

}  // namespace nessie::internal
