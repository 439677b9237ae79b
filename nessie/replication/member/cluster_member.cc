#include "replication/member/cluster_member.h"

#include <algorithm>

#include "format/address.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

constexpr Duration kTickInterval = std::chrono::milliseconds(200);
constexpr Duration kMaxWindDown = std::chrono::seconds(5);

Result<void> edit_cluster_config(ClusterConfig& cluster_config, ConfigChange amendment,
                                 Scheme scheme, const MembershipView& standing) {
  switch (amendment) {
    case ConfigChange::kCreate:
      return cluster_config.create(scheme);
    case ConfigChange::kSetDefault:
      return cluster_config.set_default(scheme);
    case ConfigChange::kClose:
      return cluster_config.close(scheme);
    case ConfigChange::kRemove:
      return cluster_config.remove(scheme);
    case ConfigChange::kAcceptLoss:
      for (ToleranceRecord& inventory : cluster_config.inventories) inventory.wiped = 0;
      for (const MemberId holder : standing.irreplaceable) {
        if (const auto role = cluster_config.role_of(holder)) cluster_config.vacate(*role);
      }
      return {};
    case ConfigChange::kCatchUp:
      return {};
  }
  return fail(unknown_request());
}

}  // namespace

ClusterMember::ClusterMember(rocketnet::Worker& worker, const NodeOptions& options,
                             Membership& membership, rocketnet::Region region,
                             const NodeInfo& facts, std::string address)
    : site_{worker, options, membership},
      region_(std::move(region)),
      facts_(facts),
      address_(std::move(address)) {
  site_.needs_tls = demands_tls({address_});
  if (!site_.standing->role) rocketnet::log(rocketnet::LogLevel::kInfo, "spare");
}

ClusterMember::~ClusterMember() { site_.scheduler.cancel_all(); }

bool ClusterMember::follow_standing() {
  site_.standing = site_.membership.standing();
  if (site_.standing->deposed && !departure_) return false;
  peers_.follow_standing();
  if (site_.standing->role && !replica_store_) take_role(*site_.standing->role);
  return true;
}

void ClusterMember::take_role(unsigned role) {
  const unsigned data_nodes = site_.cluster_config().data_nodes;
  rocketnet::log(rocketnet::LogLevel::kInfo, "role " + site_.cluster_config().name_of(role));
  site_.role = role;
  site_.term = facts_.since = site_.cluster_config().roles[role].since;
  facts_.number = static_cast<std::uint8_t>(role);
  replica_store_.emplace(site_);
  rocketnet::Region region = std::exchange(region_, {});
  if (role < data_nodes) shard_.emplace(site_, peers_.lines(), std::move(region), facts_);
}

void ClusterMember::advance() {
  if (draining_) depart();
  Scheduler& scheduler = site_.scheduler;
  scheduler.time_passed();
  const Time now = scheduler.now();
  if (now >= ticked_at_ + kTickInterval) tick(now);
  peers_.tick(now);
  if (shard_) shard_->donor().tick(now);
  scheduler.wake_sleepers();
  while (scheduler.run_ready()) continue;
  Time next = ticked_at_ + kTickInterval;
  // One that has given its role up has nothing more to say to the followers.
  if (shard_ && !site_.standing->deposed) next = std::min(next, shard_->advance(now));
  advance_at_ = scheduler.has_ready() ? now : std::min(next, scheduler.next_wakeup());
}

Duration ClusterMember::time_to_next_deadline() {
  return std::max<Duration>(advance_at_ - site_.worker.now(), {});
}

void ClusterMember::tick(Time now) {
  // Time in which this thread did not run says nothing of the others.
  const Duration elapsed = std::min(now - std::exchange(ticked_at_, now), 2 * kTickInterval);
  peers_.check_pulse(elapsed);
  if (shard_) shard_->donor().check_pulse(elapsed);
  site_.membership.report(self().condition, peers_.dead());
}

Member ClusterMember::self() const {
  Member member{site_.membership.id(), address_};
  NodeCondition& condition = member.condition;
  condition.serving = replica_store_.has_value();
  condition.stopping = departure_.has_value();
  condition.unreachable = peers_.unreachable();
  condition.unheard = peers_.unheard();
  if (replica_store_) replica_store_->report(condition);
  if (shard_) shard_->report(condition);
  return member;
}

Departure& ClusterMember::depart() {
  if (departure_) return *departure_;
  peers_.watch_all();
  departure_.emplace(
      site_, peers_, shard_, [this] { return self(); }, probers_);
  site_.membership.report(self().condition, peers_.dead());
  return *departure_;
}

