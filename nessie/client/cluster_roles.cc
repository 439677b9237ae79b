// How a client of a store with etcd keeps up with who holds each role, and for how long.

#include "client/cluster.h"

namespace nessie::internal {
namespace {

/// A node that takes this long to answer may have been replaced.
constexpr Duration kSuspectAfter = std::chrono::milliseconds(100);
constexpr Duration kEnquireEvery = std::chrono::milliseconds(40);
/// While no operation is held up.
constexpr Duration kIdleEnquireEvery = std::chrono::seconds(2);
constexpr Duration kAskForTrustAgainAfter = std::chrono::milliseconds(20);
constexpr Duration kMaxTrust = std::chrono::hours(1);
/// A node that has given its role up refuses a write at once, and then it can be made elsewhere.
/// Hanging up first would leave its outcome unknown.
constexpr Duration kAwaitRefusalsFor = std::chrono::milliseconds(400);
/// Those to a silent node stay open until their deadline.
constexpr unsigned kMaxOpenConsultations = 128;

}  // namespace

void Cluster::watch_succession(Time now) {
  const ShardMapCache& shard_map_cache = *context_.shard_map_cache;
  if (shard_map_cache.revision() != revision_) follow_shard_map();
  close_retired_links(now);
  bool doubtful = false;
  for (unsigned node = 0; node < peers_.size(); ++node) {
    NodeConnection* const current = link(node);
    doubtful = doubtful || current == nullptr;
    if (current == nullptr) continue;
    const NodeConnection::ReadLease& trust = current->trust;
    // Asking is also how a silent node is noticed, so whatever waits for it counts as use.
    const bool in_use = trust.used || current->expects_reply() || current->busy();
    if (!trust.asking && now >= trust.renew_at && in_use) {
      context_.scheduler.spawn(renew_trust(*current));
    }
    const bool slow = trust.asking && now - trust.asked_at > kSuspectAfter;
    doubtful = doubtful || trust.withheld || slow;
    held_up_ = held_up_ || slow;
  }
  const bool behind = heard_revision_ > revision_;
  if (!doubtful && !behind) return;
  if (now - enquired_at_ <
      (held_up_ || reaching_ > 0 || behind ? kEnquireEvery : kIdleEnquireEvery))
    return;
  enquired_at_ = now;
  held_up_ = false;
  enquire(behind);
}

// A new connection may cost a TLS handshake, so the open ones are asked first whether there is
// news.
void Cluster::enquire(bool behind) {
  ++enquiries_;
  NodeConnection* sound = nullptr;
  for (std::size_t i = 0; i < peers_.size(); ++i) {
    NodeConnection* const current = link(static_cast<unsigned>((enquiries_ + i) % peers_.size()));
    if (current == nullptr || current->trust.asking) continue;
    if (!current->trust.withheld) {
      sound = current;
    } else if (!behind) {
      context_.scheduler.spawn(renew_trust(*current));
    }
  }
  if (sound != nullptr && !behind) {
    context_.scheduler.spawn(renew_trust(*sound));
  } else if (open_consultations_ < kMaxOpenConsultations) {
    const ShardMap shard_map = context_.shard_map_cache->shard_map();
    const std::size_t post =
        sound != nullptr ? sound->number() : enquiries_ % shard_map.nodes.size();
    context_.scheduler.spawn(consult(shard_map.nodes[post].address));
  }
}

void Cluster::follow_shard_map() {
  const ShardMap shard_map = context_.shard_map_cache->shard_map();
  revision_ = shard_map.revision;
  for (unsigned node = 0; node < peers_.size(); ++node) {
    Peer& peer = peers_[node];
    const ShardMap::Node& post = shard_map.nodes[node];
    if (peer.since == post.since && peer.address == post.address) continue;
    if (NodeConnection* const old = std::exchange(peer.link, nullptr)) {
      retiring_.push_back({old, old->pin(), context_.scheduler.now() + kAwaitRefusalsFor});
      survey();
    }
    peer.address = post.address;
    peer.since = post.since;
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

Task<> Cluster::renew_trust(NodeConnection& link) {
  const Pin pin = link.pin();
  NodeConnection::ReadLease& trust = link.trust;
  WaitGroup fiber(context_.scheduler, context_.deadline());
  // The node's answer counts from some later moment, so counting from this one errs early.
  trust.asked_at = context_.scheduler.now();
  trust.asking = true;
  trust.used = false;
  const ReadLeaseRequest request;
  const Result<ReadLeaseRequest::Reply> answer = co_await link.call(fiber, request);
  const ReadLeaseRequest::Reply reply = answer.value_or(ReadLeaseRequest::Reply());

  const Duration granted = std::clamp<Duration>(Duration(reply.duration_ns), {}, kMaxTrust);
  trust.asking = false;
  trust.withheld = granted == Duration::zero();
  if (!trust.withheld) trust.wiped = reply.wiped != 0;
  // The margin covers a clock here that runs slower than the node's.
  trust.until = std::max(trust.until, trust.asked_at + granted - granted / 64);
  trust.renew_at = trust.asked_at + std::max(granted / 2, kAskForTrustAgainAfter);
  heard_revision_ = std::max(heard_revision_, reply.revision);
  context_.scheduler.notify(&trust);
}

Task<Result<void>> Cluster::await_trust(WaitGroup& fiber, NodeConnection& link) {
  const NodeConnection::ReadLease& trust = link.trust;
  while (context_.scheduler.now() >= trust.until) {
    if (!link.open() || fiber.overdue()) {
      co_return fail(Errc::kPeerLost,
                     "unavailable: the key's node is silent, or has lost touch with etcd");
    }
    held_up_ = true;
    if (!trust.asking && context_.scheduler.now() >= trust.renew_at) {
      context_.scheduler.spawn(renew_trust(link));
    }
    co_await fiber.sleep(kAskForTrustAgainAfter, &trust);
  }
  co_return Result<void>();
}

Task<> Cluster::consult(std::string address) {
  Pin open(open_consultations_);
  const DescribeRequest request;
  const Result<std::string> body = co_await visit(std::move(address), request);
  const Result<Description> description =
      body ? decode_description(bytes_of(*body)) : fail(body.error());
  if (description && context_.shard_map_cache->merge(description->shard_map)) {
    ++shard_maps_heard_;
    follow_shard_map();
  }
  open = {};
  context_.scheduler.notify(&shard_maps_heard_);
}

Task<> Cluster::catch_up(WaitGroup& fiber) {
  const std::uint64_t heard = shard_maps_heard_;
  const ShardMap shard_map = context_.shard_map_cache->shard_map();
  for (const ShardMap::Node& post : shard_map.nodes)
    context_.scheduler.spawn(consult(post.address));
  while (shard_maps_heard_ == heard && open_consultations_ > 0 && !fiber.overdue()) {
    co_await fiber.wait_for(&shard_maps_heard_);
  }
}

}  // namespace nessie::internal
