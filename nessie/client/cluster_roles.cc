// How a client of a store with etcd renews its read leases and follows changes of role.

#include "client/cluster.h"

namespace nessie::internal {
namespace {

/// A node that takes this long to answer may have been replaced.
constexpr Duration kSuspectAfter = std::chrono::milliseconds(100);
constexpr Duration kCheckInterval = std::chrono::milliseconds(40);
/// The interval between checks while no operation is waiting.
constexpr Duration kIdleCheckInterval = std::chrono::seconds(2);
constexpr Duration kReadLeaseRetryInterval = std::chrono::milliseconds(20);
constexpr Duration kMaxReadLease = std::chrono::hours(1);
/// A node that has given its role up refuses a write at once, and then it can be made elsewhere.
/// Hanging up first would leave its outcome unknown.
constexpr Duration kAwaitRefusalsFor = std::chrono::milliseconds(400);
/// Fetches from a silent node stay open until their deadline.
constexpr unsigned kMaxOpenFetches = 128;

}  // namespace

void Cluster::track_roles(Time now) {
  const ShardMapCache& shard_map_cache = *context_.shard_map_cache;
  const bool fixed = context_.has_fixed_map();
  if (!fixed && shard_map_cache.revision() != revision_) follow_shard_map();
  close_retired_links(now);
  bool suspect = false;
  bool behind = heard_revision_ > revision_;
  for (unsigned node = 0; node < context_.nodes(); ++node) {
    NodeConnection* const current = link(node);
    suspect = suspect || current == nullptr;
    if (current == nullptr) continue;
    const NodeConnection::ReadLease& read_lease = current->read_lease;
    // Asking is also how a silent node is noticed, so whatever waits for it counts as use.
    const bool in_use = read_lease.used || current->expects_reply() || current->busy();
    if (!read_lease.asking && now >= read_lease.renew_at && in_use) {
      context_.scheduler.spawn(renew_read_lease(*current));
    }
    const bool slow = read_lease.asking && now - read_lease.asked_at > kSuspectAfter;
    suspect = suspect || read_lease.withheld || slow;
    waiting_ = waiting_ || slow;
    behind = behind || current->closing();
  }
  if (fixed || (!suspect && !behind)) return;
  if (now - checked_at_ <
      (waiting_ || connection_waiters_ > 0 || behind ? kCheckInterval : kIdleCheckInterval))
    return;
  checked_at_ = now;
  waiting_ = false;
  check_shard_map(behind);
}

// A new connection may cost a TLS handshake, so an open one is first asked for its revision.
void Cluster::check_shard_map(bool behind) {
  ++checks_;
  NodeConnection* healthy = nullptr;
  for (std::size_t i = 0; i < context_.nodes(); ++i) {
    NodeConnection* const current = link(static_cast<unsigned>((checks_ + i) % context_.nodes()));
    if (current == nullptr || current->read_lease.asking) continue;
    if (!current->read_lease.withheld) {
      healthy = current;
    } else if (!behind) {
      context_.scheduler.spawn(renew_read_lease(*current));
    }
  }
  if (healthy != nullptr && !behind) {
    context_.scheduler.spawn(renew_read_lease(*healthy));
  } else if (open_fetches_ < kMaxOpenFetches) {
    const ShardMap shard_map = context_.shard_map_cache->shard_map();
    const std::size_t entry = healthy != nullptr ? shard_map.node_of(healthy->number()) : checks_;
    context_.scheduler.spawn(
        fetch_shard_map(shard_map.nodes[entry % shard_map.nodes.size()].address));
  }
}

void Cluster::follow_shard_map() {
  const ShardMap shard_map = context_.shard_map_cache->shard_map();
  revision_ = shard_map.revision;
  const std::size_t shards_before = std::exchange(context_.shards, shard_map.shards);
  context_.data_nodes = shard_map.data_nodes();
  context_.generation = shard_map.generation;
  const ShardMap::Node nobody;
  for (unsigned node = 0; node < std::max(shards_before, context_.shards); ++node) {
    Peer& peer = peers_[node];
    const ShardMap::Node& entry =
        node < shard_map.shards ? shard_map.nodes[shard_map.node_of(node)] : nobody;
    if (peer.since == entry.since && peer.address == entry.address) continue;
    if (NodeConnection* const old = std::exchange(peer.link, nullptr)) {
      retiring_.push_back({old, old->pin(), context_.scheduler.now() + kAwaitRefusalsFor});
      update_placement();
    }
    peer.address = entry.address;
    peer.since = entry.since;
    peer.dialling = false;
    peer.failure.reset();
    context_.scheduler.notify(&peer);
  }
}

void Cluster::close_retired_links(Time now) {
  std::erase_if(retiring_, [now](const RetiringLink& old) {
    if (old.link->expects_reply() && now < old.until) return false;
    old.link->close(Error(Errc::kClosed, "the node has been replaced"));
    return true;
  });
}

Task<> Cluster::renew_read_lease(NodeConnection& link) {
  const Pin pin = link.pin();
  NodeConnection::ReadLease& read_lease = link.read_lease;
  WaitGroup group(context_.scheduler, context_.deadline());
  // The node's answer counts from some later moment, so counting from this one errs early.
  read_lease.asked_at = context_.scheduler.now();
  read_lease.asking = true;
  read_lease.used = false;
  const ReadLeaseRequest request;
  const Result<ReadLeaseRequest::Reply> answer = co_await link.call(group, request);
  const ReadLeaseRequest::Reply reply = answer.value_or(ReadLeaseRequest::Reply());

  const Duration granted = std::clamp<Duration>(Duration(reply.duration_ns), {}, kMaxReadLease);
  read_lease.asking = false;
  read_lease.withheld = granted == Duration::zero();
  if (!read_lease.withheld) read_lease.wiped = reply.wiped != 0;
  // The margin covers a clock here that runs slower than the node's.
  read_lease.until = std::max(read_lease.until, read_lease.asked_at + granted - granted / 64);
  read_lease.renew_at = read_lease.asked_at + std::max(granted / 2, kReadLeaseRetryInterval);
  heard_revision_ = std::max(heard_revision_, reply.revision);
  context_.scheduler.notify(&read_lease);
}

Task<Result<void>> Cluster::await_read_lease(WaitGroup& group, NodeConnection& link) {
  const NodeConnection::ReadLease& read_lease = link.read_lease;
  while (context_.scheduler.now() >= read_lease.until) {
    if (!link.open() || group.overdue()) {
      co_return fail(Errc::kPeerLost,
                     context_.has_fixed_map()
                         ? "unavailable: the key's node is silent"
                         : "unavailable: the key's node is silent, or has lost touch with etcd");
    }
    waiting_ = true;
    if (!read_lease.asking && context_.scheduler.now() >= read_lease.renew_at) {
      context_.scheduler.spawn(renew_read_lease(link));
    }
    co_await group.sleep(kReadLeaseRetryInterval, &read_lease);
  }
  co_return Result<void>();
}

Task<> Cluster::fetch_shard_map(std::string address) {
  Pin open(open_fetches_);
  const DescribeRequest request;
  const Result<std::string> body = co_await call_once(std::move(address), request);
  const Result<Description> description =
      body ? decode_description(bytes_of(*body)) : fail(body.error());
  if (description && context_.shard_map_cache->merge(description->shard_map)) {
    ++shard_maps_heard_;
    follow_shard_map();
  }
  open = {};
  context_.scheduler.notify(&shard_maps_heard_);
}

Task<> Cluster::refresh_shard_map(WaitGroup& group) {
  const std::uint64_t heard = shard_maps_heard_;
  const ShardMap shard_map = context_.shard_map_cache->shard_map();
  for (const ShardMap::Node& entry : shard_map.nodes)
    context_.scheduler.spawn(fetch_shard_map(entry.address));
  while (shard_maps_heard_ == heard && open_fetches_ > 0 && !group.overdue()) {
    co_await group.wait_for(&shard_maps_heard_);
  }
}

}  // namespace nessie::internal
