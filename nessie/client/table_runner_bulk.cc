// Work on whole tables and ranges, which the homes do.

#include <algorithm>
#include <deque>

#include "client/home_call.h"
#include "client/table_runner.h"
#include "client/transaction_steps.h"

namespace nessie::internal {
namespace {

/// A load keeps this many requests open, so that the home works while the log's sinks do.
constexpr std::size_t kMaxOpenLoads = 16;

/// Adds the names of one shard's tables, and returns whether any may be lost.
Task<Result<bool>> list_shard(Cluster& cluster, std::uint64_t hash,
                              std::vector<std::string>& names) {
  std::string from;
  std::string reply;
  for (bool lost = false;;) {
    const RangeRequest request{.bounds = {static_cast<std::uint16_t>(from.size()), 0},
                               .flags = RangeRequest::kTableNames | RangeRequest::kKeysOnly,
                               .max_entries = RangeRequest::kMaxEntries,
                               .max_bytes = RangeRequest::kMaxBytes};
    const HomeCall call{hash, cluster.context().deadline(), from, &reply};
    const Result<RangeRequest::Reply> answer = co_await ask_home(cluster, request, call);
    if (!answer) co_return fail(answer.error());
    if (answer->boundary_bytes > reply.size()) co_return fail(malformed_table_reply());
    Bytes list = bytes_of(reply).first(reply.size() - answer->boundary_bytes);
    const std::string_view boundary = std::string_view(reply).substr(list.size());
    while (const std::optional<TableEntry> entry = take_entry(list)) names.emplace_back(entry->key);
    lost = lost || answer->lost != 0;
    if (answer->more == 0) co_return lost;
    if (boundary <= from) co_return fail(malformed_table_reply());
    from = boundary;
  }
}

/// Takes off `list` what one request can carry of its keys below `high`, which the first is.
std::string_view take_load(std::string_view& list, std::optional<std::string_view> high) {
  std::size_t bytes = 0;
  Bytes rest = bytes_of(list);
  while (const std::optional<TableEntry> entry = take_entry(rest)) {
    if ((high && entry->key >= *high) || list.size() - rest.size() > LoadRequest::kMaxBytes) break;
    bytes = list.size() - rest.size();
  }
  ROCKET_CHECK(bytes > 0);
  return std::exchange(list, list.substr(bytes)).substr(0, bytes);
}

/// Whether the first `bytes` of the list are whole entries, and at least one.
bool starts_with_entries(std::string_view list, std::size_t bytes) {
  if (bytes == 0 || bytes >= list.size()) return bytes == list.size();
  Bytes rest = bytes_of(list).first(bytes);
  while (take_entry(rest)) continue;
  return rest.empty();
}

std::string steps_to_drop(std::string_view name, const KnownTable& table) {
  std::string steps;
  const StepHead erase{.action = StepHead::Action::kErase};
  StepHead erase_if_same = erase;
  erase_if_same.expected = expectation_of(table.entry);
  erase_if_same.conditional = 1;
  TransactionStep{erase_if_same, table_record_key(name), {}}.append_to(steps);
  for (std::size_t position = 0; position < table.record.meganodes.size(); ++position) {
    const Bounds all = table.clip({}, position);
    append_range_check(steps, table.id_of(position), all.from, all.to, {});
    TransactionStep{erase, meganode_record_key(table.id_of(position)), {}}.append_to(steps);
  }
  return steps;
}

}  // namespace

Task<Result<void>> TableRunner::list(std::vector<std::string>& names) {
  ++context_.statistics.operations;
  const Result<void> repaired = co_await repair_tables(cluster_, false);
  if (!repaired && repaired.error().code() != Errc::kLost) co_return repaired;
  names.clear();
  bool lost = false;
  std::uint64_t generation = context_.generation;
  for (unsigned shard = 0; shard < context_.nodes();) {
    const Result<bool> listed =
        co_await list_shard(cluster_, hash_for_shard(context_, shard), names);
    if (!listed) co_return fail(listed.error());
    lost = lost || *listed;
    ++shard;
    // After a resize the records have other homes.
    if (std::exchange(generation, context_.generation) != context_.generation) {
      names.clear();
      shard = 0;
    }
  }
  std::ranges::sort(names);
  if (!lost) co_return Result<void>();
  co_return fail(Errc::kLost,
                 "tables may be lost: a node failed with keys that their scheme did not protect "
                 "enough; run `nessie accept-loss` to list the others");
}

Task<Result<std::uint64_t>> TableRunner::erase_range(std::string_view name, Bounds bounds) {
  ++context_.statistics.operations;
  Time deadline = context_.deadline();
  std::uint64_t erased = 0;
  std::string from;
  std::string body;
  std::string reply;
  for (Refusals refusals; !bounds.empty();) {
    const Result<TableRef> table = co_await look_up(name, deadline);
    if (!table) co_return fail(table.error());
    if (*table == nullptr) break;
    const Route route(*table, (*table)->first_of(bounds, false));
    const Bounds part = (*table)->clip(bounds, route.position);
    const EraseRangeRequest request{route.id(), BoundsHead::encode(part, body)};
    const HomeCall call{route.hash, deadline, body, &reply, false};
    const Result<EraseRangeRequest::Reply> answer = co_await ask_home(cluster_, request, call);
    if (!answer) {
      const Result<void> again =
          co_await after_refusal(answer.error(), name, route, refusals, deadline);
      if (!again) co_return fail(again.error());
      continue;
    }
    erased += answer->erased;
    if (answer->more == 0 && !part.to) break;
    if (answer->more != 0 && (reply <= part.from || reply.size() > kMaxBoundBytes)) {
      co_return fail(malformed_table_reply());
    }
    from = answer->more != 0 ? reply : std::string(*part.to);
    bounds.from = from;
    refusals = {};
    deadline = context_.deadline();
  }
  co_return erased;
}

Task<Result<void>> TableRunner::drop(std::string_view name) {
  Result<TableRef> table = co_await refresh(name, context_.deadline());
  if (!table) co_return fail(table.error());
  if (*table == nullptr) co_return fail(no_such_table());
  WaitGroup group(context_.scheduler, Time::max());
  for (unsigned attempt = 0;; ++attempt) {
    // Without the right to drop it, the node is to refuse that before any key has been erased.
    const Bounds everything;
    Result<std::uint64_t> erased = 0;
    if (context_.rights.allows(rocketnet::Right::kAdmin, name))
      erased = co_await erase_range(name, everything);
    if (!erased) co_return fail(erased.error());
    // The first pass takes as long as the table is large, so the time counts from its end.
    if (attempt == 0) group.set_deadline(context_.deadline());
    table = co_await refresh(name, context_.deadline());
    if (!table) co_return fail(table.error());
    if (*table == nullptr) co_return Result<void>();

    const std::string steps = steps_to_drop(name, **table);
    const Result<void> dropped = co_await send_steps(cluster_, steps);
    if (dropped || (dropped.error().code() != Errc::kExists && !has_moved(dropped.error()))) {
      co_return dropped;
    }
    if (attempt > 0 && group.overdue()) {
      co_return fail(
          Errc::kWouldBlock,
          "other clients kept putting keys into the table; stop them, and drop it again");
    }
    co_await OperationRunner::back_off(context_, group, attempt);
  }
}

struct TableRunner::OpenLoad {
  std::string_view list;
  Route route;
  Task<Result<LoadRequest::Reply>> answer;
};

/// Takes the request's entries off `list`.
TableRunner::OpenLoad TableRunner::start_load(TableRef table, std::string_view& list,
                                              std::optional<Scheme> scheme) {
  Bytes rest = bytes_of(list);
  const std::size_t position = table->record.find(take_entry(rest).value_or(TableEntry()).key);
  const std::string_view part = take_load(list, table->record.high_of(position));
  Route route(std::move(table), position);
  const LoadRequest request{.meganode = route.id(),
                            .scheme = scheme ? code_of(*scheme) : kNoSchemeGiven};
  const HomeCall call{
      .hash = route.hash, .deadline = context_.deadline(), .body = part, .repeatable = false};
  return {part, std::move(route), ask_home(cluster_, request, call)};
}

// Open calls point into their tasks, so each is awaited even after an error.
Task<Result<void>> TableRunner::load(std::string_view name, std::string_view list,
                                     std::optional<Scheme> scheme) {
  ++context_.statistics.operations;
  Time deadline = context_.deadline();
  std::deque<OpenLoad> open;
  std::deque<std::string_view> unsent;
  if (!list.empty()) unsent.push_back(list);
  Result<void> outcome;
  for (Refusals refusals; !open.empty() || (outcome && !unsent.empty());) {
    if (outcome && !unsent.empty() && open.size() < kMaxOpenLoads) {
      const Result<TableRef> table = co_await create(name, scheme, context_.deadline());
      if (!table) outcome = fail(table.error());
      if (table) open.push_back(start_load(*table, unsent.front(), scheme));
      if (unsent.front().empty()) unsent.pop_front();
      continue;
    }
    OpenLoad oldest = std::move(open.front());
    open.pop_front();
    Task<Result<LoadRequest::Reply>> pending = std::move(oldest.answer);
    const Result<LoadRequest::Reply> answer = co_await std::move(pending);
    if (!outcome) continue;
    if (!answer) {
      outcome = co_await after_refusal(answer.error(), name, oldest.route, refusals, deadline);
    } else if (!starts_with_entries(oldest.list, answer->loaded_bytes)) {
      outcome = fail(malformed_table_reply());
    } else {
      oldest.list.remove_prefix(answer->loaded_bytes);
      refusals = {};
      deadline = context_.deadline();
    }
    if (!oldest.list.empty()) unsent.push_front(oldest.list);
  }
  co_return outcome;
}

}  // namespace nessie::internal
