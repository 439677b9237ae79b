// How an owned shard serves the requests on tables. Loads and range erasures are made of the same
// writes as single operations, so each of their keys meets every check that those do.

#include "format/reserved_key.h"
#include "shard/owned_shard.h"
#include "shard/tree_cursor.h"

namespace nessie::internal {
namespace {

constexpr unsigned kMaxTableRequests = 16384;
/// About what a task takes, beyond its request's body.
constexpr std::size_t kTableTaskBytes = 2 * kKiB;
/// One request erases at most so many keys, so that others get their turn.
constexpr std::size_t kMaxErasedKeys = 2048;
constexpr std::size_t kMaxErasedKeyBytes = 256 * kKiB;

Error malformed_table_request() {
  return {Errc::kInvalidArgument, "the request on a table is malformed"};
}

}  // namespace

OwnedShard::Progress OwnedShard::attempt_in_table(Request& request) {
  OperateRequest& message = request.message;
  const std::optional<TableKeyKind> kind = table_key_kind(request.key);
  const bool reads = message.verb == Verb::kGet || message.verb == Verb::kInspect;
  if (kind == TableKeyKind::kEntry) {
    if (user_key_of(request.key).size() > kMaxTableKeyBytes) {
      return refuse(request, table_key_too_long());
    }
    const Result<std::optional<Coverage>> coverage =
        check_coverage(index_, ownership_, request.key);
    if (!coverage) return refuse(request, coverage.error());
    if (!*coverage) return Progress::kWait;
    if (!reads && meganodes_.holds_back(meganode_of(request.key))) return Progress::kWait;
    request.covered = true;
    if (!reads && message.verb != Verb::kErase) {
      std::optional<Scheme> wanted;
      if (message.scheme != kNoSchemeGiven) wanted = scheme_of(message.scheme);
      const Result<Scheme> scheme = scheme_in_table(ownership_, **coverage, wanted);
      if (!scheme) return refuse(request, scheme.error());
      message.scheme = code_of(*scheme);
    }
  } else if (!reads || (kind != TableKeyKind::kTable && kind != TableKeyKind::kMeganode)) {
    return refuse(request, reserved_for_tables());  // Only transactions change the records.
  }
  const std::uint64_t hash = index_.hash_of(request.key);
  const ItemId id = index_.find(request.key, hash);
  return reads ? read(request, id, hash) : write(request, id, hash);
}

Result<std::string_view> OwnedShard::table_of(MeganodeId id) {
  const Result<std::optional<Coverage>> found = find_coverage(index_, ownership_, id);
  if (found && *found) return (*found)->record.table;
  // Until it serves, a record may be missing only because it has yet to come.
  const Result<void> serving = participant_.check_serving(read_clock());
  return fail(!serving ? serving.error() : found ? kept_waiting() : found.error());
}

bool OwnedShard::handle_table_request(Caller& caller, const RpcMessage& message) {
  if (const auto range = message.as<RangeRequest>()) {
    Responder responder(caller, message);
    if (attempt_range(responder, *range, text_of(message.body)) == Progress::kWait) {
      scheduler_.spawn(serve_in_task(caller, std::move(responder), *range, message.body));
    }
  } else if (const auto erasure = message.as<EraseRangeRequest>()) {
    scheduler_.spawn(serve_in_task(caller, Responder(caller, message), *erasure, message.body));
  } else if (const auto load = message.as<LoadRequest>()) {
    scheduler_.spawn(serve_in_task(caller, Responder(caller, message), *load, message.body));
  } else {
    return false;
  }
  ++index_.counts.requests;
  return true;
}

/// It copies `body` before it first waits.
template <class Message>
Task<> OwnedShard::serve_in_task(Caller& caller, Responder responder, Message message, Bytes body) {
  if (body.size() > LoadRequest::kMaxBytes) co_return responder.refuse(malformed_table_request());
  const std::size_t bytes = kTableTaskBytes + body.size();
  if (table_requests_ == kMaxTableRequests || !caller.admit_request(bytes)) {
    co_return responder.refuse(buffers_full());
  }
  const Pin pin = caller.pin();
  ++table_requests_;
  const std::string copy(text_of(body));
  co_await serve(responder, message, copy);
  --table_requests_;
  caller.requests().remove(bytes);
}

Task<bool> OwnedShard::wait_for_progress(Time arrived) {
  if (read_clock() - arrived >= longest_wait()) co_return false;
  co_await scheduler_.sleep(std::chrono::milliseconds(5), &table_requests_);
  co_return true;
}

Task<> OwnedShard::retry(Request& request) {
  do {
    const bool in_time = co_await wait_for_progress(request.arrived);
    if (!in_time) co_return void(refuse(request, kept_waiting()));
  } while (attempt(request, read_clock()) == Progress::kWait);
}

Result<bool> OwnedShard::check_range(std::optional<MeganodeId> id,
                                     const std::optional<Bounds>& bounds) {
  if (!bounds) return fail(malformed_table_request());
  if (const Result<void> serving = participant_.check_serving(read_clock()); !serving) {
    return fail(serving.error());
  }
  if (!id) return true;
  return check_coverage(index_, ownership_, *id, *bounds).map([](const auto& coverage) {
    return coverage.has_value();
  });
}

OwnedShard::Progress OwnedShard::attempt_range(const Responder& responder,
                                               const RangeRequest& message, std::string_view body) {
  const std::optional<Bounds> bounds = message.bounds.decode(body);
  std::optional<MeganodeId> id;
  if ((message.flags & RangeRequest::kTableNames) == 0) id = message.meganode;
  const Result<std::optional<RangeRequest::Reply>> reply =
      check_range(id, bounds).and_then([&](bool ready) {
        return ready && bounds ? lister_.list(message, *bounds) : std::nullopt;
      });
  if (!reply) {
    responder.refuse(reply.error());
  } else if (!*reply) {
    return Progress::kWait;
  } else if (!responder.has_room_for(lister_.body().size())) {
    responder.refuse(buffers_full());
  } else {
    responder.reply(**reply, lister_.body());
  }
  return Progress::kDone;
}

Task<> OwnedShard::serve(const Responder& responder, const RangeRequest& message,
                         std::string_view body) {
  const Time arrived = read_clock();
  do {
    const bool in_time = co_await wait_for_progress(arrived);
    if (!in_time) co_return responder.refuse(kept_waiting());
  } while (attempt_range(responder, message, body) == Progress::kWait);
}

Task<> OwnedShard::serve(const Responder& responder, const EraseRangeRequest& message,
                         std::string_view body) {
  const std::optional<Bounds> bounds = message.bounds.decode(body);
  for (const Time arrived = read_clock();;) {
    const Result<bool> ready = check_range(message.meganode, bounds);
    if (!ready) co_return responder.refuse(ready.error());
    if (*ready) break;
    const bool in_time = co_await wait_for_progress(arrived);
    if (!in_time) co_return responder.refuse(kept_waiting());
  }

  // A cursor does not outlast an erasure, so the keys are listed first.
  StoredRange range;
  range.assign(message.meganode, bounds.value_or(Bounds()));
  std::string keys;
  std::optional<std::string> rest;
  std::size_t count = 0;
  for (TreeCursor at(index_, range.low, range.high); at.valid() && !rest; at.next()) {
    if (++count > kMaxErasedKeys || keys.size() > kMaxErasedKeyBytes) {
      rest = user_key_of(at.key());
    } else {
      append_key(keys, at.key());
    }
  }

  CommitWaiter waiter(scheduler_);
  std::optional<Error> refusal;
  EraseRangeRequest::Reply reply;
  Bytes list = bytes_of(keys);
  Time now = read_clock();
  const Time arrived = now;
  for (bool first = true; !list.empty(); first = false) {
    const std::string_view key = take_key(list).value_or("");
    Request erasure{{},      {.verb = Verb::kErase}, key, {}, arrived, kNoItem, false, &waiter,
                    &refusal};
    refusal.reset();
    if (attempt(erasure, now) == Progress::kWait) {
      co_await retry(erasure);
      now = read_clock();
    }
    if (!refusal) ++reply.erased;
    if (!refusal || refusal->code() == Errc::kNotFound) continue;
    if (first) co_return responder.refuse(*refusal);
    rest = user_key_of(key);
    break;
  }
  co_await waiter.group.wait();
  if (!waiter.outcome) co_return responder.refuse(waiter.outcome.error());
  reply.more = rest ? 1 : 0;
  responder.reply(reply, rest ? bytes_of(*rest) : Bytes());
}

Task<> OwnedShard::serve(const Responder& responder, const LoadRequest& message,
                         std::string_view body) {
  CommitWaiter waiter(scheduler_);
  std::optional<Error> refusal;
  LoadRequest::Reply reply;
  std::string key;
  Bytes list = bytes_of(body);
  Time now = read_clock();
  const Time arrived = now;
  while (const std::optional<TableEntry> entry = take_entry(list)) {
    set_entry_key(key, message.meganode, entry->key);
    const OperateRequest put{.verb = Verb::kPut,
                             .scheme = message.scheme,
                             .expiry_ms = entry->expiry.time_since_epoch().count()};
    Request request{{},    put,     key,     bytes_of(entry->value), arrived, kNoItem,
                    false, &waiter, &refusal};
    if (attempt(request, now) == Progress::kWait) {
      co_await retry(request);
      now = read_clock();
    }
    if (refusal) break;
    reply.loaded_bytes = static_cast<std::uint32_t>(body.size() - list.size());
  }
  if (reply.loaded_bytes == 0)
    co_return responder.refuse(refusal.value_or(malformed_table_request()));
  co_await waiter.group.wait();
  waiter.outcome ? responder.reply(reply) : responder.refuse(waiter.outcome.error());
}

}  // namespace nessie::internal
