#include "replication/home/replicated_shard.h"

#include <algorithm>

#include "replication/home/takeover.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

StoreShape shape_of(const NodeContext& context) {
  const ClusterConfig& config = context.config();
  return {.id = config.store,
          .shards = config.data_nodes * config.groups,
          .memory_bytes = config.memory_bytes,
          .slots = config.slots,
          .tree_node_bytes = context.hooks.tree_node_bytes.value_or(0),
          .fault = context.hooks.fault};
}

}  // namespace

ReplicatedShard::ReplicatedShard(NodeContext& context, RolePeers& role_peers,
                                 rocketnet::Region region, const NodeInfo& info, HomeImage image)
    : context_(context),
      shard_(context.scheduler, *this, std::move(region), info, shape_of(context),
             context.worker.random_seed()),
      disk_(context.journal == nullptr
                ? nullptr
                : std::make_unique<HomeDisk>(context, index_, info.number % context.config().groups,
                                             std::move(image))),
      replicator_(context, index_, role_peers, disk_.get()),
      loss_tracker_(context, index_, replicator_),
      donor_(context, info.number % context.config().groups),
      repairer_(context, role_peers, index_, replicator_, shard_.log(), donor_) {
  shard_.log().add_sink(replicator_, disk_ ? 0 : 1);
  context.scheduler.spawn(begin());
}

Task<> ReplicatedShard::begin() {
  const Result<void> done =
      co_await take_over(context_, index_, shard_.log(), replicator_, loss_tracker_, donor_);
  if (!done) {
    rocketnet::log(rocketnet::LogLevel::kError,
                   done.error().within("cannot take the role over; stop this node").message());
    failed_ = true;
    co_return;
  }
  shard_.log().continue_after(replicator_.sequence());
  taken_over_ = true;
  repairer_.start();
  while (!donor_.gone() && index_.unrestored() > 0) {
    co_await context_.pause(std::chrono::milliseconds(10));
  }
  co_await donor_.release();
}

bool ReplicatedShard::depends_on_donor() {
  return !context_.accepts_loss() && !donor_.gone() && (!taken_over_ || index_.unrestored() > 0) &&
         donor_.has_unique_keys();
}

Result<void> ReplicatedShard::check_serving(Time now) const {
  if (taken_over_ && !stopping_ && !restrictions_.frozen && context_.view->may_serve(now))
    return {};
  return fail(why_not_serving());
}

Duration ReplicatedShard::grant_read_lease(Time now) {
  if (!check_serving(now)) return {};
  Duration granted = context_.view->serve_until - now;
  if (restrictions_.short_leases) granted = std::min(granted, kShortLease);
  leased_until_ = std::max(leased_until_, now + granted);
  return granted;
}

void ReplicatedShard::restrict(const Restrictions& restrictions) {
  restrictions_ = restrictions;
  shard_.transactions().set_paused(restrictions.paused);
}

bool ReplicatedShard::drained() {
  return shard_.transactions().drained() && index_.inherited_records().empty();
}

Error ReplicatedShard::why_not_serving() const {
  if (restrictions_.frozen) return {Errc::kPeerLost, "unavailable: the store is being resized"};
  if (stopping_) return {Errc::kPeerLost, "unavailable: the key's node is stopping"};
  if (recovering()) {
    return {Errc::kPeerLost, "unavailable: the key's node is still taking over"};
  }
  return {Errc::kPeerLost,
          "unavailable: the key's node has lost touch with etcd; check that etcd is running"};
}

Result<Scheme> ReplicatedShard::choose_scheme(std::optional<Scheme> requested) const {
  const SchemeCatalog& catalog = context_.config().catalog;
  if (!requested) return catalog.default_scheme;
  // A program that names a code goes on working when the store shrinks below its K.
  const bool resized = context_.config().generation != 0;
  const Scheme scheme = resized ? context_.config().narrowed(*requested) : *requested;
  const SchemeCatalog::Entry* const listed = catalog.find(scheme);
  if (listed != nullptr && !listed->closing) return scheme;
  return fail(Errc::kUnsupported, "the store does not have the scheme " + to_string(*requested) +
                                      "; create it with `nessie scheme create`");
}

Time ReplicatedShard::advance(Time now) {
  if (disk_) disk_->collect();
  if (taken_over_) loss_tracker_.tick(now);
  const Time next = shard_.advance(now, repairer_.progressed());
  return replicator_.flush(now) ? now : next;
}

void ReplicatedShard::report(NodeCondition& condition) const {
  condition.serving = !recovering();
  condition.restored = taken_over_ && index_.unrestored() == 0;
  condition.depths = depths();
  if (!disk_) return;
  condition.intact =
      condition.restored || (disk_->intact() && context_.worker.now() >= context_.patient_until);
  condition.held_up = (!taken_over_ || !idle()) && replicator_.lacks_follower();
}

void ReplicatedShard::report(NodeStatus& status) {
  add_statistics(*status.statistics, index_.measure());
  status.statistics->wiped |= wiped() ? 1 : 0;
  for (const auto& [scheme, group] : index_.groups()) {
    status.statistics->lost_keys += group.tally.lost_keys;
    auto row = std::ranges::find(status.schemes, scheme_of(scheme), &SchemeStatus::scheme);
    if (row == status.schemes.end() && group.tally.keys == 0) continue;
    if (row == status.schemes.end()) row = status.schemes.insert(row, {scheme_of(scheme)});
    for (const auto count : kSchemeCounts) (*row).*count += group.tally.*count;
  }
  if (recovering()) {
    status.state = NodeState::kRecovering;
  } else if (index_.unrestored() > 0 && status.state == NodeState::kReady) {
    status.state = NodeState::kRepairing;
  }
}

void ReplicatedShard::report(SchemeStatus& row) {
  unsigned reliable = 0;
  for (unsigned position = 0; position < row.scheme.extra; ++position) {
    const PeerClient& peer = replicator_.peer(position);
    const bool alive = peer.up() && context_.view->is_present(peer.holder().holder);
    reliable += alive && replicator_.in_sync(position) ? 1 : 0;
  }
  row.tolerance = std::min(row.tolerance, reliable);
  row.wiped_homes |= loss_tracker_.wiped() >> row.scheme.extra & 1;
}

}  // namespace nessie::internal
