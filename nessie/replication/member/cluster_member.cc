#include "replication/member/cluster_member.h"

#include <algorithm>

#include "format/address.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

constexpr Duration kTickInterval = std::chrono::milliseconds(200);
constexpr Duration kMaxWindDown = std::chrono::seconds(5);

/// Other changes of the configuration do not concern clients. A revision of 0 is a fixed map's.
std::int64_t map_revision(const ClusterConfig& config) {
  return static_cast<std::int64_t>(config.epoch) + 1;
}

Result<void> edit_cluster_config(ClusterConfig& config, ConfigChange amendment, Scheme scheme,
                                 const MembershipView& view) {
  switch (amendment) {
    case ConfigChange::kCreate:
      return config.create(scheme);
    case ConfigChange::kSetDefault:
      return config.set_default(scheme);
    case ConfigChange::kClose:
      return config.close(scheme);
    case ConfigChange::kRemove:
      return config.remove(scheme);
    case ConfigChange::kAcceptLoss:
      for (ToleranceRecord& record : config.tolerance_records) record.wiped = 0;
      for (ToleranceRecord& record : config.resize.tolerance_records) record.wiped = 0;
      for (const MemberId holder : view.irreplaceable) {
        if (const auto role = config.role_of(holder)) config.vacate(*role);
      }
      return {};
    case ConfigChange::kCatchUp:
      return {};
  }
  return fail(unknown_request());
}

}  // namespace

ClusterMember::ClusterMember(const NodeSetup& setup, Membership& membership,
                             std::vector<ShardRegion> regions)
    : setup_(setup),
      context_{setup.worker, setup.options, membership},
      regions_(std::move(regions)) {
  context_.needs_tls = demands_tls({address_});
  context_.slots = setup.info.layout.slots();
  context_.hooks = setup.hooks;
}

ClusterMember::~ClusterMember() { context_.scheduler.cancel_all(); }

bool ClusterMember::follow_view() {
  context_.view = context_.membership.view();
  if (context_.view->deposed && !departure_) return false;
  peers_.follow_view();
  if (context_.view->role && replica_stores_.empty()) take_role(*context_.view->role);
  for (ReplicatedShard& shard : shards_) {
    shard.shard().index().raise_limits(context_.config().memory_bytes, context_.config().slots);
  }
  return true;
}

void ClusterMember::take_role(unsigned role) {
  ROCKET_CHECK(context_.term == 0);  // A member has one role and one term.
  const ClusterConfig& config = context_.config();
  const Role& taken = config.roles[role];
  using Past = RoleRecord::Past;
  const Past past = taken.disk_behind ? Past::kBehind : Past::kWhole;
  const RoleRecord record{.store = config.store,
                          .generation = config.generation,
                          .term = taken.since,
                          .slots = context_.slots,
                          .role = role,
                          .data_nodes = config.data_nodes,
                          .redundant_nodes = config.redundant_nodes,
                          .groups = config.groups,
                          .past = taken.disk_term < taken.since ? past : Past::kVoid};
  RoleImage image;
  if (setup_.directory == nullptr) {
    ROCKET_CHECK(image.begin_term(record));
  } else if (!open_journal(record, image)) {
    return;
  }
  // That of the next generation is no news until the store switches to it.
  if (context_.view->serve_from != Time::max()) {
    const bool returns = journal_ && record.past != Past::kVoid;
    rocketnet::log(rocketnet::LogLevel::kInfo,
                   "role " + config.name_of(role) + (returns ? ", from the data directory" : ""));
  }
  context_.role = role;
  context_.term = taken.since;
  replica_stores_ = std::move(image.replica_stores);
  for (ReplicaStore& store : replica_stores_) store.attach(context_);
  if (image.homes.empty()) regions_.clear();
  ROCKET_CHECK(regions_.size() == image.homes.size());
  for (unsigned group = 0; group < regions_.size(); ++group) {
    NodeInfo& info = regions_[group].info;
    info.since = context_.term;
    info.number = static_cast<std::uint8_t>(config.shard_of(role, group));
    shards_.emplace_back(context_, peers_.role_peers(group), std::move(regions_[group].region),
                         info, std::move(image.homes[group]));
    shards_.back().shard().set_peers(context_.worker, context_.options, [this] {
      return std::make_shared<ShardMapCache>(shard_map(), context_.needs_tls);
    });
  }
}

