#include "direct/direct_shard.h"

#include <algorithm>

#include "format/table_key.h"

namespace nessie::internal {
namespace {

ClientOptions own_client_options(const NodeOptions& options) {
  return {.mode = Mode::kClient,
          .placement = Placement::kHome,
          .shortcut = options.shortcut,
          .network = options.network};
}

}  // namespace

struct DirectShard::Session final : Caller::Session {
  std::uint64_t id = 0;
  std::uint32_t lease_owner = 0;
  bool maps_memory = false;
  bool said_goodbye = false;
  unsigned open_room_requests = 0;
  OperationQueue::CallerState operations;
};

DirectShard::DirectShard(rocketnet::Worker& worker, ShardMemory memory,
                         const std::shared_ptr<ShardMapCache>& shard_map,
                         const NodeOptions& options, const TestHooks& hooks)
    : memory_(std::move(memory)),
      serving_(worker, shard_map, own_client_options(options), nullptr, hooks),
      upkeep_(worker, shard_map, own_client_options(options), nullptr, hooks),
      sweeper_(spans_, lease_owners_,
               [this](std::uint64_t session) { return is_connected(session); }),
      compactor_(spans_, sweeper_, [this] { recall_leases(); }),
      tables_(serving_, spans_, compactor_, options),
      transactions_(
          serving_.context().scheduler, participant_,
          {shard_map->first().store_id, shard_map->first().shards, memory_.number()},
          [this]() -> Cluster& { return serving_.cluster(); }, worker.random_seed()) {
  for (Engine* const engine : {&serving_, &upkeep_}) {
    engine->context().own_node = memory_.number();
    engine->context().own_cpu_atomics = memory_.info().cpu_atomics != 0;
    engine->context().losses = &memory_.losses();
    engine->context().holds = &holds_;
  }
  serving_.context().scheduler.spawn(segments_.serve());
  Scheduler& scheduler = upkeep_.context().scheduler;
  scheduler.spawn(sweeper_.watch_orphans());
  scheduler.spawn(sweeper_.sweep_for_ever());
  scheduler.spawn(compactor_.serve());
  scheduler.spawn(usage_.serve());
}

void DirectShard::abort() {
  serving_.abort();
  upkeep_.abort();
}

DirectShard::Session& DirectShard::session_of(Caller& caller) {
  return static_cast<Session&>(*caller.session);
}

Result<NodeInfo> DirectShard::join(Caller& caller, const JoinRequest& request) {
  rocketnet::Connection& connection = caller.connection();
  const auto region = caller.lend(loan());
  if (!region) return fail(region.error());
  // From here on, no compare-and-swap that the session sent earlier can land.
  if (const auto earlier = callers_.find(request.session); earlier != callers_.end()) {
    earlier->second->close(Error(Errc::kClosed, "the session has connected again"));
  }
  caller.session = std::make_unique<Session>();
  Session& session = session_of(caller);
  session.id = request.session;
  session.lease_owner = lease_owners_.admit(request.session, request.is_node != 0);
  session.maps_memory = connection.one_sided() && connection.atomic_domain().empty();
  // One that cannot write takes no lease, and so leaves nothing to sweep.
  session.said_goodbye = !allows(region->access, rocketnet::Access::kWrite);
  caller.shard = this;
  callers_[request.session] = &caller;
  memory_.counts.sessions = callers_.size();
  caller_joined_ = true;
  if (closing_) caller.notify(ClosingNotice{});

  NodeInfo info = memory_.info();
  info.region = *region;
  info.owner = session.lease_owner;
  return info;
}

void DirectShard::leave(Caller& caller) {
  const Session& session = session_of(caller);
  transactions_.leave(caller);
  callers_.erase(session.id);
  memory_.counts.sessions = callers_.size();
  if (session.said_goodbye) return lease_owners_.forget(session.lease_owner);
  // One that was cut off at a limit may only be stopped, and says when it has let go.
  lease_owners_.abandon(session.lease_owner,
                        session.maps_memory && caller.error()->code() == Errc::kLimit);
  sweeper_.note_orphan();
}

void DirectShard::operate(Caller& caller, Responder responder, const OperateRequest& request,
                          Bytes key, Bytes value) {
  if (is_table_key(text_of(key))) {
    const Result<OwnedShard*> tables = tables_.open();
    if (!tables) return responder.refuse(tables.error());
    return (*tables)->operate(caller, std::move(responder), request, key, value);
  }
  ++memory_.counts.requests;
  operations_.push(caller, session_of(caller).operations, std::move(responder), request, key,
                   value);
}

bool DirectShard::handle(Caller& caller, const RpcMessage& message) {
  if (const auto room = message.as<MakeRoomRequest>();
      room && room->size_class < kSizeClasses.count) {
    make_room(caller, Responder(caller, message), *room);
  } else if (const auto used = message.as<UsedNotice>()) {
    compactor_.note_uses(*used, message.body);
    caller.post(RpcMessage::of(UsedAckNotice{}));
  } else if (const auto scan = message.as<ScanRequest>()) {
    segments_.scan(Responder(caller, message), *scan, caller.rights);
  } else if (const auto query = message.as<IsPresentRequest>()) {
    Responder(caller, message)
        .reply(IsPresentRequest::Reply{is_connected(query->session) ? 1U : 0U});
  } else if (const auto atomic = message.as<AtomicNotice>()) {
    const std::optional<std::uint64_t> found = memory_.apply(*atomic);
    if (!found) return false;
    caller.post(RpcMessage::of(AtomicResultNotice{*found}));
  } else if (message.as<GoodbyeNotice>()) {
    session_of(caller).said_goodbye = true;
  } else if (message.as<SettledNotice>()) {
    lease_owners_.settle(session_of(caller).id);
    sweeper_.note_orphan();
  } else if (message.as<LeakedNotice>()) {
    sweeper_.audit_all();
  } else {
    return transactions_.handle(caller, message);
  }
  return true;
}

bool DirectShard::handle_for_tables(Caller& caller, const RpcMessage& message) {
  const Result<OwnedShard*> tables = tables_.open();
  if (tables) return (*tables)->handle(caller, message);
  Responder(caller, message).refuse(tables.error());
  return true;
}

Result<std::string_view> DirectShard::table_of(MeganodeId id) {
  return tables_.open().and_then([id](OwnedShard* tables) { return tables->table_of(id); });
}

NodeStatistics DirectShard::statistics() const {
  NodeStatistics sum = usage_.latest();
  tables_.add_statistics_to(sum);
  return sum;
}

void DirectShard::make_room(Caller& caller, Responder responder, const MakeRoomRequest& request) {
  Session& session = session_of(caller);
  if (session.open_room_requests >= 4 * Engine::kMaxOpen) return caller.close(too_many_requests());
  ++session.open_room_requests;
  // The responder pins the caller, and so keeps its session.
  const auto owed = std::make_shared<Responder>(std::move(responder));
  compactor_.request({.class_number = request.size_class,
                      .urgent = request.only_if_cheap == 0,
                      .done = [&session, owed](const Result<void>& made) {
                        --session.open_room_requests;
                        owed->respond(made.map([] { return std::string(); }));
                      }});
}

void DirectShard::count_keys(CountCallback done) {
  usage_.request([done = std::move(done)](const NodeStatistics& counted) { done(counted.keys); });
}

void DirectShard::recall_leases() {
  for (const auto& [session, caller] : callers_) {
    // One that has stopped reading must not make us queue without end.
    if (!caller->busy()) caller->notify(ReturnLeasesNotice{});
  }
}

Result<Participant*> DirectShard::open_table_participant() {
  return tables_.open().map(
      [](OwnedShard* shard) -> Participant* { return &shard->participant(); });
}

void DirectShard::advance() {
  serving_.refresh_time();
  upkeep_.refresh_time();
  if (std::exchange(caller_joined_, false)) {
    // The newcomer may be a node that has just started.
    for (unsigned node = 0; node < upkeep_.context().nodes(); ++node) {
      serving_.cluster().dial(node);
      upkeep_.cluster().dial(node);
    }
  }
  operations_.dispatch();
  transactions_.advance();
  serving_.advance();
  upkeep_.advance();
  tables_.advance();
  operations_.flush();
}

Duration DirectShard::time_to_next_deadline() {
  if (operations_.can_dispatch() || transactions_.has_arrivals()) return {};
  return std::min({serving_.time_to_next_deadline(), upkeep_.time_to_next_deadline(),
                   tables_.time_to_next_deadline()});
}

Task<bool> DirectShard::hand_over_values() {
  if (!std::exchange(closing_, true)) {
    tables_.close_if_empty();
    for (const auto& [session, caller] : callers_) caller->notify(ClosingNotice{});
  }
  NodeConnection* const self = spans_.self();
  if (self == nullptr) co_return false;
  const Pin pin = self->pin();
  // Until its own client has heard, it would take this node for a place to move values to.
  while (self->takes_values()) co_await spans_.sleep(std::chrono::milliseconds(1));
  std::vector<BlockClaim> claims;
  for (std::uint32_t block = 0; block < memory_.reach(); ++block) {
    const LeaseWord lease = memory_.record(block).lease;
    if (lease.is_head()) claims.push_back({block, lease});
  }
  const bool complete = co_await spans_.process(*self, claims, EntryAction::kHandOver);
  co_return complete;
}

}  // namespace nessie::internal
