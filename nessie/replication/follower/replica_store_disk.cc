// How a follower keeps its copies and parities in the node's journal.

#include "replication/follower/replica_store.h"

namespace nessie::internal {
namespace {

/// Precedes the bytes of a kParityChunk.
struct StoredChunk {
  std::uint64_t scheme = 0;
  std::uint64_t number = 0;
};

}  // namespace

struct ReplicaStore::StoredReplica {
  enum Flags : std::uint32_t { kFollowing = 1, kFilled = 2, kSynced = 4 };

  std::uint64_t term = 0;
  std::uint64_t batch_term = 0;
  std::uint64_t number = 0;
  std::uint64_t through = 0;
  std::uint64_t committed = 0;
  std::uint64_t synced_from = 0;
  std::uint64_t dropped_through = 0;
  std::uint32_t stream = 0;
  std::uint32_t flags = 0;
  RequiredChanges required{};
};

ReplicaStore::StoredReplica ReplicaStore::stored(const ShardReplica& replica) {
  std::uint32_t flags = 0;
  if (replica.following) flags |= StoredReplica::kFollowing;
  if (replica.filled) flags |= StoredReplica::kFilled;
  if (replica.synced_from) flags |= StoredReplica::kSynced;
  return {replica.term,
          replica.batch_term,
          replica.number,
          replica.through,
          replica.committed,
          replica.synced_from.value_or(0),
          replica.dropped_through,
          replica.stream,
          flags,
          replica.required};
}

void ReplicaStore::restore(ShardReplica& replica, const StoredReplica& state) {
  replica.term = state.term;
  replica.batch_term = state.batch_term;
  replica.number = state.number;
  replica.through = state.through;
  replica.committed = state.committed;
  replica.synced_from.reset();
  if ((state.flags & StoredReplica::kSynced) != 0) replica.synced_from = state.synced_from;
  replica.dropped_through = state.dropped_through;
  replica.stream = state.stream;
  replica.following = (state.flags & StoredReplica::kFollowing) != 0;
  replica.filled = (state.flags & StoredReplica::kFilled) != 0;
  replica.required = state.required;
}

void ReplicaStore::store_batch(unsigned shard, const BatchHead& head, Bytes changes) {
  journal_->append({JournalKind::kReplicaBatch, group_, shard},
                   {encode(stored(replicas_[shard])), encode(head.discardable), changes});
}

void ReplicaStore::resume(std::uint64_t slots, bool behind) {
  shape_.slots = std::max(shape_.slots, slots);
  for (ShardReplica& replica : replicas_) {
    if (behind) replica.synced_from.reset();
  }
}

bool ReplicaStore::replay(const JournalHead& head, Bytes body) {
  if (head.shard >= replicas_.size()) return false;
  ShardReplica& replica = replicas_[head.shard];
  switch (head.kind) {
    case JournalKind::kReplicaState: {
      const auto state = take<StoredReplica>(body);
      if (state) restore(replica, *state);
      return state && body.empty();
    }
    case JournalKind::kReplicaBatch: {
      const auto state = take<StoredReplica>(body);
      const auto discardable = take<std::uint64_t>(body);
      if (!state || !discardable || !apply_all(head.shard, body)) return false;
      extend_tail(replica, {.through = state->through, .discardable = *discardable}, body);
      restore(replica, *state);
      return true;
    }
    case JournalKind::kReplicaItem:
      return apply_all(head.shard, body);
    case JournalKind::kReplicaTail: {
      const auto through = take<std::uint64_t>(body);
      if (through) replica.tail.push({*through, std::string(text_of(body))});
      return through.has_value();
    }
    case JournalKind::kParityChunk:
      return replay_chunk(body);
    case JournalKind::kForgetShard:
      forget(replica);
      return true;
    case JournalKind::kForgetGroup:
      discard_all();
      return true;
    default:
      return false;
  }
}

// The entries come first in a snapshot, so the chunk is there.
bool ReplicaStore::replay_chunk(Bytes body) {
  const auto label = take<StoredChunk>(body);
  const auto heap =
      label ? parities_.find(static_cast<SchemeCode>(label->scheme)) : parities_.end();
  if (heap == parities_.end()) return false;
  const MutableBytes chunk = heap->second.chunk(label->number);
  if (chunk.size() != body.size()) return false;
  put_bytes(chunk.data(), body);
  return true;
}

std::uint64_t ReplicaStore::snapshot_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& entry : entry_bytes_) bytes += entry.second;
  for (const auto& entry : parities_) bytes += entry.second.bytes();
  for (const ShardReplica& replica : replicas_) bytes += replica.entry_count * sizeof(EntryHeader);
  return bytes;
}

void ReplicaStore::begin_snapshot() {
  walk_ = {};
  for (unsigned shard = 0; shard < replicas_.size(); ++shard) {
    ShardReplica& replica = replicas_[shard];
    journal_->add_image({JournalKind::kReplicaState, group_, shard}, {encode(stored(replica))});
    for (std::size_t i = 0; i < replica.tail.size(); ++i) {
      journal_->add_image({JournalKind::kReplicaTail, group_, shard},
                          {encode(replica.tail[i].through), bytes_of(replica.tail[i].changes)});
    }
  }
}

// A delta can be applied only where the key's entry is known. So the chunks come last, and replace
// whatever a replay has made of them until then.
bool ReplicaStore::continue_snapshot(std::size_t bytes) {
  for (std::size_t added = 0; added < bytes; added += sizeof(ItemId)) {
    if (walk_.shard == replicas_.size()) {
      if (walk_.chunks.empty()) return false;
      const auto [scheme, number] = walk_.chunks.back();
      walk_.chunks.pop_back();
      const auto heap = parities_.find(scheme);
      const Bytes chunk = heap != parities_.end() ? heap->second.chunk(number) : MutableBytes();
      if (chunk.empty()) continue;
      journal_->add_image({JournalKind::kParityChunk, group_},
                          {encode(StoredChunk{scheme, number}), chunk});
      added += chunk.size();
    } else if (walk_.item < replicas_[walk_.shard].items.size()) {
      const ItemId id = walk_.item++;
      const ReplicaEntry& entry = replicas_[walk_.shard].items[id];
      if (entry.empty()) continue;
      Change image = entry.describe(id);
      image.record.fresh_bytes = static_cast<std::uint32_t>(entry.value().size());
      journal_->add_image({JournalKind::kReplicaItem, group_, walk_.shard},
                          {encode(image.record), image.key, entry.value()});
      added += entry.cost();
    } else {
      walk_.item = 0;
      if (++walk_.shard < replicas_.size()) continue;
      for (const auto& [scheme, heap] : parities_) {
        for (const auto number : heap.chunk_numbers()) walk_.chunks.emplace_back(scheme, number);
      }
    }
  }
  return true;
}

}  // namespace nessie::internal