std::vector<ShardRegion> ClusterMember::take_regions() {
  return shards_.empty() ? std::exchange(regions_, {}) : std::vector<ShardRegion>();
}

bool ClusterMember::formed() const {
  return context_.term != 0 && std::ranges::all_of(shards_, &ReplicatedShard::formed);
}

std::vector<Shard*> ClusterMember::shards() {
  std::vector<Shard*> all;
  for (ReplicatedShard& shard : shards_) all.push_back(&shard.shard());
  return all;
}

void ClusterMember::advance() {
  if (draining_) depart();
  Scheduler& scheduler = context_.scheduler;
  scheduler.time_passed();
  const Time now = scheduler.now();
  if (now >= ticked_at_ + kTickInterval) tick(now);
  if (journal_) follow_journal(now);
  peers_.tick(now);
  for (ReplicatedShard& shard : shards_) shard.donor().tick(now);
  scheduler.wake_sleepers();
  while (scheduler.run_ready()) continue;
  Time next = ticked_at_ + kTickInterval;
  // One that has given its role up has nothing more to say to the followers.
  if (!context_.view->deposed) {
    for (ReplicatedShard& shard : shards_) next = std::min(next, shard.advance(now));
  }
  if (journal_) {
    const std::uint64_t synced = journal_->synced();
    journal_->advance(now);
    next = journal_->synced() != synced ? now : std::min(next, journal_->next_deadline());
  }
  advance_at_ = scheduler.has_ready() ? now : std::min(next, scheduler.next_wakeup());
}

Duration ClusterMember::time_to_next_deadline() {
  return std::max<Duration>(advance_at_ - context_.worker.now(), {});
}

void ClusterMember::tick(Time now) {
  context_.check_thread();
  context_.thread = std::this_thread::get_id();
  // Time in which this thread did not run says nothing of the others.
  const Duration elapsed = std::min(now - std::exchange(ticked_at_, now), 2 * kTickInterval);
  peers_.check_heartbeat(elapsed);
  for (ReplicatedShard& shard : shards_) shard.donor().check_heartbeat(elapsed);
  context_.membership.report(self().condition, peers_.dead());
}

Member ClusterMember::self() const {
  Member member{context_.membership.id(), address_};
  NodeCondition& condition = member.condition;
  for (std::size_t group = 0; group < replica_stores_.size(); ++group) {
    NodeCondition part{.serving = true};
    replica_stores_[group].report(part);
    if (!shards_.empty()) shards_[group].report(part);
    if (group == 0) condition = part;
    condition.add_group(part);
  }
  condition.generation = context_.config().generation;
  condition.stopping = departure_.has_value();
  condition.unreachable = peers_.unreachable();
  condition.unheard = peers_.unheard();
  return member;
}

Departure& ClusterMember::depart() {
  if (departure_) return *departure_;
  peers_.watch_all();
  departure_.emplace(
      context_, peers_, shards_, [this] { return self(); }, probers_);
  context_.membership.report(self().condition, peers_.dead());
  return *departure_;
}

Result<void> ClusterMember::drain() {
  context_.check_thread();
  // This may be called from a worker's handler, so `advance` starts the departure.
  draining_ = true;
  return departure_ ? departure_->progress() : fail(asking_the_others());
}

Duration ClusterMember::begin_stop() {
  depart().stop_waiting();
  ending_ = true;
  advance_at_ = {};
  return kMaxWindDown;
}

bool ClusterMember::handle(Caller& caller, const RpcMessage& message) {
  context_.check_thread();
  if (message.as<ReadLeaseRequest>()) {
    grant_read_lease(caller, Responder(caller, message));
  } else if (const auto amendment = message.as<AmendRequest>()) {
    amend(Responder(caller, message), *amendment);
  } else if (const std::optional<Envelope> from = envelope_of(message);
             from && caller.rights.is_root()) {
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
    if (taken) taken = replica_stores_[from.group].append(from, *batch, message.body);
    const std::uint32_t error = taken ? 0 : static_cast<std::uint32_t>(taken.error().code());
    acknowledge(caller, {batch->number, batch->stream, error});
  } else if (const auto heartbeat = message.as<Heartbeat>()) {
    note_heartbeat(*heartbeat);
    // A node whose disk has failed falls silent, so that it is replaced if that loses nothing.
    if (!check_disk()) return;
    const bool disk_full = journal_ && !journal_->status();
    caller.post(RpcMessage::of(HeartbeatAck{context_.membership.id(), disk_full ? 1U : 0U}));
  } else if (const auto probe = message.as<ProbeRequest>()) {
    answer_probe(responder, *probe);
  } else if (const auto unpin = message.as<UnpinNotice>()) {
    if (check_addressee(from) && !shards_.empty()) {
      shards_[from.group].unpin(from.shard, unpin->request);
    }
  } else {
    Result<std::string> reply = answer_node(from, message);
    responder.respond(reply);
    if (reply) context_.reply_buffers.recycle(std::move(*reply));
  }
}

