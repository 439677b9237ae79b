// What a follower tells a home that is taking over, or restoring values.

#include "replication/follower/replica_store.h"

namespace nessie::internal {

Result<std::string> ReplicaStore::answer(const Envelope& from, const RpcMessage& request) {
  const Result<Ledger*> found = ledger_for(from);
  if (!found) return fail(found.error());
  Ledger& ledger = **found;
  if (request.as<SealRequest>()) return seal(ledger);
  if (const auto wanted = request.as<ParityRequest>()) {
    return read_parity(ledger.position, *wanted, request.body);
  }
  if (!ledger.whole_from) return fail(Errc::kNotFound, "the follower has discarded the shard");
  if (const auto page = request.as<ListRequest>()) return list(ledger, page->first);
  if (request.as<CopiesRequest>()) return copies(ledger, request.body);
  return fail(unknown_request());
}

template <class Visit>
void ReplicaStore::for_each_in_tail(Ledger& ledger, std::uint64_t after, Visit visit) {
  for (std::size_t i = 0; i < ledger.tail.size(); ++i) {
    if (ledger.tail[i].through <= after) continue;
    Bytes rest = bytes_of(ledger.tail[i].changes);
    while (const auto change = take_change(rest, site_.cluster_config())) {
      if (change->record.sequence > after) visit(*change);
    }
  }
}

std::string ReplicaStore::seal(Ledger& ledger) {
  std::string reply(text_of(encode(SealReply{ledger.through, ledger.whole_from ? 1U : 0U})));
  if (ledger.whole_from) {
    for_each_in_tail(ledger, ledger.committed,
                     [&](const Change& change) { change.append_to(reply); });
  }
  return reply;
}

Result<std::string> ReplicaStore::list(const Ledger& ledger, ItemId first) {
  std::string reply = site_.replies.take();
  reply.resize(sizeof(ItemId));
  ItemId id = first;
  for (; id < ledger.items.size() && reply.size() < kListPageBytes; ++id) {
    const KeptEntry& kept = ledger.items[id];
    ledger.items[std::min<std::size_t>(id + 8, ledger.items.size() - 1)].prefetch_head();
    if (!kept.empty()) kept.describe(id).append_to(reply);
  }
  reply.replace(0, sizeof id, text_of(encode(id < ledger.items.size() ? id : kNoItem)));
  return reply;
}

Result<std::string> ReplicaStore::copies(const Ledger& ledger, Bytes body) {
  std::string reply = site_.replies.take();
  while (const auto id = take<ItemId>(body)) {
    if (reply.size() > kMaxFetchedBytes) return fail(garbled());
    if (*id >= ledger.items.size() || ledger.items[*id].empty()) {
      reply.append(text_of(encode(kNoCopy)));
      continue;
    }
    const Bytes value = ledger.items[*id].value();
    reply.append(text_of(encode(static_cast<std::uint32_t>(value.size())))).append(text_of(value));
  }
  return reply;
}

Result<std::string> ReplicaStore::read_parity(unsigned position, const ParityRequest& request,
                                              Bytes body) {
  if (!is_coded(request.scheme) || !fits(site_.cluster_config(), request.scheme) ||
      position >= depth_of(request.scheme)) {
    return fail(garbled());
  }
  std::vector<LogPosition> cuts;
  Code::Members uncovered = 0;
  for (unsigned i = 0; i < request.cuts; ++i) {
    const auto cut = take<LogPosition>(body);
    if (!cut || cut->shard >= ledgers_.size()) return fail(garbled());
    if (!ledgers_[cut->shard].whole_from) uncovered |= Code::Members{1} << cut->shard;
    if (cut->term != 0) cuts.push_back(*cut);
  }
  const auto ranges = take_ranges(body);
  if (!ranges) return fail(garbled());
  std::string reply = site_.replies.take();
  reply.append(text_of(encode(uncovered)));
  if (uncovered != 0) return reply;
  for (const LogPosition& cut : cuts) {
    const Ledger& ledger = ledgers_[cut.shard];
    if (cut.term != ledger.term ||
        cut.sequence < std::max(ledger.dropped_through, *ledger.whole_from)) {
      return fail(Errc::kTimeout, "the follower cannot go back that far");
    }
    if (cut.sequence > ledger.through) return fail(Errc::kWouldBlock, "the log is on its way");
  }

  const Parity& heap = parity(request.scheme, position);
  heap.read(*ranges, reply);
  const MutableBytes read = std::as_writable_bytes(std::span(reply)).subspan(sizeof uncovered);
  for (const LogPosition& cut : cuts) {
    const auto shard = static_cast<unsigned>(cut.shard);
    for_each_in_tail(ledgers_[shard], cut.sequence, [&](const Change& change) {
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
