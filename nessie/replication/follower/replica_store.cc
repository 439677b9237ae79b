// How a follower takes a home's log.

#include "replication/follower/replica_store.h"

#include <algorithm>

namespace nessie::internal {
namespace {

Error stream_unknown() { return {Errc::kNotFound, "the follower has discarded this stream"}; }

bool in_coded_heap(const Record& record) {
  return record.has_value() && is_coded(record.entry.scheme);
}

}  // namespace

ReplicaStore::ReplicaStore(const ClusterConfig& shape, unsigned role, unsigned group)
    : shape_(shape), group_(group), replicas_(shape.data_nodes) {
  for (unsigned shard = 0; shard < replicas_.size(); ++shard) {
    unsigned& position = replicas_[shard].position;
    while (position < follower_count(shape) && follower_role(shape, shard, position) != role) {
      ++position;
    }
  }
}

void ReplicaStore::attach(NodeContext& context) {
  context_ = &context;
  journal_ = context.journal;
  if (journal_ != nullptr) journal_->add_part(*this);
}

Result<ReplicaStore::ShardReplica*> ReplicaStore::replica_for(const Envelope& from) {
  if (from.shard >= replicas_.size()) return fail(garbled());
  ShardReplica& replica = replicas_[from.shard];
  if (from.term < std::max(replica.term, context_->config().roles[from.shard].since) &&
      !rocketnet::internal::is_removed(context_->worker.environment(), "fencing by term")) {
    return fail(Errc::kDenied, "the sender has lost its role");
  }
  if (from.term != replica.term) {
    replica.term = from.term;
    replica.stream = 0;
    replica.following = false;
  }
  return &replica;
}

Result<void> ReplicaStore::append(const Envelope& from, const BatchHead& head, Bytes changes) {
  const Result<ShardReplica*> found = replica_for(from);
  if (!found) return fail(found.error());
  ShardReplica& replica = **found;
  if (head.stream > replica.stream) {
    if (auto opened = open_stream(replica, head); !opened) return opened;
  }
  if (head.stream != replica.stream || !replica.following) return fail(stream_unknown());
  // A delta that is added twice is undone, so a batch that was sent again must not be.
  if (head.number <= replica.number) return {};
  if (head.number != replica.number + 1) {
    if (journal_ == nullptr) return fail(garbled());
    // Batches that change nothing are not stored. Any other gap means that the disk is an old one.
    if (!replica.filled || head.base != replica.through) {
      discard(replica);
      return fail(stream_unknown());
    }
  }

  if (!apply_all(from.shard, changes)) {
    discard(replica);
    return fail(garbled());
  }
  const bool guessed = std::ranges::any_of(batch_, [](const Change& change) {
    return change.record.flags == Record::kLost && !change.stale.empty();
  });
  // The residue of a lost value suits only the parities that took part in working it out.
  if (guessed && !std::ranges::all_of(
                     replicas_, [](const ShardReplica& l) { return l.synced_from.has_value(); })) {
    discard_all();
    return fail(stream_unknown());
  }
  const bool news = !changes.empty() || head.flags != 0 || head.through != replica.through ||
                    head.committed > replica.committed;
  replica.number = head.number;
  replica.through = head.through;
  replica.committed = std::max(replica.committed, head.committed);
  replica.batch_term = from.term;
  raise(replica.required, head.required);
  replica.confirmed = true;
  if ((head.flags & BatchHead::kSynced) != 0 && !replica.synced_from) {
    replica.synced_from = head.through;
    replica.filled = true;
  }
  extend_tail(replica, head, changes);
  if (journal_ != nullptr && news) store_batch(from.shard, head, changes);
  return {};
}

Result<void> ReplicaStore::open_stream(ShardReplica& replica, const BatchHead& head) {
  if ((head.flags & BatchHead::kFresh) != 0) {
    discard(replica);
  } else if ((head.flags & BatchHead::kResumed) == 0 || !replica.synced_from ||
             head.base != replica.through) {
    return fail(stream_unknown());
  }
  replica.stream = head.stream;
  replica.following = true;
  replica.number = 0;
  return {};
}

// Nearly all that a change touches is out of the cache, so it is asked for a few changes ahead.
bool ReplicaStore::apply_all(unsigned shard, Bytes changes) {
  constexpr std::size_t kAhead = 2;
  std::vector<ReplicaEntry>& items = replicas_[shard].items;
  batch_.clear();
  while (const auto change = take_change(changes, shape_)) {
    const ItemId id = batch_.emplace_back(*change).record.item;
    if (id >= items.size()) items.resize(id + std::size_t{1});
    __builtin_prefetch(&items[id]);
  }
  if (!changes.empty()) return false;
  for (const Change& change : batch_) items[change.record.item].prefetch_head();
  const unsigned position = replicas_[shard].position;
  for (std::size_t i = 0; i < batch_.size() + kAhead; ++i) {
    if (i < batch_.size()) {
      const Record& soon = batch_[i].record;
      prefetch(items[soon.item].bytes());
      if (in_coded_heap(soon) && position < depth_of(soon.entry.scheme)) {
        parity(soon.entry.scheme, position).prefetch_cell(shard, soon.coded);
      }
    }
    if (i >= kAhead) apply(shard, batch_[i - kAhead]);
  }
  return true;
}

void ReplicaStore::apply(unsigned shard, const Change& change) {
  ShardReplica& replica = replicas_[shard];
  const Record& record = change.record;
  const unsigned position = replica.position;
  ReplicaEntry& entry = replica.items[record.item];
  const bool keeps = record.flags != Record::kErased && position < depth_of(record.entry.scheme);
  const bool enters = keeps && in_coded_heap(record);
  const bool leaves = !entry.empty() && entry.in_coded_heap();
  const bool stays = enters && leaves && entry.header().scheme == record.entry.scheme &&
                     entry.coded() == record.coded;

  if (enters) {
    Parity& heap = parity(record.entry.scheme, position);
    if (!stays) heap.cover(shard, record.coded);
    heap.update(shard, record.coded, change.fresh);
    ++replica.coded_items;
  }
  if (leaves) {
    Parity& heap = parity(entry.header().scheme, position);
    if (!change.stale.empty()) heap.update(shard, record.stale_coded, change.stale);
    if (!stays) heap.uncover(shard, entry.coded());
    --replica.coded_items;
  }
  if (!entry.empty()) {
    entry_bytes_[entry.header().scheme] -= entry.cost();
    --replica.entry_count;
  }
  if (keeps) {
    entry.assign(change);
    entry_bytes_[record.entry.scheme] += entry.cost();
    ++replica.entry_count;
  } else {
    entry = ReplicaEntry();
  }
}

void ReplicaStore::extend_tail(ShardReplica& replica, const BatchHead& head, Bytes changes) {
  while (!replica.tail.empty() && replica.tail.front().through <= head.discardable) {
    Batch batch = replica.tail.pop();
    replica.dropped_through = std::max(replica.dropped_through, batch.through);
    buffers_.recycle(std::move(batch.changes));
  }
  if (changes.empty()) return;
  if (head.through <= head.discardable) {
    replica.dropped_through = head.through;
    return;
  }
  replica.tail.push({head.through, buffers_.take()});
  replica.tail.back().changes.assign(text_of(changes));
}

// Without the values, one shard's share cannot be taken out of a parity. So the parities go, and
// every home sends its snapshot again.
void ReplicaStore::discard(ShardReplica& replica) {
  if (replica.coded_items > 0) {
    discard_all();
    return;
  }
  const auto shard = static_cast<unsigned>(&replica - replicas_.data());
  if (journal_ != nullptr) journal_->append({JournalKind::kForgetShard, group_, shard}, {});
  forget(replica);
}

void ReplicaStore::forget(ShardReplica& replica) {
  for (const ReplicaEntry& entry : replica.items) {
    if (!entry.empty()) entry_bytes_[entry.header().scheme] -= entry.cost();
  }
  ShardReplica empty;
  empty.position = replica.position;
  empty.term = replica.term;
  empty.stream = replica.stream;
  replica = std::move(empty);
}

void ReplicaStore::discard_all() {
  if (journal_ != nullptr) journal_->append({JournalKind::kForgetGroup, group_}, {});
  parities_.clear();
  for (ShardReplica& replica : replicas_) forget(replica);
}

Parity& ReplicaStore::parity(SchemeCode scheme, unsigned position) {
  return parities_.try_emplace(scheme, scheme_of(scheme), replicas_.size(), position).first->second;
}

void ReplicaStore::report(NodeCondition& condition) const {
  const bool patient = context_->worker.now() < context_->patient_until;
  for (unsigned shard = 0; shard < replicas_.size(); ++shard) {
    const bool confirmed = replicas_[shard].confirmed;
    if (replicas_[shard].synced_from && (confirmed || !patient)) {
      condition.synced_shards |= only(shard);
      if (!confirmed) condition.unconfirmed_shards |= only(shard);
    }
    if (replicas_[shard].entry_count > 0) condition.occupied_shards |= only(shard);
  }
}

void ReplicaStore::report(NodeStatus& status) const {
  for (SchemeStatus& row : status.schemes) {
    const SchemeCode scheme = code_of(row.scheme);
    if (entry_bytes_.contains(scheme)) row.redundant_bytes += entry_bytes_.at(scheme);
    if (parities_.contains(scheme)) row.redundant_bytes += parities_.at(scheme).bytes();
  }
  const auto filling = [this](const ShardReplica& replica) {
    return replica.position < follower_count(shape_) && !(replica.synced_from && replica.confirmed);
  };
  if (status.state == NodeState::kReady && std::ranges::any_of(replicas_, filling)) {
    status.state = NodeState::kRepairing;
  }
}

}  // namespace nessie::internal
