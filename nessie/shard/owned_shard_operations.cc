// How an owned shard runs the operations that clients send to it.

#include "format/reserved_key.h"
#include "format/rules.h"
#include "shard/owned_shard.h"

namespace nessie::internal {
namespace {

Write write_of(const OperateRequest& message, Bytes value) {
  Write write{.verb = message.verb,
              .condition = message.condition,
              .version = message.version,
              .expiry = message.expiry(),
              .delta = message.delta,
              .value = text_of(value)};
  if (message.scheme != kNoSchemeGiven) write.scheme = scheme_of(message.scheme);
  return write;
}

}  // namespace

OwnedShard::Progress OwnedShard::attempt(Request& request, Time now) {
  const OperateRequest& message = request.message;
  if (const Result<void> serving = participant_.check_serving(now); !serving) {
    return refuse(request, serving.error());
  }
  if (message.verb > Verb::kMove || message.condition > Condition::kIfVersion) {
    return refuse(request, Error(Errc::kInvalidArgument, "the operation is of an unknown kind"));
  }
  if (is_reserved(request.key)) return refuse(request, reserved_key());
  if (is_table_key(request.key)) return attempt_in_table(request);
  const std::uint64_t hash = index_.hash_of(request.key);
  const ItemId id = index_.find(request.key, hash);
  if (message.verb == Verb::kGet || message.verb == Verb::kInspect) return read(request, id, hash);
  return write(request, id, hash);
}

OwnedShard::Progress OwnedShard::read(const Request& request, ItemId id, std::uint64_t hash) {
  const Slot word = id != kNoItem ? index_.published(id) : Slot();
  if (word.empty() && !request.covered && ownership_.may_have_lost(hash))
    return refuse(request, perhaps_lost());
  if (word.held() && index_.item(id).busy) return Progress::kWait;
  if (word.empty() || index_.header(word.held() ? index_.item(id).place : word.place()).expired()) {
    return refuse(request, Error(Errc::kNotFound, "no such key"));
  }
  if (word.held()) {
    if (index_.item(id).state == Item::State::kLost) return refuse(request, value_lost());
    ownership_.restore_first(id);
    return Progress::kWait;
  }
  const Bytes value = request.message.verb == Verb::kGet ? index_.value(word.place()) : Bytes();
  if (value.size() > request.message.value_limit || !request.responder.has_room_for(value.size())) {
    return refuse(request, Error(Errc::kWouldBlock, ""));
  }
  if (request.message.verb == Verb::kGet && !request.covered) reclaimer_.note_use(request.key);
  request.responder.reply(OperateReply::of(index_.header(word.place()).outcome()), value);
  return Progress::kDone;
}

OwnedShard::Progress OwnedShard::write(Request& request, ItemId id, std::uint64_t hash) {
  const Write write = write_of(request.message, request.value);
  const bool erases = write.verb == Verb::kErase;
  const Item* const item = id != kNoItem ? &index_.item(id) : nullptr;
  if ((item != nullptr && item->busy) || participant_.is_locked(request.key, hash)) {
    // It would wait in vain for a disk that has failed.
    const Result<void> admitted = log_.admits(0);
    return admitted ? Progress::kWait : refuse(request, admitted.error());
  }
  if (item == nullptr && !request.covered && ownership_.may_have_lost(hash)) {
    if (!write.is_blind()) return refuse(request, perhaps_lost());
    if (erases) ownership_.note_erased(hash);
  }
  const bool present = item != nullptr && !index_.header(item->place).expired();
  if (const auto error = refusal_of(write, present ? &index_.header(item->place) : nullptr)) {
    return refuse(request, *error);
  }

  // The old value is needed to derive the new one, and to take it out of a code.
  const bool derives = present && write.reads_value();
  const bool coded = item != nullptr && is_coded(item->scheme);
  if ((derives || coded) && item->state == Item::State::kUnrestored) {
    ownership_.restore_first(id);
    return Progress::kWait;
  }
  if (derives && item->state == Item::State::kLost) return refuse(request, value_lost());
  if (coded) prefetch(index_.value(item->place));

  const Result<Mutation> mutation = erases ? Mutation() : prepare(write, present ? item : nullptr);
  if (!mutation) return refuse(request, mutation.error());
  const unsigned new_depth = mutation->outcome.scheme.extra;
  if (const unsigned depth = std::max(item != nullptr ? depth_of(item->scheme) : 0, new_depth);
      log_.delays(depth)) {
    const Result<void> admitted = log_.admits(depth);
    if (!admitted) return refuse(request, admitted.error());
    if (log_.congested()) return Progress::kWait;
  }
  if (!erases) {
    return ownership_.admits(new_depth) ? store(request, id, hash, *mutation) : Progress::kWait;
  }
  ownership_.note_erased(hash);
  log_change(request, id, std::nullopt, {});
  return Progress::kDone;
}

/// `present` is the key's item, or null if it is absent or has expired.
Result<Mutation> OwnedShard::prepare(Write write, const Item* present) {
  const Result<Scheme> scheme = ownership_.choose_scheme(write.scheme);
  if (!scheme) return fail(scheme.error());
  if (write.scheme) write.scheme = *scheme;  // A resize may have narrowed the code.
  const EntryHeader* const header = present != nullptr ? &index_.header(present->place) : nullptr;
  const Bytes old_value = present != nullptr ? index_.value(present->place) : MutableBytes();
  Result<Mutation> mutation =
      mutation_of(write, header, text_of(old_value), random_.next(), *scheme, digits_);
  if (mutation && mutation->outcome.scheme.extra > 0 &&
      mutation->value.size() > kMaxProtectedBytes) {
    return fail(Errc::kTooLarge,
                "the value is over the limit of 128 MiB for a protected one; split it among keys");
  }
  return mutation;
}

OwnedShard::Progress OwnedShard::store(Request& request, ItemId id, std::uint64_t hash,
                                       const Mutation& mutation) {
  const HashIndex::Allocation room =
      index_.allocate(id, request.key, hash, mutation.class_needed(request.key));
  if (room.index_full) return make_slot(request, hash);
  if (!room.place) return make_room(request, room.wanted_class);
  index_.write_entry(*room.place, request.key, mutation);
  if (!request.covered) reclaimer_.note_use(request.key);
  log_change(request, room.id, room.place, mutation.outcome);
  return Progress::kDone;
}

void OwnedShard::log_change(Request& request, ItemId id, std::optional<CellAddress> place,
                            const Outcome& outcome) {
  if (request.waiter != nullptr) return log_.replace(id, place, *request.waiter, false);
  log_.replace(id, place, std::move(request.responder), outcome);
}

}  // namespace nessie::internal
