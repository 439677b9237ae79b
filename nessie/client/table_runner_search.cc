// Reading a key or a page from one shard: by the client, one-sidedly, or by the home.

#include <algorithm>

#include "client/home_call.h"
#include "client/table_runner.h"

namespace nessie::internal {
namespace {

/// After so many one-sided attempts in a row, the home is asked.
constexpr unsigned kMaxOneSidedAttempts = 12;
/// What the selector is told to expect of each entry of a page.
constexpr std::size_t kUsualEntryBytes = 128;

void take_tree_page(TablePage& page) {
  page.entries.resize(page.read.entries.size());
  std::ranges::transform(page.read.entries, page.entries.begin(), [](const TreePage::Entry& entry) {
    return TableEntry{user_key_of(entry.key), entry.value, entry.header->expiry(),
                      entry.header->version};
  });
  page.more = page.read.more;
  const std::string_view rest = page.read.rest;
  if (page.more)
    page.boundary = rest.substr(std::min(rest.size(), kEntryPrefixBytes), kMaxBoundBytes);
}

}  // namespace

bool take_listed_page(const PageQuery& query, const RangeRequest::Reply& reply, TablePage& page) {
  page.clear();
  if (reply.boundary_bytes > std::min(page.reply.size(), kMaxBoundBytes)) return false;
  Bytes list = bytes_of(page.reply).first(page.reply.size() - reply.boundary_bytes);
  page.boundary.assign(page.reply, list.size());
  Bounds bounds = query.bounds;
  if (reply.more != 0) {
    if (page.boundary <= bounds.from && !query.reverse) return false;
    if (!bounds.contains(page.boundary)) return false;
    query.reverse ? void(bounds.from = page.boundary) : void(bounds.to = page.boundary);
  }
  while (const std::optional<TableEntry> entry = take_entry(list)) {
    if (!page.entries.empty()) {
      const int order = entry->key.compare(page.entries.back().key);
      if (query.reverse ? order >= 0 : order <= 0) return false;
    }
    page.entries.push_back(*entry);
  }
  page.more = reply.more != 0;
  page.lost = reply.lost;
  page.value_left_out = reply.value_left_out != 0;
  return list.empty() && page.entries.size() <= query.max_entries &&
         (!page.value_left_out || page.entries.size() == 1) &&
         (page.entries.empty() ||
          (bounds.contains(page.entries.front().key) && bounds.contains(page.entries.back().key)));
}

Task<Result<void>> TableRunner::search(Search what, Time deadline) {
  group_.set_deadline(deadline);
  Choice choice;
  bool asks = false;
  for (unsigned attempt = 0;; ++attempt) {
    NodeConnection* home = cluster_.link(context_.home_of(what.route.hash));
    if (home == nullptr) {
      const Result<NodeConnection*> reached =
          co_await cluster_.reach(group_, context_.home_of(what.route.hash));
      home = reached.value_or(nullptr);
    }
    const Pin pin = home != nullptr ? home->pin() : Pin();
    if (attempt == 0 && home != nullptr) {
      choice = choose_side(*home, what);
      asks = choice.side == Side::kNode;
    }

    Result<Next> next = Next::kDone;
    // A request also waits for a node that is being replaced, and says why there is none.
    if (asks || home == nullptr || context_.lacks_memory) {
      const Result<void> answered = co_await ask(what, choice);
      if (!answered) next = fail(answered.error());
      if (!answered && answered.error().code() == Errc::kWouldBlock) next = Next::kAgain;
    } else {
      next = co_await read_one_sidedly(*home, what);
    }
    if (!next || *next == Next::kDone) {
      if (choice.timed() && home != nullptr) record_delay(*home, choice, what);
      co_return next.map([](Next) {});
    }
    asks = *next == Next::kAskHome || (!asks && (attempt + 1) % kMaxOneSidedAttempts == 0);
    // Some retries are always allowed: a process that was stopped should not fail for that alone.
    if (attempt > 1 && group_.overdue()) co_return fail(out_of_time());
    co_await OperationRunner::back_off(context_, group_, attempt);
  }
}

Choice TableRunner::choose_side(NodeConnection& home, const Search& what) {
  const Mode mode = context_.lacks_memory ? Mode::kServer : context_.options.mode;
  if (mode != Mode::kAuto) return {.side = mode == Mode::kServer ? Side::kNode : Side::kClient};
  if (what.query == nullptr) {
    return home.choose(Work::kTableGet, home.last_get_bytes, context_.scheduler);
  }
  return home.choose(Work::kTableScan, what.query->max_entries * kUsualEntryBytes,
                     context_.scheduler);
}

void TableRunner::record_delay(NodeConnection& home, const Choice& choice, const Search& what) {
  home.record(choice, context_.scheduler.now());
  const Operation* const get = what.route.table ? what.operation : nullptr;
  if (get != nullptr && get->verb == Verb::kGet && get->result) {
    home.last_get_bytes = get->result->bytes;
  }
}

/// Errors: kWouldBlock if the client is to read for itself.
Task<Result<void>> TableRunner::ask(const Search& what, Choice& choice) {
  if (what.operation == nullptr) {
    Result<void> listed = co_await ask_for_page(what, choice);
    co_return listed;
  }
  const RunOptions options{.by_node = false,
                           .value_limit = what.run_options->value_limit,
                           .replies = what.run_options->replies,
                           .stored_key = true,
                           .choice = &choice};
  co_await runner_.run(*what.operation, what.route.hash, group_.deadline(), options);
  choice.give_up_at = Time::max();
  co_return what.operation->result.map([](const Outcome&) {});
}

Task<Result<void>> TableRunner::ask_for_page(const Search& what, Choice& choice) {
  const PageQuery& query = *what.query;
  const RangeRequest request{.meganode = what.route.id(),
                             .bounds = BoundsHead::encode(query.bounds, body_),
                             .flags = (query.reverse ? RangeRequest::kReverse : 0) |
                                      (query.keys_only ? RangeRequest::kKeysOnly : 0) |
                                      (query.skips_lost ? RangeRequest::kSkipLost : 0),
                             .max_entries = static_cast<std::uint32_t>(std::min<std::size_t>(
                                 query.max_entries, RangeRequest::kMaxEntries)),
                             .max_bytes = static_cast<std::uint32_t>(
                                 std::min<std::size_t>(query.max_bytes, RangeRequest::kMaxBytes))};
  const HomeCall call{what.route.hash, group_.deadline(), body_, &what.page->reply, true, &choice};
  const Result<RangeRequest::Reply> reply = co_await ask_home(cluster_, request, call);
  if (!reply) co_return fail(reply.error());
  if (!take_listed_page(query, *reply, *what.page)) co_return fail(malformed_table_reply());
  co_return Result<void>();
}

Task<Result<TableRunner::Next>> TableRunner::read_one_sidedly(NodeConnection& home,
                                                              const Search& what) {
  const Route& route = what.route;
  if (route.table && route.table->guards[route.position].version == 0) {
    Result<Next> next = co_await read_guard(home, route);
    if (!next || *next != Next::kDone) co_return next;
  }
  // Other tasks use the table's own while this one waits.
  MeganodeGuard guard = route.table ? route.table->guards[route.position] : MeganodeGuard();
  Operation* const operation = what.operation;
  Sink sink;
  TreeStep step = TreeStep::kRetry;
  if (operation != nullptr) {
    sink = {operation->buffer, operation->text, what.run_options->value_limit,
            what.run_options->replies};
    const Sink* const wanted = operation->verb == Verb::kGet ? &sink : nullptr;
    MeganodeGuard* const confirmed = route.table ? &guard : nullptr;
    step = co_await reader_.find(home, operation->key, wanted, confirmed);
  } else {
    const PageQuery& query = *what.query;
    range_.assign(guard.id, query.bounds);
    const TreeRange range{range_.low,        range_.high,     query.reverse,
                          query.max_entries, query.max_bytes, !query.keys_only};
    step = co_await reader_.read_page(home, range, what.page->read, &guard);
  }
  if (step == TreeStep::kMoved) guard.version = 0;
  if (route.table) route.table->guards[route.position] = guard;
  if (step != TreeStep::kDone) co_return step == TreeStep::kHeld ? Next::kAskHome : Next::kAgain;

  if (!has_lease(home)) {
    Result<Next> next = co_await await_lease(home);
    co_return next;
  }
  if (operation == nullptr) {
    take_tree_page(*what.page);
    co_return Next::kDone;
  }
  // Only its home knows whether a table's record was lost. Entries go only along with their guard.
  const bool may_be_wiped =
      context_.owners_write() ? home.read_lease.wiped : context_.data_nodes > 1;
  if (!reader_.found() && !route.table && may_be_wiped) co_return Next::kAskHome;
  answer(*operation, sink);
  co_return operation->result.map([](const Outcome&) { return Next::kDone; });
}

Task<Result<TableRunner::Next>> TableRunner::read_guard(NodeConnection& home, const Route& route) {
  const auto key = meganode_prefix(TableKeyKind::kMeganode, route.id());
  const Sink sink{.text = &body_, .limit = kMiB};
  const TreeStep step = co_await reader_.find(home, text_of(key), &sink, nullptr);
  if (step != TreeStep::kDone) co_return step == TreeStep::kHeld ? Next::kAskHome : Next::kAgain;
  if (!has_lease(home)) {
    Result<Next> next = co_await await_lease(home);
    co_return next;
  }
  if (!reader_.found()) co_return fail(meganode_moved());
  if (!reader_.delivered()) co_return fail(malformed_table_reply());
  const Result<MeganodeRecord> record = MeganodeRecord::decode(body_);
  if (!record) co_return fail(record.error());
  if (!Bounds{record->low, record->high}.contains(route.table->clip({}, route.position))) {
    co_return fail(meganode_moved());
  }
  route.table->guards[route.position] = {route.id(), reader_.entry().version, reader_.mark()};
  co_return Next::kDone;
}

/// Call it after the reads that the lease is to cover.
bool TableRunner::has_lease(NodeConnection& home) {
  if (!context_.owners_write()) return true;
  home.read_lease.used = true;
  if (home.mapped) context_.scheduler.time_passed();
  return context_.scheduler.now() < home.read_lease.until;
}

Task<Result<TableRunner::Next>> TableRunner::await_lease(NodeConnection& home) {
  const Result<void> leased = co_await cluster_.await_read_lease(group_, home);
  if (!leased && group_.overdue()) co_return fail(leased.error());
  co_return Next::kAgain;
}

void TableRunner::answer(Operation& operation, const Sink& sink) const {
  if (!reader_.found() || reader_.entry().expired()) {
    operation.result = fail(Errc::kNotFound, "no such key");
  } else if (operation.verb == Verb::kGet && !reader_.delivered()) {
    operation.result = fail(undelivered(sink));
  } else {
    operation.result = reader_.entry().outcome();
  }
}

}  // namespace nessie::internal
