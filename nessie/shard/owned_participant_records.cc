// How an owned shard keeps the records of its transactions.

#include "format/rules.h"
#include "shard/owned_participant.h"

namespace nessie::internal {

// A home that has stopped or been replaced must log nothing more. Its successor has the records.
Task<> OwnedParticipant::await_serving() {
  while (!ownership_.check_serving(now())) co_await wait();
}

Task<Result<void>> OwnedParticipant::record_promise(Part& part) {
  const Result<void> recorded = co_await put_record(part, TransactionRecord::Kind::kPrepared);
  Keys::of(part).recorded = recorded.has_value();
  co_return recorded;
}

Task<Result<void>> OwnedParticipant::record_decision(Part& part) {
  return put_record(part, TransactionRecord::Kind::kCommitted);
}

Task<> OwnedParticipant::erase_decision(std::uint64_t id) {
  return erase_record(TransactionRecord::Kind::kCommitted, id);
}

/// Fails only if nothing has been logged. A follower that is lost meanwhile is no failure, since
/// the record is then as safe as the keys that it is about.
Task<Result<void>> OwnedParticipant::put_record(Part& part, TransactionRecord::Kind kind) {
  // Other shards rely on the record too, and their keys most likely have the default scheme.
  const unsigned depth = std::max<unsigned>(
      part.depth,
      part.head.spans_shards() ? ownership_.choose_scheme({}).value_or(Scheme()).extra : 0);
  const std::string name = record_key(kind, part.head.id);
  const std::string value =
      encode_record(kind, part.head,
                    std::span(part.steps)
                        .first(kind == TransactionRecord::Kind::kPrepared ? part.steps.size() : 0));
  const Mutation mutation{{.version = part.head.id,
                           .bytes = value.size(),
                           .scheme = scheme_of(static_cast<SchemeCode>(depth))},
                          value};
  Key key{.hash = index_.hash_of(name)};
  for (const Time since = now();;) {
    Result<void> allowed = check_serving();
    if (allowed) allowed = log_.admits(depth);
    if (!allowed) co_return allowed;
    const Result<bool> written =
        log_.congested() ? false : try_write_entry(key, kNoItem, name, mutation, since);
    if (!written) co_return fail(written.error());
    if (*written) break;
    if (now() >= since + std::chrono::seconds(1)) co_return fail(key_held());
    co_await wait();
  }
  CommitWaiter waiter(scheduler_);
  log_.replace(key.id, key.place, waiter, false);
  co_await waiter.group.wait();
  co_return Result<void>();
}

Task<> OwnedParticipant::erase_record(TransactionRecord::Kind kind, std::uint64_t id) {
  co_await await_serving();
  const std::string name = record_key(kind, id);
  const ItemId item = index_.find(name, index_.hash_of(name));
  if (item == kNoItem) co_return;
  CommitWaiter waiter(scheduler_);
  log_.replace(item, std::nullopt, waiter, false);
  co_await waiter.group.wait();
}

Task<std::vector<std::string>> OwnedParticipant::read_inherited_records() {
  std::vector<std::string> values;
  for (const ItemId id : index_.inherited_records()) {
    while (index_.item(id).state == Item::State::kUnrestored || index_.item(id).busy) {
      ownership_.restore_first(id);
      co_await wait();
    }
    if (index_.item(id).state == Item::State::kLive) {
      values.emplace_back(text_of(index_.value(index_.item(id).place)));
      continue;
    }
    // More nodes were lost than its keys survive.
    co_await await_serving();
    log_.replace(id, std::nullopt);
  }
  co_return values;
}

}  // namespace nessie::internal
