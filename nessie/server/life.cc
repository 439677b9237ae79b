#include "server/life.h"

#include <algorithm>

#include "format/address.h"
#include "rocketnet/log.h"
#include "server/server.h"

namespace nessie::internal {
namespace {

constexpr Duration kTickInterval = std::chrono::milliseconds(200);
constexpr std::size_t kMaxAwaitingCount = 4096;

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

Error not_a_home() { return {Errc::kPeerLost, "unavailable: the node is not a data node"}; }

}  // namespace

class Life::Caller final : public Wire {
 public:
  Caller(Life& life, rocketnet::Connection connection) : Wire(std::move(connection)), life_(life) {}

  bool joined = false;
  bool untidy = false;

 private:
  void on_receive(const Message& message, Bytes key, Bytes body) override {
    life_.receive(*this, message, key, body);
  }
  void on_backlog() override {
    if (!std::exchange(untidy, true)) life_.untidy_.push_back(this);
  }
  void on_close() override {
    if (joined) --life_.sessions_;
    on_backlog();
  }

  Life& life_;
};

Life::Life(rocketnet::Worker& worker, const NodeOptions& options, Membership& membership,
           rocketnet::Region region, const NodeInfo& facts, std::string address)
    : site_{worker, options, membership},
      region_(std::move(region)),
      facts_(facts),
      address_(std::move(address)) {
  site_.needs_tls = demands_tls({address_});
  if (!site_.standing->role) rocketnet::log(rocketnet::LogLevel::kInfo, "spare");
}

Life::~Life() { site_.scheduler.cancel_all(); }

void Life::accept(rocketnet::Connection connection) {
  auto caller = std::make_unique<Caller>(*this, std::move(connection));
  Caller* const name = caller.get();
  callers_.emplace(name, std::move(caller));
}

bool Life::follow_standing() {
  site_.standing = site_.membership.standing();
  if (site_.standing->deposed && !departure_) return false;
  peers_.follow_standing();
  if (site_.standing->role && !replica_store_) take_role(*site_.standing->role);
  return true;
}

void Life::take_role(unsigned role) {
  const unsigned data_nodes = site_.cluster_config().data_nodes;
  rocketnet::log(rocketnet::LogLevel::kInfo, "role " + site_.cluster_config().name_of(role));
  site_.role = role;
  site_.term = facts_.since = site_.cluster_config().roles[role].since;
  facts_.number = static_cast<std::uint8_t>(role);
  replica_store_.emplace(site_);
  rocketnet::Region region = std::exchange(region_, {});
  if (role < data_nodes) shard_.emplace(site_, peers_.lines(), std::move(region), facts_);
}

Time Life::step() {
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
  next = scheduler.has_ready() ? now : std::min(next, scheduler.next_wakeup());
  std::erase_if(untidy_, [this](Caller* caller) {
    caller->flush_backlog();
    if (caller->open() ? caller->backlog_bytes() > 0 : caller->pinned()) return false;
    caller->untidy = false;
    if (!caller->open()) callers_.erase(caller);
    return true;
  });
  return next;
}

void Life::tick(Time now) {
  // Time in which this thread did not run says nothing of the others.
  const Duration elapsed = std::min(now - std::exchange(ticked_at_, now), 2 * kTickInterval);
  peers_.check_pulse(elapsed);
  if (shard_) shard_->donor().check_pulse(elapsed);
  site_.membership.report(self().condition, peers_.dead());
}

Member Life::self() const {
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

Departure& Life::depart() {
  if (departure_) return *departure_;
  peers_.watch_all();
  departure_.emplace(
      site_, peers_, shard_, [this] { return self(); }, probers_);
  site_.membership.report(self().condition, peers_.dead());
  return *departure_;
}

void Life::receive(Caller& caller, const Message& message, Bytes key, Bytes body) {
  Responder responder(caller, message.id);
  switch (message.type) {
    case MessageType::kOperate:
      if (!caller.joined) return responder.refuse(not_a_home());
      return shard_->shard().operate(std::move(responder), message, key, body);
    case MessageType::kDescribe:
    case MessageType::kJoin:
      return responder.settle(describe(caller, message));
    case MessageType::kTrust:
      return grant_trust(responder);
    case MessageType::kStatus:
      return answer_status(std::move(responder));
    case MessageType::kProbe:
      return answer_probe(responder, body);
    case MessageType::kAmend:
      return amend(std::move(responder), message);
    case MessageType::kGoodbye:
    case MessageType::kSettled:
    case MessageType::kLeaked:
      return;  // Clients hold no memory here.
    default:
      return receive_from_node(responder, message, key, body);
  }
}

void Life::receive_from_node(const Responder& responder, const Message& message, Bytes key,
                             Bytes body) {
  const MessageType type = message.type;
  const auto from = take<Envelope>(key);
  if (type == MessageType::kHandOver && from) {
    Result<std::string> reply = answer_successor(*from, body);
    responder.settle(reply);
    if (reply) site_.replies.give_back(std::move(*reply));
    return;
  }
  const auto head = type == MessageType::kAppend ? take<BatchHead>(body) : BatchHead();
  if (type < MessageType::kAppend || type > MessageType::kUnpin || !from || !head) {
    return responder.refuse(unknown_request());
  }
  const Message receipt{.version = head->stream, .number = static_cast<std::int64_t>(head->number)};
  if (!replica_store_ || from->addressee != site_.term) {
    site_.membership.refresh();
    return responder.refuse(Error(Errc::kPeerLost, "the node does not hold that role"), receipt);
  }
  if (type == MessageType::kAppend) {
    const Result<void> taken = replica_store_->append(*from, *head, body);
    return taken ? responder.answer(receipt) : responder.refuse(taken.error(), receipt);
  }
  const bool for_home = type == MessageType::kFetchData || type == MessageType::kUnpin;
  if (for_home && !shard_) return responder.refuse(not_a_home());
  if (type == MessageType::kUnpin) return shard_->unpin(from->shard, body);
  Result<std::string> reply =
      for_home ? shard_->lend(from->shard, body) : replica_store_->answer(type, *from, body);
  responder.settle(reply);
  if (reply) site_.replies.give_back(std::move(*reply));
}

void Life::answer_probe(const Responder& responder, Bytes body) {
  const auto probe = take<ProbeRequest>(body);
  if (!probe) return responder.refuse(garbled());
  const MembershipView& standing = *site_.standing;
  const bool known = standing.is_present(probe->sender);
  if (probe->epoch > standing.cluster_config.epoch || !known) site_.membership.refresh();
  if (probers_.insert(probe->sender).second) {
    std::erase_if(probers_,
                  [&](MemberId id) { return id != probe->sender && !standing.is_present(id); });
  }
  const std::optional<unsigned> role = standing.cluster_config.role_of(probe->sender);
  if ((probe->flags & ProbeRequest::kHoldWrites) != 0 && role)
    peers_.lines()[*role]->note_leaving();
  if ((probe->flags & ProbeRequest::kStoreStops) != 0 && (known || role) && departure_) {
    departure_->note_store_stops();
  }
  const bool full = (probe->flags & ProbeRequest::kCondition) != 0;
  const std::string text = full ? encode_member(self()) : "";
  responder.answer({.version = site_.membership.id()}, bytes_of(text));
}

Result<std::string> Life::answer_successor(const Envelope& from, Bytes body) {
  const auto request = take<HandOverRequest>(body);
  if (!request) return fail(garbled());
  if (request->donor != site_.membership.id() || !departure_ || !departure_->donating() ||
      from.shard != site_.role || from.term <= site_.term) {
    return fail(Errc::kPeerLost, "the node is not handing that role over");
  }
  if (request->step == HandOverRequest::kList) return shard_->list_keys(request->start);
  if (request->step == HandOverRequest::kFetch) return shard_->copy_values(body, request->start);
  departure_->note_released();
  return std::string();
}

// Keys that have expired are erased at a gentle pace, so they are left out by looking at each.
void Life::answer_status(Responder responder) {
  if (!shard_ || shard_->shard().index().expiring() == 0)
    return responder.settle(encode_report(status()));
  if (awaiting_count_.size() >= kMaxAwaitingCount) return responder.refuse(too_many_requests());
  awaiting_count_.push_back(std::move(responder));
  if (!std::exchange(counting_, true)) site_.scheduler.spawn(count_keys());
}

Task<> Life::count_keys() {
  while (!awaiting_count_.empty()) {
    const std::vector<Responder> responders = std::exchange(awaiting_count_, {});
    const std::uint64_t keys = co_await shard_->shard().count_unexpired();
    NodeStatus counted = status();
    if (counted.role == NodeRole::kData) counted.statistics->keys = keys;
    for (const Responder& responder : responders) responder.settle(encode_report(counted));
  }
  counting_ = false;
}

Result<std::string> Life::describe(Caller& caller, const Message& message) {
  if (message.number != kProtocolVersion) return fail(other_version());
  Description description{shard_ ? shard_->shard().index().facts() : facts_, {}, shard_map()};
  description.store = site_.options.cluster.name;
  if (message.type == MessageType::kJoin) {
    // Nobody gets at the index before it is complete, so that trust covers all earlier reads.
    if (!shard_) return fail(not_a_home());
    if (auto serving = shard_->check_serving(site_.worker.now()); !serving)
      return fail(serving.error());
    const auto region =
        caller.connection().expose(shard_->shard().index().region(), rocketnet::Access::kRead);
    if (!region) return fail(region.error());
    description.facts.region = *region;
    if (!std::exchange(caller.joined, true)) {
      ++sessions_;
      caller.share(budgets_);
    }
  }
  return encode_description(description);
}

ShardMap Life::shard_map() const {
  const ClusterConfig& cluster_config = site_.cluster_config();
  ShardMap shard_map{cluster_config.store,
                     site_.standing->revision,
                     cluster_config.data_nodes,
                     static_cast<std::uint32_t>(cluster_config.roles.size()),
                     {}};
  for (const Role& role : cluster_config.roles) {
    shard_map.posts.push_back({role.holder != 0 ? role.address : "", role.since});
  }
  for (const Member& member : site_.standing->present) {
    if (!cluster_config.role_of(member.id)) shard_map.posts.push_back({member.address});
  }
  return shard_map;
}

void Life::grant_trust(const Responder& responder) {
  const Time now = site_.worker.now();
  const Duration left =
      shard_ && shard_->check_serving(now) ? site_.standing->serve_until - now : Duration();
  responder.answer({.value_bytes = shard_ && shard_->wiped() ? 1U : 0U,
                    .version = static_cast<std::uint64_t>(site_.standing->revision),
                    .number = left.count()});
}

void Life::amend(Responder responder, const Message& message) {
  const std::uint64_t ticket = ++amendments_;
  amenders_->emplace(ticket, std::move(responder));
  const auto answer = [this, ticket, alive = std::weak_ptr(amenders_)](const Result<void>& result) {
    const auto amenders = alive.lock();
    if (!amenders) return;
    site_.standing = site_.membership.standing();
    amenders->extract(ticket).mapped().settle(result.map([] { return std::string(); }));
  };
  site_.membership.amend(
      [amendment = static_cast<ConfigChange>(message.number), scheme = scheme_of(message.scheme),
       standing = site_.standing](ClusterConfig& cluster_config) {
        return edit_cluster_config(cluster_config, amendment, scheme, *standing);
      },
      [&worker = site_.worker, answer](const Result<void>& result) {
        // If the worker's queue is full, the client's deadline tells it that the outcome is
        // unknown.
        std::ignore = worker.submit([answer, result] { answer(result); });
      });
}

NodeStatus Life::status() {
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
    status.statistics->sessions = sessions_;
  }
  if (status.state != NodeState::kRecovering) {
    if (departure_) status.state = NodeState::kStopping;
    if (standing.is_unreachable(site_.membership.id())) status.state = NodeState::kUnreachable;
  }
  if (cut_off()) status.state = NodeState::kCutOff;
  return status;
}

bool Life::cut_off() const {
  const MembershipView& standing = *site_.standing;
  return site_.worker.now() >= (standing.role ? standing.serve_until : standing.fresh_until);
}

Result<void> Life::check_health() const {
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

Result<void> Life::check_ready() const {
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
