// Operations and pages on a table: finding their meganode, and following it when it moves.

#include "client/table_runner.h"

namespace nessie::internal {
namespace {

bool only_reads(const Operation& operation) {
  return operation.verb == Verb::kGet || operation.verb == Verb::kInspect;
}

}  // namespace

Task<> TableRunner::run(Operation& operation, Time deadline, const RunOptions& run_options) {
  if (auto error = check_operation(operation, context_.owners_write(), false)) {
    operation.result = fail(std::move(*error));
    co_return;
  }
  ++context_.statistics.operations;
  if (run_options.absence != nullptr) *run_options.absence = 0;
  const std::string_view name = *operation.table;
  const RunOptions at_home{.by_node = false, .stored_key = true};
  Operation stored = operation;
  stored.table.reset();
  Result<void> outcome;
  for (Refusals refusals; outcome;) {
    Result<TableRef> table = directory_.share(name);
    if (*table == nullptr) table = co_await open_for(operation, deadline);
    if (!table || *table == nullptr) {
      outcome = fail(table ? no_such_table() : table.error());
      break;
    }
    const std::size_t position = (*table)->record.find(operation.key);
    const Route route(std::move(*table), position);
    set_entry_key(key_, route.id(), operation.key);
    stored.key = key_;
    if (only_reads(operation)) {
      const Search what{route, &stored, &run_options};
      outcome = co_await search(what, deadline);
    } else {
      co_await runner_.run(stored, route.hash, deadline, at_home);
      if (!stored.result) outcome = fail(stored.result.error());
    }
    if (outcome) {
      operation.result = *stored.result;
      co_return;
    }
    outcome = co_await after_refusal(outcome.error(), name, route, refusals, deadline);
  }
  operation.result = fail(outcome.error());
}

/// Only a write that an absent key would allow makes the table.
Task<Result<TableRef>> TableRunner::open_for(const Operation& operation, Time deadline) {
  if (refusal_of(Write::of(operation), nullptr)) return look_up(*operation.table, deadline);
  return create(*operation.table, operation.scheme, deadline);
}

// A wiped home also answers kLost for a meganode that is merely gone, and a lost one may have been
// made again. So that answer stands only once it has come twice under the same record.
Task<Result<void>> TableRunner::after_refusal(Error refusal, std::string_view name,
                                              const Route& route, Refusals& refusals,
                                              Time deadline) {
  const Version version = route.table->entry.version;
  const bool may_pass = refusal.code() == Errc::kLost
                            ? std::exchange(refusals.lost_under, version) != version
                            : has_moved(refusal);
  if (!may_pass) co_return fail(std::move(refusal));
  WaitGroup group(context_.scheduler, deadline);
  if (refusals.count > 0 && group.overdue()) co_return fail(out_of_time());
  co_await OperationRunner::back_off(context_, group, refusals.count++);
  Result<void> followed = co_await follow_move(name, version, route.id(), deadline);
  co_return followed;
}

Task<Result<void>> TableRunner::read_page(const PageQuery& query, TablePage& page, Time deadline) {
  page.clear();
  if (!is_table_name(query.table)) co_return fail(bad_table_name());
  if (!page.long_value.empty()) std::string().swap(page.long_value);
  ++context_.statistics.operations;
  PageQuery part = query;
  for (Refusals refusals;;) {
    Result<TableRef> table = directory_.share(query.table);
    if (*table == nullptr) table = co_await look_up(query.table, deadline);
    page.table = table.value_or(nullptr);
    if (!table) co_return fail(table.error());
    if (page.table == nullptr || query.bounds.empty()) co_return Result<void>();

    page.position = page.table->first_of(query.bounds, query.reverse);
    part.bounds = page.table->clip(query.bounds, page.position);
    const Route route(std::move(*table), page.position);
    const Search what{.route = route, .query = &part, .page = &page};
    Result<void> outcome = co_await search(what, deadline);
    if (outcome) break;
    page.clear();
    outcome = co_await after_refusal(outcome.error(), query.table, route, refusals, deadline);
    if (!outcome) co_return outcome;
  }
  if (!page.more) {
    page.more =
        query.reverse ? part.bounds.from != query.bounds.from : part.bounds.to != query.bounds.to;
    if (page.more) page.boundary = query.reverse ? part.bounds.from : part.bounds.to.value_or("");
  }
  if (!page.value_left_out) co_return Result<void>();
  Result<void> fetched = co_await fetch_long_value(query.table, page, deadline);
  co_return fetched;
}

Task<Result<void>> TableRunner::fetch_long_value(std::string_view name, TablePage& page,
                                                 Time deadline) {
  TableEntry& entry = page.entries.front();
  Operation get = Operation::get(entry.key, page.long_value).in_table(name);
  const RunOptions options{.by_node = false};
  co_await run(get, deadline, options);
  page.value_left_out = false;
  if (get.result) {
    entry = {entry.key, page.long_value, get.result->expiry, get.result->version};
    co_return Result<void>();
  }
  page.entries.clear();
  if (get.result.error().code() != Errc::kNotFound) co_return fail(get.result.error());
  co_return Result<void>();
}

bool TableRunner::read_mapped(Operation& operation) {
  const KnownTable* const table = directory_.find(*operation.table);
  if (table == nullptr || !only_reads(operation) || context_.options.mode == Mode::kServer) {
    return false;
  }
  const std::size_t position = table->record.find(operation.key);
  MeganodeGuard& guard = table->guards[position];
  NodeConnection* const home = cluster_.link(context_.home_of(table->routing_hashes[position]));
  if (home == nullptr || !home->mapped || guard.version == 0 ||
      check_operation(operation, context_.owners_write(), false)) {
    return false;
  }
  set_entry_key(key_, guard.id, operation.key);
  const Sink sink{operation.buffer, operation.text};
  const TreeStep step =
      reader_.find_mapped(*home, key_, operation.verb == Verb::kGet ? &sink : nullptr, &guard);
  if (step != TreeStep::kDone || !has_lease(*home)) return false;
  ++context_.statistics.operations;
  answer(operation, sink);
  return true;
}

}  // namespace nessie::internal