Result<void> ClusterMember::check_addressee(const Envelope& from) {
  if (from.group < replica_stores_.size() && from.addressee == context_.term) return {};
  context_.membership.refresh();
  return fail(Errc::kPeerLost, "the node does not hold that role");
}

Result<std::string> ClusterMember::answer_node(const Envelope& from, const RpcMessage& message) {
  if (const auto step = message.as<HandOverRequest>())
    return answer_successor(from, *step, message.body);
  if (auto held = check_addressee(from); !held) return fail(held.error());
  const auto data = message.as<DataRequest>();
  if (!data) return replica_stores_[from.group].answer(from, message);
  if (shards_.empty()) return fail(not_a_home());
  return shards_[from.group].read_coded_heap(from.shard, *data, message.body);
}

void ClusterMember::note_heartbeat(const Heartbeat& heartbeat) {
  const MembershipView& view = *context_.view;
  const bool known = view.is_present(heartbeat.sender);
  if (heartbeat.epoch > view.config.epoch || !known) context_.membership.refresh();
  if (probers_.insert(heartbeat.sender).second) {
    std::erase_if(probers_,
                  [&](MemberId id) { return id != heartbeat.sender && !view.is_present(id); });
  }
}

void ClusterMember::answer_probe(const Responder& responder, const ProbeRequest& probe) {
  note_heartbeat(probe.from);
  const bool known = context_.view->is_present(probe.from.sender);
  const std::optional<unsigned> role = context_.config().role_of(probe.from.sender);
  if ((probe.flags & ProbeRequest::kHoldWrites) != 0 && role) peers_.note_leaving(*role);
  if ((probe.flags & ProbeRequest::kStoreStops) != 0 && (known || role) && departure_) {
    departure_->note_store_stops();
  }
  responder.respond(encode_member(self()));
}

Result<std::string> ClusterMember::answer_successor(const Envelope& from,
                                                    const HandOverRequest& request, Bytes body) {
  if (request.donor != context_.membership.id() || !departure_ || !departure_->donating() ||
      from.shard != context_.role || from.group >= shards_.size() || from.term <= context_.term) {
    return fail(Errc::kPeerLost, "the node is not handing that role over");
  }
  ReplicatedShard& shard = shards_[from.group];
  if (request.step == HandOverRequest::kList) return shard.list_keys(request.start);
  if (request.step == HandOverRequest::kFetch) return shard.copy_values(body, request.start);
  departure_->note_released(from.group);
  return std::string();
}

Description ClusterMember::describe(unsigned shard) {
  if (shards_.empty()) return {setup_.info, shard_map()};
  return {shards_[shard % shards_.size()].shard().index().info(), shard_map()};
}

ShardMap ClusterMember::shard_map() const {
  const ClusterConfig& config = context_.config();
  ShardMap shard_map{.store_name = context_.options.cluster.name,
                     .store_id = config.store,
                     .write_policy = WritePolicy::kOwned,
                     .shards = config.data_nodes * config.groups,
                     .shards_per_node = config.groups,
                     .roles = static_cast<std::uint32_t>(config.roles.size()),
                     .revision = map_revision(config),
                     .generation = config.generation};
  for (const Role& role : config.roles) {
    shard_map.nodes.push_back({role.holder != 0 ? role.address : "", role.since});
  }
  for (const Member& member : context_.view->present) {
    if (!config.role_of(member.id)) shard_map.nodes.push_back({member.address});
  }
  return shard_map;
}

