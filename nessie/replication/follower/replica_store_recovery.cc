// What a follower tells a home that is taking over, or restoring values.

#include "replication/follower/replica_store.h"

namespace nessie::internal {

Result<std::string> ReplicaStore::answer(const Envelope& from, const RpcMessage& request) {
  const Result<ShardReplica*> found = replica_for(from);
  if (!found) return fail(found.error());
  ShardReplica& replica = **found;
  if (request.as<SealRequest>()) return seal(replica);
  if (const auto wanted = request.as<ParityRequest>()) {
    return read_parity(replica.position, *wanted, request.body);
  }
  if (!replica.synced_from) return fail(Errc::kNotFound, "the follower has discarded the shard");
  if (const auto page = request.as<ListRequest>()) return list(replica, page->first);
  if (request.as<CopiesRequest>()) return copies(replica, request.body);
  return fail(unknown_request());
}

template <class Visit>
void ReplicaStore::for_each_in_tail(ShardReplica& replica, std::uint64_t after, Visit visit) {
  for (std::size_t i = 0; i < replica.tail.size(); ++i) {
    if (replica.tail[i].through <= after) continue;
    Bytes rest = bytes_of(replica.tail[i].changes);
    while (const auto change = take_change(rest, shape_)) {
      if (change->record.sequence > after) visit(*change);
    }
  }
}

std::string ReplicaStore::seal(ShardReplica& replica) {
  const SealReply head{replica.through, replica.synced_from ? 1U : 0U, replica.batch_term,
                       replica.committed, replica.required};
  std::string reply(text_of(encode(head)));
  if (replica.synced_from) {
    for_each_in_tail(replica, replica.committed,
                     [&](const Change& change) { change.append_to(reply); });
  }
  return reply;
}

Result<std::string> ReplicaStore::list(const ShardReplica& replica, ItemId first) {
  const std::vector<ReplicaEntry>& items = replica.items;
  const auto describe = [&items](ItemId id) {
    items[std::min<std::size_t>(id + 8, items.size() - 1)].prefetch_head();
    return items[id].empty() ? std::nullopt : std::optional(items[id].describe(id));
  };
  return encode_key_page(context_->reply_buffers.take(), first, items.size(), describe);
}

Result<std::string> ReplicaStore::copies(const ShardReplica& replica, Bytes body) {
  std::string reply = context_->reply_buffers.take();
  while (const auto id = take<ItemId>(body)) {
    if (reply.size() > kMaxFetchedBytes) return fail(garbled());
    if (*id >= replica.items.size() || replica.items[*id].empty()) {
      reply.append(text_of(encode(kNoCopy)));
      continue;
    }
    const Bytes value = replica.items[*id].value();
    reply.append(text_of(encode(static_cast<std::uint32_t>(value.size())))).append(text_of(value));
  }
  return reply;
}

Result<std::string> ReplicaStore::read_parity(unsigned position, const ParityRequest& request,
                                              Bytes body) {
  if (!is_coded(request.scheme) || !fits(context_->config(), request.scheme) ||
      position >= depth_of(request.scheme)) {
    return fail(garbled());
  }
  std::vector<LogPosition> log_positions;
  Code::Members uncovered = 0;
  for (unsigned i = 0; i < request.log_positions; ++i) {
    const auto log_position = take<LogPosition>(body);
    if (!log_position || log_position->shard >= replicas_.size()) return fail(garbled());
    if (!replicas_[log_position->shard].synced_from)
      uncovered |= Code::Members{1} << log_position->shard;
    if (log_position->term != 0) log_positions.push_back(*log_position);
  }
  const auto ranges = take_ranges(body);
  if (!ranges) return fail(garbled());
  std::string reply = context_->reply_buffers.take();
  reply.append(text_of(encode(uncovered)));
  if (uncovered != 0) return reply;
  for (const LogPosition& log_position : log_positions) {
    const ShardReplica& replica = replicas_[log_position.shard];
    if (log_position.term != replica.term ||
        log_position.sequence < std::max(replica.dropped_through, *replica.synced_from)) {
      return fail(Errc::kTimeout, "the follower cannot go back that far");
    }
    if (log_position.sequence > replica.through)
      return fail(Errc::kWouldBlock, "the log is on its way");
  }

  const Parity& heap = parity(request.scheme, position);
  heap.read(*ranges, reply);
  const MutableBytes read = std::as_writable_bytes(std::span(reply)).subspan(sizeof uncovered);
  for (const LogPosition& log_position : log_positions) {
    const auto shard = static_cast<unsigned>(log_position.shard);
    for_each_in_tail(replicas_[shard], log_position.sequence, [&](const Change& change) {
      const Record& record = change.record;
      if (record.has_value() && record.entry.scheme == request.scheme) {
        heap.undo(shard, record.coded, change.fresh, *ranges, read);
      }
      if (!change.stale.empty() && record.stale_scheme == request.scheme) {
        heap.undo(shard, record.stale_coded, change.stale, *ranges, read);
      }
    });
  }
  return reply;
}

}  // namespace nessie::internal
