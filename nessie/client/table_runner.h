#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/operation_runner.h"
#include "client/table_directory.h"
#include "client/tree_reader.h"

namespace nessie::internal {

/// What one page is to hold. It borrows its texts.
struct PageQuery {
  std::string_view table;
  Bounds bounds{};  ///< Each within `kMaxBoundBytes`.
  bool reverse = false;
  bool keys_only = false;
  /// Counts keys whose values are lost, in place of failing. A lost range still fails.
  bool skips_lost = false;
  std::size_t max_entries = RangeRequest::kMaxEntries;  ///< At least 1.
  std::size_t max_bytes = RangeRequest::kMaxBytes;      ///< A first entry may be longer.
};

/// The first entries of a range. Keep it for the next page, which then allocates nothing.
///
/// It accounts for every key from the start of the scan up to `boundary`, or without `more` for the
/// whole range. Those keys lie in one meganode. It may be empty though there is more.
struct TablePage {
  void clear() {
    entries.clear();
    more = false;
    lost = 0;
    value_left_out = false;
  }

  std::vector<TableEntry> entries;  ///< In the order of the scan. None has expired.
  bool more = false;
  /// The `from` of the next query, or in reverse its `to`. A query must not borrow this string.
  std::string boundary;
  TableRef table;            ///< Null if there is no such table. Set even if the page fails.
  std::size_t position = 0;  ///< Of the meganode, in `table`.
  std::size_t lost = 0;
  bool value_left_out = false;  ///< As in the home's reply, until the value has been fetched.

  // The entries point into these.
  TreePage read;
  std::string reply;
  std::string long_value;
};

/// Fills `page` from a home's reply, whose body is `page.reply` and may be any bytes. Gives false
/// unless the entries are in order and within the query, and the scan gets further.
[[nodiscard]] bool take_listed_page(const PageQuery& query, const RangeRequest::Reply& reply,
                                    TablePage& page);

/// Does an engine's work on tables, one piece after another: finds the meganode, decides who
/// searches it, and follows keys that have moved. `OperationRunner::tables` gives one.
///
/// Names must pass `is_table_name`, and texts must last until the task ends. Each call has the
/// errors of an `Operation`.
class TableRunner {
 public:
  TableRunner(Cluster& cluster, OperationRunner& runner)
      : cluster_(cluster),
        context_(cluster.context()),
        directory_(cluster.tables()),
        runner_(runner),
        group_(context_.scheduler, {}) {}

  /// As `OperationRunner::run`, for an operation that names a table. Of the options it heeds the
  /// limits on a value. It leaves 0 in `absence`.
  Task<> run(Operation& operation, Time deadline, const RunOptions& run_options);
  /// Does the same for a warm read of a node whose memory is mapped, with no task. If it gives
  /// false, nothing has been done.
  [[nodiscard]] bool read_mapped(Operation& operation);

  /// The table's record, from the engine's cache if that has it. Absence is never cached.
  Task<Result<TableRef>> look_up(std::string_view name, Time deadline);
  /// The record as it was at some moment of this call.
  Task<Result<TableRef>> refresh(std::string_view name, Time deadline);
  /// As `look_up`, but it makes the table if there is none, with `scheme` or the store's default.
  Task<Result<TableRef>> create(std::string_view name, std::optional<Scheme> scheme, Time deadline);
  /// For when a home has answered `meganode_moved()` of meganode `id`, which came from the record
  /// with the version `stale`. It refreshes that, and has it repaired if it is still the same. Then
  /// try again. Errors: kLost too.
  Task<Result<void>> follow_move(std::string_view name, Version stale, MeganodeId id,
                                 Time deadline);

  Task<Result<void>> read_page(const PageQuery& query, TablePage& page, Time deadline);

  // table_runner_bulk.cc. Each request of these has the client's whole timeout.

