#include "shard/mutation_log.h"

#include <algorithm>

#include "replication/code/code.h"

namespace nessie::internal {

void MutationLog::replace(ItemId id, std::optional<CellAddress> place, Responder responder,
                          const Message& reply) {
  const Item before = table_.item(id);
  Item after = before;
  after.place = place.value_or(before.place);
  after.state = place ? Item::State::kLive : Item::State::kFree;
  after.scheme = place ? table_.header(*place).scheme : SchemeCode{0};
  Pending pending{.item = id, .responder = std::move(responder), .reply = reply};
  if (before.state != Item::State::kFree) pending.stale_place = before.place;

  bool same_cell = false;
  if (after.in_coded_heap()) {
    const unsigned class_number = class_for(table_.header(*place).value_bytes);
    same_cell = before.in_coded_heap() && before.scheme == after.scheme &&
                &before.coded.shape() == &size_class(class_number);
    // A coded heap has a thousand times the room of the largest node.
    if (!same_cell)
      after.coded = table_.group(after.scheme).coded_heap.allocate(class_number, id).value();
  }
  table_.update(id, after);
  if (before.scheme == 0 && after.scheme == 0) {
    finish(pending, true);
    return;
  }

  // Followers that the old scheme had and the new one has not take this as the key's erasure.
  Change change = describe(table_, id);
  change.record.depth =
      static_cast<std::uint8_t>(std::max(depth_of(before.scheme), depth_of(after.scheme)));
  if (same_cell) {
    Bytes shorter = table_.value(before.place);
    if (shorter.size() > change.fresh.size()) std::swap(shorter, change.fresh);
    delta_.assign(change.fresh.begin(), change.fresh.end());
    xor_into(std::span(delta_).first(shorter.size()), shorter);
    change.fresh = delta_;
    change.record.fresh_bytes = static_cast<std::uint32_t>(delta_.size());
  } else if (before.in_coded_heap()) {
    leave_coded_heap(before, table_.value(before.place), change, pending);
  }
  log(change, std::move(pending));
  if (delta_.capacity() > kMiB) delta_ = std::vector<std::byte>();
}

void MutationLog::leave_coded_heap(const Item& before, Bytes stale, Change& change,
                                   Pending& pending) {
  table_.group(before.scheme).coded_heap.disown(before.coded);
  pending.stale_scheme = change.record.stale_scheme = before.scheme;
  pending.stale_coded = change.record.stale_coded = before.coded;
  change.stale = stale;
  change.record.stale_bytes = static_cast<std::uint32_t>(stale.size());
}

void MutationLog::restore(ItemId id, Bytes value) {
  Item item = table_.item(id);
  put_bytes(table_.value(item.place).data(), value);
  item.state = Item::State::kLive;
  table_.update(id, item);
  table_.publish(id);
  table_.group(item.scheme).tally.restored_bytes += value.size();
}

void MutationLog::give_up(ItemId id, Bytes residue) {
  const Item before = table_.item(id);
  Item after = before;
  after.state = Item::State::kLost;
  table_.update(id, after);
  ++table_.counts.lost;
  Pending pending{.item = id};
  if (after.scheme == 0) return finish(pending, true);
  Change change = describe(table_, id);
  if (before.in_coded_heap()) leave_coded_heap(before, residue, change, pending);
  log(change, std::move(pending));
}

void MutationLog::log(const Change& change, Pending pending) {
  table_.item(pending.item).busy = true;
  pending.offset = replicator_.logged_bytes();
  pending.sequence = replicator_.append(change);
  pending_[change.record.depth].push(std::move(pending));
}

bool MutationLog::commit() {
  bool any = false;
  std::uint64_t committed = replicator_.sequence();
  committed_bytes_ = replicator_.logged_bytes();
  for (unsigned depth = 1; depth <= replicator_.followers(); ++depth) {
    Queue<Pending>& queue = pending_[depth];
    if (queue.empty()) continue;
    const std::uint64_t acknowledged = replicator_.acknowledged(depth);
    const bool in_full = !replicator_.has_vacancy(depth);
    for (; !queue.empty() && queue.front().sequence <= acknowledged; any = true) {
      finish(queue.pop(), in_full);
    }
    if (queue.empty()) continue;
    committed = std::min(committed, queue.front().sequence - 1);
    committed_bytes_ = std::min(committed_bytes_, queue.front().offset);
  }
  replicator_.set_committed(committed);
  return any;
}

void MutationLog::finish(const Pending& pending, bool protected_in_full) {
  Item& item = table_.item(pending.item);
  item.busy = false;
  if (item.state == Item::State::kFree) {
    table_.remove(pending.item);
  } else {
    table_.publish(pending.item);
  }
  if (pending.stale_place) table_.retire(*pending.stale_place);
  if (pending.stale_scheme != 0) {
    table_.group(pending.stale_scheme).coded_heap.release(pending.stale_coded);
  }
  if (protected_in_full) {
    pending.responder.answer(pending.reply);
  } else {
    pending.responder.refuse(Error(Errc::kTimeout,
                                   "unavailable: a node that the scheme needs was lost during the "
                                   "write, and there is no spare, so the write may not last"));
  }
}

}  // namespace nessie::internal
