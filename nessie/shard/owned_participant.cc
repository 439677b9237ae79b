#include "shard/owned_participant.h"

#include "format/rules.h"
#include "rocketnet/log.h"

namespace nessie::internal {

OwnedParticipant::OwnedParticipant(Scheduler& scheduler, Ownership& ownership, HashIndex& index,
                                   MutationLog& log, Room room)
    : scheduler_(scheduler),
      ownership_(ownership),
      index_(index),
      log_(log),
      room_(std::move(room)) {}

Time OwnedParticipant::now() {
  scheduler_.time_passed();
  return scheduler_.now();
}

Result<void> OwnedParticipant::check_serving(Time now) const {
  if (index_.inherited_records().empty()) [[likely]] {
    return ownership_.check_serving(now);
  }
  return fail(Errc::kPeerLost, "unavailable: the key's node is still taking transactions over");
}

Task<> OwnedParticipant::wait() {
  const Pin counted(waiting_);
  scheduler_.time_passed();
  co_await scheduler_.sleep(std::chrono::milliseconds(5), this);
}

Task<Result<void>> OwnedParticipant::hold(Part& part) {
  part.holding = std::make_unique<Keys>();
  Keys::of(part).by_step.resize(part.steps.size());
  Keys::of(part).recorded = part.recovered;
  if (!part.table_steps().empty()) {
    const Result<void> held = co_await hold_tables(part);
    if (!held) co_return held;
  }
  bool warned = false;
  Time since = scheduler_.now();
  for (std::size_t number = 0; number < part.steps.size();) {
    // Making room may log erasures, which a home that has stopped must not do.
    if (part.recovered) co_await await_serving();
    const Result<void> serving = part.recovered ? Result<void>() : check_serving(scheduler_.now());
    if (!serving) co_return serving;
    const Result<bool> held = try_hold(part, number, since);
    if (!held && !part.recovered) co_return fail(held.error());
    if (!held && !std::exchange(warned, true)) {
      rocketnet::log(rocketnet::LogLevel::kWarning,
                     held.error().within("an unfinished transaction has to wait").message());
    }
    if (!held.value_or(false)) {
      if (now() >= part.deadline) co_return fail(key_held());
      co_await wait();
      continue;
    }
    if (++number % kKeysPerSlice == 0) {
      WaitGroup group(scheduler_, Time::max());
      co_await group.sleep({});
    }
    since = scheduler_.now();
  }
  co_return part.recovered ? Result<void>() : check_serving();
}

Result<bool> OwnedParticipant::try_hold(Part& part, std::size_t number, Time since) {
  const TransactionStep& step = part.steps[number];
  if (step.head.checks_range()) return true;
  Key& key = Keys::of(part).by_step[number];
  key.hash = index_.hash_of(step.key);
  // Taking the lock first keeps single writes from making the key busy again and again.
  const auto [lock, taken] = locks_.try_emplace(key.hash, &part);
  if (lock->second != &part) return false;
  key.locked = key.locked || taken;

  const ItemId id = index_.find(step.key, key.hash);
  const Item* const item = id != kNoItem ? &index_.item(id) : nullptr;
  const bool reads = step.head.action == StepHead::Action::kRead;
  if (item != nullptr && item->busy) return false;
  if (item != nullptr && item->state == Item::State::kUnrestored && (reads || step.head.writes())) {
    ownership_.restore_first(id);
    return false;
  }
  const bool present = item != nullptr && !index_.header(item->place).expired();
  if (!part.recovered && !step.head.is_blind()) {
    // An entry is lost along with its meganode's record or not at all.
    if (item == nullptr && ownership_.may_have_lost(key.hash) &&
        table_key_kind(step.key) != TableKeyKind::kEntry) {
      return fail(perhaps_lost());
    }
    if (present && reads && item->state == Item::State::kLost) return fail(value_lost());
  }

  const Outcome found = present ? index_.header(item->place).outcome() : Outcome();
  const std::size_t results = part.results.size();
  const Result<void> noted = part.note_found(step, present ? &found : nullptr,
                                             present ? text_of(index_.value(item->place)) : "");
  if (!noted) return fail(noted.error());
  key.lost = step.head.action == StepHead::Action::kMoveInLost;
  const bool applied = part.recovered && present && step.head.puts() &&
                       item->state == (key.lost ? Item::State::kLost : Item::State::kLive) &&
                       found.version == step.head.version && item->scheme == step.head.scheme;
  if (present && reads) room_.note_use(step.key);
  if (!step.head.writes() || applied) return true;
  Result<bool> reserved = try_reserve(part, number, id, since);
  if (!reserved.value_or(false)) part.results.resize(results);
  return reserved;
}

Result<bool> OwnedParticipant::try_reserve(Part& part, std::size_t number, ItemId id, Time since) {
  TransactionStep& step = part.steps[number];
  Keys& keys = Keys::of(part);
  Key& key = keys.by_step[number];
  const bool puts = step.head.puts();
  if (!puts && id == kNoItem) return true;
  if (puts && !part.recovered) {
    std::optional<Scheme> wanted;
    if (step.head.scheme != kNoSchemeGiven) wanted = scheme_of(step.head.scheme);
    const Result<Scheme> scheme = ownership_.choose_scheme(wanted);
    if (!scheme) return fail(scheme.error());
    step.head.scheme = code_of(*scheme);
  }
  const unsigned new_depth = puts ? depth_of(step.head.scheme) : 0;
  const unsigned depth = std::max(id != kNoItem ? depth_of(index_.item(id).scheme) : 0, new_depth);
  if (!part.recovered && log_.delays(depth)) {
    if (const Result<void> admitted = log_.admits(depth); !admitted) return fail(admitted.error());
    if (log_.congested()) return false;
  }
  if (key.lost && id != kNoItem) {
    // Only a new item can arrive lost. This one had expired, or the earlier home's try was cut off.
    log_.replace(id, std::nullopt);
    return false;
  }
  if (puts) {
    if (!ownership_.admits(new_depth)) return false;
    key.depth = new_depth;
    Result<bool> written =
        try_write_entry(key, id, step.key, step.mutation(scheme_of(step.head.scheme)), since);
    if (!written.value_or(false)) return written;
  } else {
    key.id = id;
  }
  index_.item(key.id).busy = true;
  index_.hold(key.id);
  part.depth = std::max(part.depth, depth);
  ++keys.writes;
  keys.moves_lost = keys.moves_lost || key.lost;
  return true;
}

/// Sets `key.id` and `key.place`. A new item has no state yet, and its place only names its key.
Result<bool> OwnedParticipant::try_write_entry(Key& key, ItemId id, std::string_view name,
                                               const Mutation& mutation, Time since) {
  const HashIndex::Allocation room =
      index_.allocate(id, name, key.hash, mutation.class_needed(name));
  if (room.index_full) return room_.make_slot(key.hash) ? Result<bool>(false) : fail(index_full());
  if (!room.place) {
    return room_.make_cell(room.wanted_class, since) ? Result<bool>(false) : fail(memory_full());
  }
  index_.write_entry(*room.place, name, mutation);
  key.place = room.place;
  key.id = room.id;
  room_.note_use(name);
  return true;
}

// Followers get changes one by one, so several of them need a record that a successor can finish.
Task<Result<void>> OwnedParticipant::commit(Part& part) {
  Keys& keys = Keys::of(part);
  Result<void> outcome;
  if (!keys.recorded) outcome = check_serving();
  if (outcome && !keys.recorded && ((keys.writes > 1 && part.depth > 0) || keys.moves_lost)) {
    outcome = co_await record_promise(part);
  }
  if (!outcome) {
    co_await abort(part);
    co_return outcome;
  }
  for (std::size_t i = 0; i < part.steps.size(); ++i) {
    if (part.steps[i].head.action == StepHead::Action::kErase) {
      ownership_.note_erased(keys.by_step[i].hash);
    }
  }
  outcome = co_await apply(keys);
  // Until the record has gone, a successor would make these writes again, over any later ones.
  if (keys.recorded) co_await erase_record(TransactionRecord::Kind::kPrepared, part.head.id);
  unlock(part);
  co_return outcome;
}

// Each key can be read as soon as it is published, since the others stay held until they are.
Task<Result<void>> OwnedParticipant::apply(Keys& keys) {
  CommitWaiter waiter(scheduler_);
  std::size_t logged = 0;
  for (Key& key : keys.by_step) {
    if (key.id == kNoItem) continue;
    // While the outcome was in doubt, the record of which tolerances are in use may have lapsed.
    const auto must_wait = [&] {
      return log_.congested() || (key.place && !ownership_.admits(key.depth));
    };
    if (keys.recorded && logged % kKeysPerSlice == 0) co_await await_serving();
    while (keys.recorded && must_wait()) {
      co_await wait();
      co_await await_serving();
    }
    const bool continued = ++logged < keys.writes && !keys.recorded;
    index_.item(key.id).busy = false;
    if (key.lost) {
      apply_lost(key);
    } else {
      log_.replace(std::exchange(key.id, kNoItem), key.place, waiter, continued);
    }
  }
  released_ = true;
  co_await waiter.group.wait();
  for (std::size_t i = 0; keys.moves_lost && i < keys.by_step.size(); ++i) {
    const ItemId lost = std::exchange(keys.by_step[i].id, kNoItem);
    while (lost != kNoItem && index_.item(lost).busy) co_await wait();
  }
  co_return waiter.outcome;
}

Task<> OwnedParticipant::abort(Part& part) {
  Keys& keys = Keys::of(part);
  release_items(keys);
  if (keys.recorded) co_await erase_record(TransactionRecord::Kind::kPrepared, part.head.id);
  unlock(part);
}

void OwnedParticipant::release_items(Keys& keys) {
  for (Key& key : keys.by_step) {
    if (key.id == kNoItem) continue;
    Item& item = index_.item(key.id);
    item.busy = false;
    item.state == Item::State::kFree ? index_.remove(key.id) : index_.publish(key.id);
    if (key.place) index_.cells().release(*key.place);
    key.id = kNoItem;
  }
  released_ = true;
}

void OwnedParticipant::unlock(Part& part) {
  for (const Key& key : Keys::of(part).by_step) {
    if (key.locked) locks_.erase(key.hash);
  }
  for (const auto& [id, meganode] : Keys::of(part).meganodes) {
    meganode_locks_.remove(id, meganode.claim);
  }
  part.holding.reset();
  released_ = true;
  wake();
}

}  // namespace nessie::internal
