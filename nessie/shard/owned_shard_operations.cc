// The operations that clients send to a home.

#include "format/rules.h"
#include "shard/owned_shard.h"

namespace nessie::internal {
namespace {

Error value_lost() {
  return {Errc::kLost,
          "the value is lost: more nodes failed than its scheme survives; put or erase the key"};
}

Error perhaps_lost() {
  return {
      Errc::kLost,
      "the key may be lost: its node failed with keys that their scheme did not protect enough; "
      "put or erase it, or run `nessie accept-loss` to let all such keys read as absent"};
}

}  // namespace

OwnedShard::Turn OwnedShard::attempt(Request& request, Time now) {
  const Message& message = request.message;
  if (!serving(now)) return refuse(request, why_not_serving());
  if (message.verb > Verb::kMove || message.condition > Condition::kIfVersion) {
    return refuse(request, Error(Errc::kInvalidArgument, "the operation is of an unknown kind"));
  }
  const std::uint64_t hash = table_.hash_of(request.key);
  const ItemId id = table_.find(request.key, hash);
  if (message.verb == Verb::kGet || message.verb == Verb::kInspect) return read(request, id, hash);
  return write(request, id, hash, now);
}

OwnedShard::Turn OwnedShard::read(const Request& request, ItemId id, std::uint64_t hash) {
  const Slot word = id != kNoItem ? table_.published(id) : Slot();
  if (word.empty() && loss_tracker_.doubts(hash)) return refuse(request, perhaps_lost());
  if (word.empty() || table_.header(word.place()).expired()) {
    return refuse(request, Error(Errc::kNotFound, "no such key"));
  }
  if (word.state() == SlotState::kUnrestored) {
    const Item& item = table_.item(id);
    if (item.busy) return Turn::kWait;
    if (item.state == Item::State::kLost) return refuse(request, value_lost());
    repairer_.want(id);
    return Turn::kWait;
  }
  const Bytes value = request.message.verb == Verb::kGet ? table_.value(word.place()) : Bytes();
  if (value.size() > request.message.value_bytes || !request.responder.has_room_for(value.size())) {
    return refuse(request, Error(Errc::kWouldBlock, ""));
  }
  Message reply;
  put_outcome(reply, table_.header(word.place()).outcome());
  request.responder.answer(reply, value);
  return Turn::kDone;
}

OwnedShard::Turn OwnedShard::write(Request& request, ItemId id, std::uint64_t hash, Time now) {
  const Message& message = request.message;
  const Item* const item = id != kNoItem ? &table_.item(id) : nullptr;
  if (item != nullptr && item->busy) return Turn::kWait;
  if (item == nullptr && loss_tracker_.doubts(hash)) {
    // Only a write that leaves the same whatever the key held can go ahead.
    const bool blind = message.condition == Condition::kAlways &&
                       outcome_of(message).expiry != kKeepExpiry &&
                       (message.verb == Verb::kPut || message.verb == Verb::kErase);
    if (!blind) return refuse(request, perhaps_lost());
    if (message.verb == Verb::kErase) loss_tracker_.note_erased(hash);
  }
  const EntryHeader* present = item != nullptr ? &table_.header(item->place) : nullptr;
  if (present != nullptr && present->expired()) present = nullptr;
  if (const auto error = refusal_of(message.verb, message.condition, message.version, present)) {
    return refuse(request, *error);
  }

  // The old value is needed to derive the new one, and to take it out of a code.
  const bool derives =
      present != nullptr && message.verb != Verb::kPut && message.verb != Verb::kErase;
  if (item != nullptr && item->state == Item::State::kUnrestored &&
      (derives || is_coded(item->scheme))) {
    repairer_.want(id);
    return Turn::kWait;
  }
  if (derives && item->state == Item::State::kLost) return refuse(request, value_lost());

  if (item != nullptr && is_coded(item->scheme)) prefetch(table_.value(item->place));

  Draft next;
  if (message.verb != Verb::kErase) {
    const Result<void> drafted = draft(request, derives ? item : nullptr, next);
    if (!drafted) return refuse(request, drafted.error());
    next.outcome.expiry = expiry_after(next.outcome.expiry, present);
  }
  const unsigned depth =
      std::max<unsigned>(item != nullptr ? depth_of(item->scheme) : 0, next.outcome.scheme.extra);
  if (depth > 0) {
    const Result<void> admitted = replicator_.admits(depth);
    if (!admitted) return refuse(request, admitted.error());
    if (writer_.congested()) return Turn::kWait;
  }
  if (message.verb != Verb::kErase) {
    return loss_tracker_.admits(next.outcome.scheme.extra) ? store(request, id, hash, next, now)
                                                           : Turn::kWait;
  }
  loss_tracker_.note_erased(hash);
  Message reply;
  put_outcome(reply, {});
  writer_.replace(id, std::nullopt, std::move(request.responder), reply);
  return Turn::kDone;
}

Result<Scheme> OwnedShard::choose_scheme(const Message& message, const EntryHeader* source) const {
  const Catalogue& catalogue = site_.cluster_config().catalogue;
  if (message.scheme == kNoSchemeGiven) {
    return source != nullptr ? scheme_of(source->scheme) : catalogue.default_scheme;
  }
  const Scheme scheme = scheme_of(message.scheme);
  const Catalogue::Entry* const listed = catalogue.find(scheme);
  if (listed != nullptr && !listed->closing) return scheme;
  return fail(Errc::kUnsupported, "the store does not have the scheme " + to_string(scheme) +
                                      "; create it with `nessie scheme create`");
}

/// `source` is the item if the write starts from its value.
Result<void> OwnedShard::draft(const Request& request, const Item* source, Draft& draft) {
  const Message& message = request.message;
  const EntryHeader* const old = source != nullptr ? &table_.header(source->place) : nullptr;
  const Result<Scheme> scheme = choose_scheme(message, old);
  if (!scheme) return fail(scheme.error());
  draft.value = source != nullptr ? table_.value(source->place) : request.value;
  draft.outcome = {
      .version = random_.next(), .expiry = outcome_of(message).expiry, .scheme = *scheme};

  if (message.verb == Verb::kIncrement) {
    const Result<std::int64_t> sum =
        add_to(old != nullptr ? text_of(draft.value) : "0", message.number);
    if (!sum) return fail(sum.error());
    draft.digits = std::to_string(*sum);
    draft.value = bytes_of(draft.digits);
    draft.outcome.number = *sum;
  } else if (message.verb == Verb::kMove && old != nullptr) {
    draft.outcome.version = old->version;
    draft.outcome.expiry = old->expiry();
  }
  draft.outcome.bytes = draft.value.size();
  if (scheme->extra > 0 && draft.value.size() > kMaxProtectedBytes) {
    return fail(Errc::kTooLarge,
                "the value is over the limit of 128 MiB for a protected one; split it among keys");
  }
  return {};
}

OwnedShard::Turn OwnedShard::store(Request& request, ItemId id, std::uint64_t hash,
                                   const Draft& draft, Time now) {
  const bool inserts = id == kNoItem;
  if (inserts) id = table_.add(hash);
  if (id == kNoItem) return make_slot(request, hash);

  EntryHeader header{.version = draft.outcome.version,
                     .stamp = random_.next(),
                     .expiry_ms = draft.outcome.expiry.time_since_epoch().count(),
                     .value_bytes = static_cast<std::uint32_t>(draft.value.size()),
                     .key_bytes = static_cast<std::uint16_t>(request.key.size()),
                     .scheme = code_of(draft.outcome.scheme)};
  const unsigned class_number = class_for(header.entry_bytes());
  const std::optional<CellAddress> place = table_.cells().allocate(class_number, id);
  if (!place) {
    if (inserts) table_.remove(id);
    return make_room(request, class_number, now);
  }
  const Bytes key = bytes_of(request.key);
  header.checksum = checksum_of(header, hash_bytes(key, site_.cluster_config().store), draft.value);
  table_.write_entry(*place, header, key, draft.value);
  Message reply;
  put_outcome(reply, draft.outcome);
  writer_.replace(id, place, std::move(request.responder), reply);
  return Turn::kDone;
}

}  // namespace nessie::internal
