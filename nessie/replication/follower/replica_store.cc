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

ReplicaStore::ReplicaStore(NodeContext& site)
    : site_(site), ledgers_(site.cluster_config().data_nodes) {
  const ClusterConfig& cluster_config = site.cluster_config();
  for (unsigned shard = 0; shard < ledgers_.size(); ++shard) {
    unsigned& position = ledgers_[shard].position;
    while (position < follower_count(cluster_config) &&
           follower_role(cluster_config, shard, position) != site.role) {
      ++position;
    }
  }
}

Result<ReplicaStore::Ledger*> ReplicaStore::ledger_for(const Envelope& from) {
  if (from.shard >= ledgers_.size()) return fail(garbled());
  Ledger& ledger = ledgers_[from.shard];
  if (from.term < std::max(ledger.term, site_.cluster_config().roles[from.shard].since) &&
      !rocketnet::internal::is_removed(site_.worker.environment(), "fencing by term")) {
    return fail(Errc::kDenied, "the sender has lost its role");
  }
  if (from.term > ledger.term) {
    ledger.term = from.term;
    ledger.stream = 0;
    ledger.following = false;
  }
  return &ledger;
}

Result<void> ReplicaStore::append(const Envelope& from, const BatchHead& head, Bytes changes) {
  const Result<Ledger*> found = ledger_for(from);
  if (!found) return fail(found.error());
  Ledger& ledger = **found;
  if (head.stream > ledger.stream) {
    if (auto opened = open_stream(ledger, head); !opened) return opened;
  }
  if (head.stream != ledger.stream || !ledger.following) return fail(stream_unknown());
  // A delta that is added twice is undone, so a batch that was sent again must not be.
  if (head.number <= ledger.number) return {};
  if (head.number != ledger.number + 1) return fail(garbled());

  if (!apply_all(from.shard, changes)) {
    discard(ledger);
    return fail(garbled());
  }
  const bool guessed = std::ranges::any_of(batch_, [](const Change& change) {
    return change.record.flags == Record::kLost && !change.stale.empty();
  });
  // The residue of a lost value suits only the parities that took part in working it out.
  if (guessed &&
      !std::ranges::all_of(ledgers_, [](const Ledger& l) { return l.whole_from.has_value(); })) {
    discard_all();
    return fail(stream_unknown());
  }
  ledger.number = head.number;
  ledger.through = head.through;
  ledger.committed = std::max(ledger.committed, head.committed);
  if ((head.flags & BatchHead::kWhole) != 0) ledger.whole_from = head.through;
  extend_tail(ledger, head, changes);
  return {};
}

Result<void> ReplicaStore::open_stream(Ledger& ledger, const BatchHead& head) {
  if ((head.flags & BatchHead::kFresh) != 0) {
    discard(ledger);
  } else if ((head.flags & BatchHead::kResumed) == 0 || !ledger.whole_from) {
    return fail(stream_unknown());
  }
  ledger.stream = head.stream;
  ledger.following = true;
  ledger.number = 0;
  return {};
}

