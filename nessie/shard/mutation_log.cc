#include "shard/mutation_log.h"

#include <algorithm>

namespace nessie::internal {

void MutationLog::add_sink(LogSink& sink, unsigned min_depth) {
  ROCKET_CHECK(sequence_ == 0);
  sinks_.push_back({&sink, min_depth});
  min_depth_ = std::min(min_depth_, min_depth);
}

void MutationLog::continue_after(std::uint64_t sequence) {
  ROCKET_CHECK(sequence_ == 0);
  sequence_ = committed_ = sequence;
}

Result<void> MutationLog::admits(unsigned depth) const {
  for (const auto& [sink, min_depth] : sinks_) {
    if (depth < min_depth) continue;
    if (Result<void> admitted = sink->admits(depth); !admitted) return admitted;
  }
  return {};
}

void MutationLog::replace(ItemId id, std::optional<CellAddress> place, Responder responder,
                          const Outcome& outcome) {
  replace(place, {.id = id, .responder = std::move(responder), .outcome = outcome});
}

void MutationLog::replace(ItemId id, std::optional<CellAddress> place, CommitWaiter& waiter,
                          bool continued) {
  waiter.group.begin();
  replace(place, {.id = id, .waiter = &waiter, .continued = continued});
}

void MutationLog::replace(std::optional<CellAddress> place, Pending&& pending) {
  const ItemId id = pending.id;
  ROCKET_DCHECK(!place || index_.cells().owner_of(*place) == id);
  const Item before = index_.item(id);
  Item after = before;
  after.place = place.value_or(before.place);
  after.state = place ? Item::State::kLive : Item::State::kFree;
  // A direct store has no schemes, whatever a client may have written into a lent block.
  const bool has_scheme = place && index_.lender() == nullptr;
  after.scheme = has_scheme ? index_.header(*place).scheme : SchemeCode{0};
  Bytes old_value;
  if (before.state != Item::State::kFree) {
    pending.old_place = before.place;
    old_value = index_.value(before.place);
  }
  append(before, after, old_value, std::move(pending));
}

void MutationLog::restore(ItemId id, Bytes value) {
  Item item = index_.item(id);
  ROCKET_CHECK(item.state == Item::State::kUnrestored);
  put_bytes(index_.value(item.place).data(), value);
  item.state = Item::State::kLive;
  index_.update(id, item);
  index_.publish(id);
  index_.group(item.scheme).tally.restored_bytes += value.size();
}

void MutationLog::mark_lost(ItemId id, Bytes residue) {
  const Item before = index_.item(id);
  Item after = before;
  after.state = Item::State::kLost;
  ++index_.counts.lost;
  append(before, after, residue, {.id = id});
}

void MutationLog::append(const Item& before, const Item& after, Bytes old_value,
                         Pending&& pending) {
  // One change at a time to each key is what lets changes of different depths commit out of order.
  ROCKET_CHECK(!before.busy);
  index_.update(pending.id, after);
  if (on_change) on_change(pending.id);
  pending.sequence = ++sequence_;
  const unsigned depth = std::max(depth_of(before.scheme), depth_of(after.scheme));
  if (!delays(depth)) return publish(pending, {});

  index_.item(pending.id).busy = true;
  pending.offset = logged_bytes_;
  const LogRecord record{sequence_, pending.id, depth, before, old_value, pending.continued};
  for (const auto& [sink, min_depth] : sinks_) {
    if (depth >= min_depth) logged_bytes_ += sink->append(record);
  }
  pending_.at(depth).push(std::move(pending));
}

bool MutationLog::commit() {
  bool any = false;
  std::uint64_t committed = sequence_;
  committed_bytes_ = logged_bytes_;
  for (unsigned depth = min_depth_; depth <= kMaxDepth; ++depth) {
    Queue<Pending>& queue = pending_[depth];
    if (!queue.empty()) any = commit_depth(depth) || any;
    if (queue.empty()) continue;
    committed = std::min(committed, queue.front().sequence - 1);
    committed_bytes_ = std::min(committed_bytes_, queue.front().offset);
  }
  ROCKET_CHECK(committed >= committed_);
  if (std::exchange(committed_, committed) == committed) return any;
  for (const Subscription& subscription : sinks_) subscription.sink->on_commit(committed);
  return any;
}

void MutationLog::refuse_pending(const Error& why) {
  for (Queue<Pending>& queue : pending_) {
    for (std::size_t i = 0; i < queue.size(); ++i)
      std::exchange(queue[i].responder, {}).refuse(why);
  }
}

bool MutationLog::commit_depth(unsigned depth) {
  std::uint64_t acknowledged = sequence_;
  Result<void> stored;
  for (const auto& [sink, min_depth] : sinks_) {
    if (depth < min_depth) continue;
    acknowledged = std::min(acknowledged, sink->acknowledged(depth));
    if (stored) stored = sink->check_stored(depth);
  }
  Queue<Pending>& queue = pending_[depth];
  const std::size_t before = queue.size();
  while (!queue.empty() && queue.front().sequence <= acknowledged) publish(queue.pop(), stored);
  return queue.size() != before;
}

void MutationLog::publish(const Pending& pending, const Result<void>& stored) {
  Item& item = index_.item(pending.id);
  item.busy = false;
  if (item.state == Item::State::kFree) {
    index_.remove(pending.id);
  } else {
    index_.publish(pending.id);
  }
  if (pending.old_place) index_.retire(*pending.old_place, pending.id);
  if (pending.waiter != nullptr) {
    if (!stored) pending.waiter->outcome = stored;
    return pending.waiter->group.end(true);
  }
  if (!stored) return pending.responder.refuse(stored.error());
  pending.responder.reply(OperateReply::of(pending.outcome));
}

}  // namespace nessie::internal