  /// Fills `names` in order. After kLost it has those that are not lost.
  Task<Result<void>> list(std::vector<std::string>& names);
  Task<Result<std::uint64_t>> erase_range(std::string_view name, Bounds bounds);
  /// Errors: kNotFound and kWouldBlock too.
  Task<Result<void>> drop(std::string_view name);
  /// Puts a list that `put_entry` has made, whose keys rise. No entry of it may be longer than
  /// `LoadRequest::kMaxBytes`.
  Task<Result<void>> load(std::string_view name, std::string_view list,
                          std::optional<Scheme> scheme);

 private:
  /// A meganode, by a record that may be stale. Without a table, it only leads to a shard.
  struct Route {
    Route() = default;
    Route(TableRef known, std::size_t its_position)
        : table(std::move(known)), position(its_position), hash(table->routing_hashes[position]) {}
    [[nodiscard]] MeganodeId id() const { return table->id_of(position); }

    TableRef table;
    std::size_t position = 0;
    std::uint64_t hash = 0;
  };
  /// The refusals that one piece of work has met since it last got further.
  struct Refusals {
    unsigned count = 0;
    Version lost_under = 0;  ///< Of the table's record, when the last was kLost.
  };
  /// A read of one shard, which either side can make: of a stored key, or else of a page.
  struct Search {
    const Route& route;
    Operation* operation = nullptr;
    const RunOptions* run_options = nullptr;
    const PageQuery* query = nullptr;  ///< Its bounds lie within the meganode.
    TablePage* page = nullptr;
  };
  enum class Next : std::uint8_t { kDone, kAgain, kAskHome };

  Task<Result<TableRef>> open_for(const Operation& operation, Time deadline);
  /// Succeeds if the work is to be tried again, by the table's record as it is then.
  Task<Result<void>> after_refusal(Error refusal, std::string_view name, const Route& route,
                                   Refusals& refusals, Time deadline);
  Task<Result<void>> fetch_long_value(std::string_view name, TablePage& page, Time deadline);

  // table_runner_search.cc
  /// If it succeeds, an operation has its result.
  Task<Result<void>> search(Search what, Time deadline);
  [[nodiscard]] Choice choose_side(NodeConnection& home, const Search& what);
  void record_delay(NodeConnection& home, const Choice& choice, const Search& what);
  Task<Result<void>> ask(const Search& what, Choice& choice);
  Task<Result<void>> ask_for_page(const Search& what, Choice& choice);
  Task<Result<Next>> read_one_sidedly(NodeConnection& home, const Search& what);
  Task<Result<Next>> read_guard(NodeConnection& home, const Route& route);
  [[nodiscard]] bool has_lease(NodeConnection& home);
  Task<Result<Next>> await_lease(NodeConnection& home);
  void answer(Operation& operation, const Sink& sink) const;

  // table_runner_records.cc
  Task<Result<TableRef>> read_record(std::string_view name, Time deadline);
  Task<Result<TableRef>> read_record_once(std::string_view name, Time deadline);
  Task<Result<void>> repair(std::string_view name, MeganodeId id, Time deadline);
  Task<Result<void>> put_records(std::string_view name, std::optional<Scheme> scheme);

  struct OpenLoad;
  [[nodiscard]] OpenLoad start_load(TableRef table, std::string_view& list,
                                    std::optional<Scheme> scheme);

  Cluster& cluster_;
  Context& context_;
  TableDirectory& directory_;
  OperationRunner& runner_;
  WaitGroup group_;  ///< Of the search.
  TreeReader reader_{context_, group_};
  std::string key_;   ///< The stored key of the operation.
  std::string body_;  ///< Of a request for a page.
  StoredRange range_;
};

/// Appends the steps of a transaction that make a table, unless it exists. Returns the id of its
/// one meganode.
MeganodeId append_table_creation(std::string& steps, Context& context, std::string_view name,
                                 std::optional<Scheme> scheme);

/// Has every home mend the records of its tables, as after a loss. With `accept_loss` it passes
/// over a home that is unavailable. Errors: as `ask_home`; kLost only if there is no other.
Task<Result<void>> repair_tables(Cluster& cluster, bool accept_loss);

inline Error no_such_table() { return {Errc::kNotFound, "no such table"}; }

}  // namespace nessie::internal