// Nearly all that a change touches is out of the cache, so it is asked for a few changes ahead.
bool ReplicaStore::apply_all(unsigned shard, Bytes changes) {
  constexpr std::size_t kAhead = 2;
  std::vector<KeptEntry>& items = ledgers_[shard].items;
  batch_.clear();
  while (const auto change = take_change(changes, site_.cluster_config())) {
    const ItemId id = batch_.emplace_back(*change).record.item;
    if (id >= items.size()) items.resize(id + std::size_t{1});
    __builtin_prefetch(&items[id]);
  }
  if (!changes.empty()) return false;
  for (const Change& change : batch_) items[change.record.item].prefetch_head();
  const unsigned position = ledgers_[shard].position;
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
  Ledger& ledger = ledgers_[shard];
  const Record& record = change.record;
  const unsigned position = ledger.position;
  KeptEntry& kept = ledger.items[record.item];
  const bool keeps = record.flags != Record::kErased && position < depth_of(record.entry.scheme);
  const bool enters = keeps && in_coded_heap(record);
  const bool leaves = !kept.empty() && kept.in_coded_heap();
  const bool stays = enters && leaves && kept.header().scheme == record.entry.scheme &&
                     kept.coded() == record.coded;

  if (enters) {
    Parity& heap = parity(record.entry.scheme, position);
    if (!stays) heap.cover(shard, record.coded);
    heap.update(shard, record.coded, change.fresh);
    ++ledger.coded_items;
  }
  if (leaves) {
    Parity& heap = parity(kept.header().scheme, position);
    if (!change.stale.empty()) heap.update(shard, record.stale_coded, change.stale);
    if (!stays) heap.uncover(shard, kept.coded());
    --ledger.coded_items;
  }
  if (!kept.empty()) {
    kept_bytes_[kept.header().scheme] -= kept.cost();
    --ledger.kept_items;
  }
  if (keeps) {
    kept.assign(change);
    kept_bytes_[record.entry.scheme] += kept.cost();
    ++ledger.kept_items;
  } else {
    kept = KeptEntry();
  }
}

void ReplicaStore::extend_tail(Ledger& ledger, const BatchHead& head, Bytes changes) {
  while (!ledger.tail.empty() && ledger.tail.front().through <= head.unwanted) {
    Batch batch = ledger.tail.pop();
    ledger.dropped_through = std::max(ledger.dropped_through, batch.through);
    buffers_.give_back(std::move(batch.changes));
  }
  if (changes.empty()) return;
  if (head.through <= head.unwanted) {
    ledger.dropped_through = head.through;
    return;
  }
  ledger.tail.push({head.through, buffers_.take()});
  ledger.tail.back().changes.assign(text_of(changes));
}

// Without the values, one shard's share cannot be taken out of a parity. So the parities go, and
// every home describes its keys again.
void ReplicaStore::discard(Ledger& ledger) {
  if (ledger.coded_items > 0) {
    discard_all();
  } else {
    forget(ledger);
  }
}

void ReplicaStore::forget(Ledger& ledger) {
  for (const KeptEntry& kept : ledger.items) {
    if (!kept.empty()) kept_bytes_[kept.header().scheme] -= kept.cost();
  }
  Ledger empty;
  empty.position = ledger.position;
  empty.term = ledger.term;
  empty.stream = ledger.stream;
  ledger = std::move(empty);
}

void ReplicaStore::discard_all() {
  parities_.clear();
  for (Ledger& ledger : ledgers_) forget(ledger);
}

Parity& ReplicaStore::parity(SchemeCode scheme, unsigned position) {
  return parities_.try_emplace(scheme, scheme_of(scheme), ledgers_.size(), position).first->second;
}

void ReplicaStore::report(NodeCondition& condition) const {
  for (unsigned shard = 0; shard < ledgers_.size(); ++shard) {
    if (ledgers_[shard].whole_from) condition.whole_shards |= only(shard);
    if (ledgers_[shard].kept_items > 0) condition.occupied_shards |= only(shard);
  }
}

void ReplicaStore::report(NodeStatus& status) const {
  for (SchemeStatus& row : status.schemes) {
    const SchemeCode scheme = code_of(row.scheme);
    if (kept_bytes_.contains(scheme)) row.redundant_bytes += kept_bytes_.at(scheme);
    if (parities_.contains(scheme)) row.redundant_bytes += parities_.at(scheme).bytes();
  }
  const auto filling = [this](const Ledger& ledger) {
    return ledger.position < follower_count(site_.cluster_config()) && !ledger.whole_from;
  };
  if (status.state == NodeState::kReady && std::ranges::any_of(ledgers_, filling)) {
    status.state = NodeState::kRepairing;
  }
}

}  // namespace nessie::internal
