#include "shard/owned_shard.h"

#include <algorithm>

#include "replication/home/takeover.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

/// After this the client is told to ask again, so that it knows that nothing was done.
constexpr Duration kMaxWait = milliseconds(500);
constexpr Duration kRetryParkedEvery = milliseconds(5);
constexpr Duration kIdleAdvanceEvery = milliseconds(50);
constexpr std::size_t kMaxParked = 65536;
constexpr std::size_t kMaxParkedBytes = 2 * kMaxValueBytes;

Error kept_waiting() {
  return {Errc::kPeerLost,
          "unavailable: the key's node is waiting for another node, for etcd, or for the value's "
          "repair"};
}

}  // namespace

OwnedShard::OwnedShard(NodeContext& site, Lines& lines, rocketnet::Region region,
                       const NodeInfo& facts)
    : site_(site),
      table_(std::move(region), facts, site.cluster_config()),
      replicator_(site, table_, lines),
      loss_tracker_(site, table_, replicator_),
      writer_(table_, replicator_),
      donor_(site),
      repairer_(site, lines, table_, replicator_, writer_, donor_) {
  site.scheduler.spawn(begin());
}

Task<> OwnedShard::begin() {
  const Result<void> done = co_await take_over(site_, table_, replicator_, loss_tracker_, donor_);
  if (!done) {
    rocketnet::log(rocketnet::LogLevel::kError,
                   done.error().within("cannot take the role over; stop this node").message());
    failed_ = true;
    co_return;
  }
  taken_over_ = true;
  repairer_.start();
  site_.scheduler.spawn(release_donor());
  co_await expire_for_ever();
}

Task<> OwnedShard::release_donor() {
  while (!donor_.gone() && table_.unrestored() > 0) co_await site_.pause(milliseconds(10));
  co_await donor_.release();
}

bool OwnedShard::depends_on_donor() {
  return !site_.accepts_loss() && !donor_.gone() && (!taken_over_ || table_.unrestored() > 0) &&
         (site_.cluster_config().inventories[site_.role].depths & 1) != 0;
}

Error OwnedShard::why_not_serving() const {
  if (stopping_) return {Errc::kPeerLost, "unavailable: the key's node is stopping"};
  if (recovering()) {
    return {Errc::kPeerLost, "unavailable: the key's node is still taking over"};
  }
  return {Errc::kPeerLost,
          "unavailable: the key's node has lost touch with etcd; check that etcd is running"};
}

OwnedShard::Turn OwnedShard::refuse(const Request& request, const Error& error) {
  request.responder.refuse(error);
  return Turn::kDone;
}

void OwnedShard::operate(Responder responder, const Message& message, Bytes key, Bytes value) {
  ++table_.counts.requests;
  Request request{std::move(responder), message, text_of(key), value, Clock::now()};
  if (attempt(request, request.arrived) == Turn::kDone) return;
  if (parked_.size() >= kMaxParked || parked_bytes_ + value.size() > kMaxParkedBytes) {
    refuse(request, kept_waiting());
    return;
  }
  std::vector<std::byte> storage(key.begin(), key.end());
  storage.insert(storage.end(), value.begin(), value.end());
  request.key = text_of(Bytes(storage).first(key.size()));
  request.value = Bytes(storage).subspan(key.size());
  parked_bytes_ += storage.size();
  parked_.push_back({std::move(request), std::move(storage)});
}

void OwnedShard::retry_parked(Time now) {
  retry_at_ = now + kRetryParkedEvery;
  std::erase_if(parked_, [&](Parked& parked) {
    if (attempt(parked.request, Clock::now()) == Turn::kWait) {
      if (now - parked.request.arrived < kMaxWait + 4 * Duration(table_.facts().grace_ns))
        return false;
      refuse(parked.request, kept_waiting());
    }
    parked_bytes_ -= parked.storage.size();
    return true;
  });
}

Time OwnedShard::advance(Time now) {
  bool stirred = taken_over_ && writer_.commit();
  stirred = table_.recycle(now) || stirred;
  stirred = repairer_.progressed() || stirred;
  if (taken_over_) loss_tracker_.tick(now);
  if (!parked_.empty() && (stirred || now >= retry_at_)) retry_parked(now);
  if (replicator_.flush(now)) return now;
  if (parked_.empty()) return now + kIdleAdvanceEvery;
  return std::min(retry_at_, table_.recycle_at());
}

void OwnedShard::report(NodeCondition& condition) const {
  condition.serving = !recovering();
  condition.restored = taken_over_ && table_.unrestored() == 0;
  condition.depths = loss_tracker_.held();
}

void OwnedShard::report(NodeStatus& status) {
  status.statistics = table_.measure();
  status.statistics->wiped = wiped() ? 1 : 0;
  for (const auto& [scheme, group] : table_.groups()) {
    status.statistics->lost_keys += group.tally.lost_keys;
    auto row = std::ranges::find(status.schemes, scheme_of(scheme), &SchemeStatus::scheme);
    if (row == status.schemes.end() && group.tally.keys == 0) continue;
    if (row == status.schemes.end()) row = status.schemes.insert(row, {scheme_of(scheme)});
    for (const auto count : kSchemeCounts) (*row).*count += group.tally.*count;
  }
  for (SchemeStatus& row : status.schemes) {
    for (unsigned position = 0; position < row.scheme.extra; ++position) {
      const PeerClient& line = replicator_.line(position);
      const bool reliable = replicator_.whole(position) && line.up() &&
                            site_.standing->is_present(line.holder().holder);
      row.tolerance += reliable ? 1 : 0;
    }
    if (row.unrestored_keys > 0 && row.tolerance > 0) --row.tolerance;
    row.wiped_homes = loss_tracker_.wiped() >> row.scheme.extra & 1;
  }
  if (recovering()) {
    status.state = NodeState::kRecovering;
  } else if (table_.unrestored() > 0) {
    status.state = NodeState::kRepairing;
  }
}

}  // namespace nessie::internal