Result<void> ClusterMember::drain() {
  // This may be called from a worker's handler, so `advance` starts the departure.
  draining_ = true;
  return departure_ ? departure_->progress() : fail(asking_the_others());
}

Duration ClusterMember::begin_stop() {
  depart().hurry();
  advance_at_ = {};
  return kMaxWindDown;
}

bool ClusterMember::handle(Caller& caller, const RpcMessage& message) {
  if (message.as<ReadLeaseRequest>()) {
    grant_trust(Responder(caller, message));
  } else if (const auto amendment = message.as<AmendRequest>()) {
    amend(Responder(caller, message), *amendment);
  } else if (const std::optional<Envelope> from = envelope_of(message)) {
    receive_from_node(caller, *from, message);
  } else {
    return false;
  }
  return true;
}

void ClusterMember::receive_from_node(Caller& caller, const Envelope& from,
                                      const RpcMessage& message) {
  const Responder responder(caller, message);
  if (const auto batch = message.as<BatchHead>()) {
    Result<void> taken = check_addressee(from);
    if (taken) taken = replica_store_->append(from, *batch, message.body);
    const std::uint32_t error = taken ? 0 : static_cast<std::uint32_t>(taken.error().code());
    caller.post(RpcMessage::of(AppendAck{batch->number, batch->stream, error}));
  } else if (const auto heartbeat = message.as<Heartbeat>()) {
    note_heartbeat(*heartbeat);
    caller.post(RpcMessage::of(HeartbeatAck{site_.membership.id()}));
  } else if (const auto probe = message.as<ProbeRequest>()) {
    answer_probe(responder, *probe);
  } else if (const auto unpin = message.as<UnpinNotice>()) {
    if (check_addressee(from) && shard_) shard_->unpin(from.shard, unpin->request);
  } else {
    Result<std::string> reply = answer_node(from, message);
    responder.respond(reply);
    if (reply) site_.replies.give_back(std::move(*reply));
  }
}

Result<void> ClusterMember::check_addressee(const Envelope& from) {
  if (replica_store_ && from.addressee == site_.term) return {};
  site_.membership.refresh();
  return fail(Errc::kPeerLost, "the node does not hold that role");
}

Result<std::string> ClusterMember::answer_node(const Envelope& from, const RpcMessage& message) {
  if (const auto step = message.as<HandOverRequest>())
    return answer_successor(from, *step, message.body);
  if (auto held = check_addressee(from); !held) return fail(held.error());
  const auto data = message.as<DataRequest>();
  if (!data) return replica_store_->answer(from, message);
  if (!shard_) return fail(not_a_home());
  return shard_->lend(from.shard, *data, message.body);
}

void ClusterMember::note_heartbeat(const Heartbeat& heartbeat) {
  const MembershipView& standing = *site_.standing;
  const bool known = standing.is_present(heartbeat.sender);
  if (heartbeat.epoch > standing.cluster_config.epoch || !known) site_.membership.refresh();
  if (probers_.insert(heartbeat.sender).second) {
    std::erase_if(probers_,
                  [&](MemberId id) { return id != heartbeat.sender && !standing.is_present(id); });
  }
}

void ClusterMember::answer_probe(const Responder& responder, const ProbeRequest& probe) {
  note_heartbeat(probe.from);
  const bool known = site_.standing->is_present(probe.from.sender);
  const std::optional<unsigned> role = site_.cluster_config().role_of(probe.from.sender);
  if ((probe.flags & ProbeRequest::kHoldWrites) != 0 && role) peers_.lines()[*role]->note_leaving();
  if ((probe.flags & ProbeRequest::kStoreStops) != 0 && (known || role) && departure_) {
    departure_->note_store_stops();
  }
  responder.respond(encode_member(self()));
}

Result<std::string> ClusterMember::answer_successor(const Envelope& from,
                                                    const HandOverRequest& request, Bytes body) {
  if (request.donor != site_.membership.id() || !departure_ || !departure_->donating() ||
      from.shard != site_.role || from.term <= site_.term) {
    return fail(Errc::kPeerLost, "the node is not handing that role over");
  }
  if (request.step == HandOverRequest::kList) return shard_->list_keys(request.start);
  if (request.step == HandOverRequest::kFetch) return shard_->copy_values(body, request.start);
  departure_->note_released();
  return std::string();
}

Description ClusterMember::describe() {
  return {shard_ ? shard_->shard().index().info() : facts_, shard_map()};
}

