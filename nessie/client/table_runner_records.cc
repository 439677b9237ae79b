// How an engine learns where a table's keys lie, and makes a table.

#include "client/home_call.h"
#include "client/table_runner.h"
#include "client/transaction_steps.h"
#include "format/meganode_id.h"

namespace nessie::internal {
namespace {

/// Whether the store can lose a part of a table and keep the rest.
bool may_need_repair(const Context& context) {
  if (!context.owners_write()) return context.data_nodes > 1;
  return context.nodes() > 1 || !context.has_fixed_map();
}

Task<Result<void>> ask_for_repair(Cluster& cluster, RepairTablesRequest request, HomeCall call) {
  const Result<NoFields> repaired = co_await ask_home(cluster, request, call);
  co_return repaired.map([](NoFields) {});
}

}  // namespace

MeganodeId append_table_creation(std::string& steps, Context& context, std::string_view name,
                                 std::optional<Scheme> scheme) {
  const std::string key = table_record_key(name);
  const unsigned shard = context.home_of(context.hash_of(key));
  MeganodeId id = 0;
  Version version = kNoVersion;
  while (id == 0 || context.home_of(context.hash_of(text_of(encode(id)))) != shard) {
    version = context.random.next();
    id = first_meganode_id(name, version);
  }
  StepHead head{.version = version,
                .expiry_ms = kNever.time_since_epoch().count(),
                .scheme = scheme ? code_of(*scheme) : kNoSchemeGiven,
                .action = StepHead::Action::kPut,
                .conditional = 1};
  TableRecord table;
  table.meganodes.push_back({id, {}});
  TransactionStep{head, key, table.encode()}.append_to(steps);
  head.version = context.random.next();
  head.conditional = 0;
  const MeganodeRecord meganode{name, {}, std::nullopt};
  TransactionStep{head, meganode_record_key(id), meganode.encode()}.append_to(steps);
  return id;
}

Task<Result<void>> repair_tables(Cluster& cluster, bool accept_loss) {
  // A loss is often accepted while a role is vacant, and that must not fail or take long.
  constexpr Duration kPatienceAfterLoss = std::chrono::seconds(2);
  Context& context = cluster.context();
  const Time deadline = std::min(
      context.deadline(), accept_loss ? context.scheduler.now() + kPatienceAfterLoss : Time::max());
  std::vector<Task<Result<void>>> requests;
  for (unsigned shard = 0; shard < context.nodes() && may_need_repair(context); ++shard) {
    requests.push_back(ask_for_repair(cluster, {.accept_loss = accept_loss ? 1U : 0U},
                                      {hash_for_shard(context, shard), deadline}));
  }
  Result<void> outcome;
  for (Task<Result<void>>& started : requests) {
    Task<Result<void>> request = std::move(started);
    const Result<void> repaired = co_await std::move(request);
    if (repaired || (accept_loss && repaired.error().code() == Errc::kPeerLost)) continue;
    if (outcome || outcome.error().code() == Errc::kLost) outcome = repaired;
  }
  co_return outcome;
}

Task<Result<TableRef>> TableRunner::look_up(std::string_view name, Time deadline) {
  TableDirectory::Entry& entry = directory_.entry(name);
  const Pin pinned(entry.users);
  WaitGroup group(context_.scheduler, deadline);
  while (!entry.table && entry.reading && !group.overdue()) co_await group.wait_for(&entry);
  if (entry.table) co_return entry.table;
  Result<TableRef> read = co_await refresh(name, deadline);
  co_return read;
}

// A read that was under way when the caller came may show the record as it was before then.
Task<Result<TableRef>> TableRunner::refresh(std::string_view name, Time deadline) {
  TableDirectory::Entry& entry = directory_.entry(name);
  const Pin pinned(entry.users);
  WaitGroup group(context_.scheduler, deadline);
  const std::uint64_t earlier_reads = entry.reads_begun;
  while (entry.reading && entry.last_read <= earlier_reads) {
    if (group.overdue()) co_return fail(out_of_time());
    co_await group.wait_for(&entry);
  }
  if (entry.last_read > earlier_reads) co_return entry.table;

  entry.reading = true;
  ++entry.reads_begun;
  Result<TableRef> read = co_await read_record(name, deadline);
  entry.reading = false;
  if (read) {
    entry.table = *read;
    entry.last_read = entry.reads_begun;
  }
  context_.scheduler.notify(&entry);
  co_return read;
}

Task<Result<TableRef>> TableRunner::read_record(std::string_view name, Time deadline) {
  Result<TableRef> read = co_await read_record_once(name, deadline);
  const bool missing = read ? *read == nullptr : read.error().code() == Errc::kLost;
  if (!missing || !may_need_repair(context_)) co_return read;
  const Result<void> repaired = co_await repair(name, 0, deadline);
  if (!repaired) co_return fail(repaired.error());
  read = co_await read_record_once(name, deadline);
  co_return read;
}

Task<Result<TableRef>> TableRunner::read_record_once(std::string_view name, Time deadline) {
  const std::string key = table_record_key(name);
  std::string value;
  Operation get = Operation::get(key, value);
  Route route;
  route.hash = context_.hash_of(key);
  const RunOptions options;
  const Search what{route, &get, &options};
  const Result<void> read = co_await search(what, deadline);
  if (!read && read.error().code() == Errc::kNotFound) co_return TableRef();
  if (!read && read.error().code() == Errc::kLost) {
    co_return fail(Errc::kLost,
                   "the table may be lost: its node failed with keys that their scheme did not "
                   "protect enough; run `nessie accept-loss` to let such tables read as absent");
  }
  if (!read) co_return fail(read.error());
  Result<TableRecord> record = TableRecord::decode(value);
  if (!record) co_return fail(record.error());
  co_return std::make_shared<const KnownTable>(std::move(*record), *get.result, context_.key_seed);
}

Task<Result<void>> TableRunner::repair(std::string_view name, MeganodeId id, Time deadline) {
  const HomeCall call{
      .hash = context_.hash_of(table_record_key(name)), .deadline = deadline, .body = name};
  return ask_for_repair(cluster_, {.meganode = id}, call);
}

// A transaction holds the table's record before it changes a meganode's. So if the first is still
// the same once the second has been seen to differ, something has been lost.
Task<Result<void>> TableRunner::follow_move(std::string_view name, Version stale, MeganodeId id,
                                            Time deadline) {
  const KnownTable* const cached = directory_.find(name);
  if (cached != nullptr && cached->entry.version != stale) co_return Result<void>();
  const Result<TableRef> fresh = co_await refresh(name, deadline);
  if (!fresh) co_return fail(fresh.error());
  if (*fresh == nullptr || (*fresh)->entry.version != stale) co_return Result<void>();
  Result<void> repaired = co_await repair(name, id, deadline);
  co_return repaired;
}

Task<Result<TableRef>> TableRunner::create(std::string_view name, std::optional<Scheme> scheme,
                                           Time deadline) {
  TableDirectory::Entry& entry = directory_.entry(name);
  const Pin pinned(entry.users);
  WaitGroup group(context_.scheduler, deadline);
  while (!entry.table && entry.creating) {
    if (group.overdue()) co_return fail(out_of_time());
    co_await group.wait_for(&entry.creating);
  }
  if (entry.table) co_return entry.table;

  entry.creating = true;
  Result<TableRef> table = co_await refresh(name, deadline);
  for (bool first = true; table && *table == nullptr; first = false) {
    Result<void> made = fail(out_of_time());
    if (first || !group.overdue()) made = co_await put_records(name, scheme);
    if (made) {
      table = co_await refresh(name, deadline);
    } else {
      table = fail(made.error());
    }
  }
  entry.creating = false;
  context_.scheduler.notify(&entry.creating);
  co_return table;
}

/// Succeeds if the table may exist now, whoever has made it.
Task<Result<void>> TableRunner::put_records(std::string_view name, std::optional<Scheme> scheme) {
  std::string steps;
  append_table_creation(steps, context_, name, scheme);
  const Result<void> made = co_await send_steps(cluster_, steps);
  if (made || made.error().code() == Errc::kExists || made.error().code() == Errc::kTimeout) {
    co_return Result<void>();
  }
  co_return made;
}

}  // namespace nessie::internal