void ClusterMember::grant_read_lease(const Caller& caller, const Responder& responder) {
  const Time now = context_.worker.now();
  ReadLeaseRequest::Reply reply{.revision = map_revision(context_.config())};
  for (ReplicatedShard& shard : shards_) {
    if (&shard.shard() != caller.shard) continue;
    reply.duration_ns = shard.grant_read_lease(now).count();
    reply.wiped = shard.wiped() ? 1 : 0;
  }
  responder.reply(reply);
}

void ClusterMember::amend(Responder responder, const AmendRequest& request) {
  const std::uint64_t ticket = ++last_ticket_;
  awaiting_change_.emplace(ticket, std::move(responder));
  context_.membership.amend(
      [amendment = request.change, scheme = scheme_of(request.scheme), view = context_.view](
          ClusterConfig& config) { return edit_cluster_config(config, amendment, scheme, *view); },
      [this, ticket](const Result<void>& result) {
        context_.view = context_.membership.view();
        awaiting_change_.extract(ticket).mapped().respond(result.map([] { return std::string(); }));
      });
}

NodeStatus ClusterMember::status() {
  const ClusterConfig& config = context_.config();
  NodeStatus status{
      .address = {}, .statistics = {}, .role = NodeRole::kSpare, .epoch = config.epoch};
  for (const SchemeCatalog::Entry& entry : config.catalog.entries) {
    status.schemes.push_back({entry.scheme, entry.scheme == config.catalog.default_scheme});
  }
  const MembershipView& view = *context_.view;
  if (!replica_stores_.empty() && !view.deposed) {
    status.role = shards_.empty() ? NodeRole::kRedundant : NodeRole::kData;
    status.number = context_.role - (shards_.empty() ? config.data_nodes : 0);
    for (ReplicatedShard& shard : shards_) shard.report(status);
    for (const ReplicaStore& store : replica_stores_) store.report(status);
  }
  for (SchemeStatus& row : status.schemes) {
    if (status.role != NodeRole::kData) break;
    row.tolerance = row.scheme.extra;
    for (ReplicatedShard& shard : shards_) shard.report(row);
    if (row.unrestored_keys > 0 && row.tolerance > 0) --row.tolerance;
  }
  if (status.state != NodeState::kRecovering) {
    if (departure_) status.state = NodeState::kStopping;
    if (view.is_unreachable(context_.membership.id())) status.state = NodeState::kUnreachable;
  }
  if (cut_off()) status.state = NodeState::kCutOff;
  return status;
}

bool ClusterMember::cut_off() const {
  const MembershipView& view = *context_.view;
  return context_.worker.now() >= (view.role ? view.serve_until : view.fresh_until);
}

Result<void> ClusterMember::check_health() const {
  if (cut_off()) return fail(out_of_touch());
  if (Result<void> usable = check_disk(); !usable) return usable;
  if (context_.view->is_unreachable(context_.membership.id())) {
    return fail(Errc::kPeerLost, "the store's nodes cannot reach this one at " + address_ +
                                     ", or it cannot reach them; check --self and the network");
  }
  if (!context_.view->deposed && std::ranges::any_of(shards_, &ReplicatedShard::recovering)) {
    return fail(Errc::kWouldBlock, "the node is taking over a role, and does not serve yet");
  }
  return {};
}

Result<void> ClusterMember::check_ready() const {
  const MembershipView& view = *context_.view;
  bool needs_spare = false;
  bool has_spare = false;
  for (const Member& member : view.present) {
    if (member.condition.stopping || view.is_unreachable(member.id)) {
      return fail(Errc::kWouldBlock, "node " + member.address + " is " +
                                         (member.condition.stopping ? "stopping" : "unreachable"));
    }
    needs_spare = needs_spare || member.condition.has_unprotected_keys();
    has_spare = has_spare || !view.config.role_of(member.id);
  }
  if (auto repaired = check_repaired(view.config, view.present); !repaired) return repaired;
  if (needs_spare && !has_spare && !view.config.durable && !context_.accepts_loss() &&
      view.present.size() > 1) {
    return fail(Errc::kWouldBlock,
                "there is no spare to take keys under the scheme none; start one more node");
  }
  // A node that has crashed keeps its lease for a while.
  const auto hears_all = [](const Member& member) {
    return member.condition.unheard && member.condition.unheard->empty();
  };
  if (peers_.unheard().empty() && std::ranges::all_of(view.present, hears_all)) return {};
  return fail(Errc::kWouldBlock, "some node of the store does not answer; see `nessie status`");
}

}  // namespace nessie::internal