ShardMap ClusterMember::shard_map() const {
  const ClusterConfig& cluster_config = site_.cluster_config();
  ShardMap shard_map{.store_name = site_.options.cluster.name,
                     .store_id = cluster_config.store,
                     .write_policy = WritePolicy::kOwned,
                     .shards = cluster_config.data_nodes,
                     .roles = static_cast<std::uint32_t>(cluster_config.roles.size()),
                     .revision = site_.standing->revision};
  for (const Role& role : cluster_config.roles) {
    shard_map.nodes.push_back({role.holder != 0 ? role.address : "", role.since});
  }
  for (const Member& member : site_.standing->present) {
    if (!cluster_config.role_of(member.id)) shard_map.nodes.push_back({member.address});
  }
  return shard_map;
}

void ClusterMember::grant_trust(const Responder& responder) {
  const Time now = site_.worker.now();
  const Duration left =
      shard_ && shard_->check_serving(now) ? site_.standing->serve_until - now : Duration();
  responder.reply(ReadLeaseRequest::Reply{.duration_ns = left.count(),
                                          .revision = site_.standing->revision,
                                          .wiped = shard_ && shard_->wiped() ? 1U : 0U});
}

void ClusterMember::amend(Responder responder, const AmendRequest& request) {
  const std::uint64_t ticket = ++amendments_;
  amenders_.emplace(ticket, std::move(responder));
  site_.membership.amend(
      [amendment = request.change, scheme = scheme_of(request.scheme),
       standing = site_.standing](ClusterConfig& cluster_config) {
        return edit_cluster_config(cluster_config, amendment, scheme, *standing);
      },
      [this, ticket](const Result<void>& result) {
        site_.standing = site_.membership.standing();
        amenders_.extract(ticket).mapped().respond(result.map([] { return std::string(); }));
      });
}

NodeStatus ClusterMember::status() {
  const ClusterConfig& cluster_config = site_.cluster_config();
  NodeStatus status{
      .address = {}, .statistics = {}, .role = NodeRole::kSpare, .epoch = cluster_config.epoch};
  for (const Catalogue::Entry& entry : cluster_config.catalogue.entries) {
    status.schemes.push_back(
        {entry.scheme, entry.scheme == cluster_config.catalogue.default_scheme});
  }
  const MembershipView& standing = *site_.standing;
  if (replica_store_ && !standing.deposed) {
    status.role = shard_ ? NodeRole::kData : NodeRole::kRedundant;
    status.number = site_.role - (shard_ ? 0 : cluster_config.data_nodes);
    if (shard_) shard_->report(status);
    replica_store_->report(status);
  }
  if (status.state != NodeState::kRecovering) {
    if (departure_) status.state = NodeState::kStopping;
    if (standing.is_unreachable(site_.membership.id())) status.state = NodeState::kUnreachable;
  }
  if (cut_off()) status.state = NodeState::kCutOff;
  return status;
}

bool ClusterMember::cut_off() const {
  const MembershipView& standing = *site_.standing;
  return site_.worker.now() >= (standing.role ? standing.serve_until : standing.fresh_until);
}

Result<void> ClusterMember::check_health() const {
  if (cut_off()) return fail(out_of_touch());
  if (site_.standing->is_unreachable(site_.membership.id())) {
    return fail(Errc::kPeerLost, "the store's nodes cannot reach this one at " + address_ +
                                     ", or it cannot reach them; check --self and the network");
  }
  if (shard_ && !site_.standing->deposed && shard_->recovering()) {
    return fail(Errc::kWouldBlock, "the node is taking over a role, and does not serve yet");
  }
  return {};
}

Result<void> ClusterMember::check_ready() const {
  const MembershipView& standing = *site_.standing;
  bool needs_spare = false;
  bool has_spare = false;
  for (const Member& member : standing.present) {
    if (member.condition.stopping || standing.is_unreachable(member.id)) {
      return fail(Errc::kWouldBlock, "node " + member.address + " is " +
                                         (member.condition.stopping ? "stopping" : "unreachable"));
    }
    needs_spare = needs_spare || member.condition.has_unprotected_keys();
    has_spare = has_spare || !standing.cluster_config.role_of(member.id);
  }
  if (auto whole = check_whole(standing.cluster_config, standing.present); !whole) return whole;
  if (needs_spare && !has_spare && !site_.accepts_loss() && standing.present.size() > 1) {
    return fail(Errc::kWouldBlock,
                "there is no spare to take keys under the scheme none; start one more node");
  }
  // A node that has crashed keeps its lease for a while.
  const auto hears_all = [](const Member& member) {
    return member.condition.unheard && member.condition.unheard->empty();
  };
  if (peers_.unheard().empty() && std::ranges::all_of(standing.present, hears_all)) return {};
  return fail(Errc::kWouldBlock, "some node of the store does not answer; see `nessie status`");
}

}  // namespace nessie::internal
