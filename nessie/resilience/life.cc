#include "resilience/life.h"

#include <algorithm>

#include "node/server.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

Result<void> edit_charter(Charter& charter, Amendment amendment, Scheme scheme) {
  switch (amendment) {
    case Amendment::kCreate:
      return charter.create(scheme);
    case Amendment::kSetDefault:
      return charter.set_default(scheme);
    case Amendment::kClose:
      return charter.close(scheme);
    case Amendment::kRemove:
      return charter.remove(scheme);
    case Amendment::kAcceptLoss:
      for (Inventory& inventory : charter.inventories) inventory.wiped = 0;
      return {};
    case Amendment::kCatchUp:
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
           rocketnet::Region region, const NodeFacts& facts)
    : site_{worker, options, membership}, region_(std::move(region)), facts_(facts) {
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
  if (site_.standing->deposed) return false;
  if (site_.standing->role && !keeper_) take_role(*site_.standing->role);
  return true;
}

void Life::take_role(unsigned role) {
  const unsigned data_nodes = site_.charter().data_nodes;
  rocketnet::log(rocketnet::LogLevel::kInfo,
                 role < data_nodes ? "role data " + std::to_string(role)
                                   : "role redundant " + std::to_string(role - data_nodes));
  site_.role = role;
  site_.term = facts_.since = site_.charter().roles[role].since;
  facts_.number = static_cast<std::uint8_t>(role);
  keeper_.emplace(site_);
  rocketnet::Region region = std::exchange(region_, {});
  if (role < data_nodes) shard_.emplace(site_, std::move(region), facts_);
}

Time Life::step() {
  Scheduler& scheduler = site_.scheduler;
  scheduler.time_passed();
  const Time now = scheduler.now();
  Time next = Time::max();
  if (shard_) {
    shard_->tend(now);
    scheduler.ring_alarms();
    while (scheduler.run_ready()) continue;
    next = shard_->advance(now);
    next = scheduler.has_ready() ? now : std::min(next, scheduler.next_alarm());
  }
  std::erase_if(untidy_, [this](Caller* caller) {
    caller->flush_backlog();
    if (caller->open() ? caller->backlog_bytes() > 0 : caller->pinned()) return false;
    caller->untidy = false;
    if (!caller->open()) callers_.erase(caller);
    return true;
  });
  return next;
}

bool Life::wind_down() {
  if (shard_) shard_->stop();
  return !shard_ || shard_->idle();
}

void Life::receive(Caller& caller, const Message& message, Bytes key, Bytes body) {
  Asker asker(caller, message.id);
  switch (message.type) {
    case MessageType::kOperate:
      if (!caller.joined) return asker.refuse(not_a_home());
      return shard_->operate(std::move(asker), message, key, body);
    case MessageType::kDescribe:
    case MessageType::kJoin:
      return asker.settle(describe(caller, message));
    case MessageType::kTrust:
      return grant_trust(asker);
    case MessageType::kStatus:
      return asker.settle(encode_report(status()));
    case MessageType::kAmend:
      return amend(std::move(asker), message);
    case MessageType::kGoodbye:
    case MessageType::kSettled:
    case MessageType::kLeaked:
      return;  // Clients hold no memory here.
    default:
      return receive_from_node(asker, message, key, body);
  }
}

void Life::receive_from_node(const Asker& asker, const Message& message, Bytes key, Bytes body) {
  const MessageType type = message.type;
  const auto from = take<Envelope>(key);
  const auto head = type == MessageType::kAppend ? take<BatchHead>(body) : BatchHead();
  if (type < MessageType::kAppend || type > MessageType::kUnpin || !from || !head) {
    return asker.refuse(unknown_request());
  }
  const Message receipt{.version = head->stream, .number = static_cast<std::int64_t>(head->number)};
  if (!keeper_ || from->addressee != site_.term) {
    site_.membership.refresh();
    return asker.refuse(Error(Errc::kPeerLost, "the node does not hold that role"), receipt);
  }
  if (type == MessageType::kAppend) {
    const Result<void> taken = keeper_->append(*from, *head, body);
    return taken ? asker.answer(receipt) : asker.refuse(taken.error(), receipt);
  }
  const bool for_home = type == MessageType::kFetchData || type == MessageType::kUnpin;
  if (for_home && !shard_) return asker.refuse(not_a_home());
  if (type == MessageType::kUnpin) return shard_->unpin(from->shard, body);
  Result<std::string> reply =
      for_home ? shard_->lend(from->shard, body) : keeper_->answer(type, *from, body);
  asker.settle(reply);
  if (reply) site_.replies.give_back(std::move(*reply));
}

Result<std::string> Life::describe(Caller& caller, const Message& message) {
  if (message.number != kProtocolVersion) return fail(other_version());
  Description description{shard_ ? shard_->table().facts() : facts_, {}, chart()};
  if (message.type == MessageType::kJoin) {
    // Nobody gets at the index before it is complete, so that trust covers all earlier reads.
    if (!shard_) return fail(not_a_home());
    if (!shard_->serving(Clock::now())) return fail(shard_->why_not_serving());
    const auto region =
        caller.connection().expose(shard_->table().region(), rocketnet::Access::kRead);
    if (!region) return fail(region.error());
    description.facts.region = *region;
    if (!std::exchange(caller.joined, true)) ++sessions_;
  }
  return encode_description(description);
}

Chart Life::chart() const {
  const Charter& charter = site_.charter();
  Chart chart{charter.store,
              site_.standing->revision,
              charter.data_nodes,
              static_cast<std::uint32_t>(charter.roles.size()),
              {}};
  for (const Role& role : charter.roles) {
    chart.posts.push_back({role.holder != 0 ? role.address : "", role.since});
  }
  for (const Member& member : site_.standing->present) {
    if (!charter.role_of(member.id)) chart.posts.push_back({member.address});
  }
  return chart;
}

void Life::grant_trust(const Asker& asker) {
  const Time now = Clock::now();
  const Duration left =
      shard_ && shard_->serving(now) ? site_.standing->serve_until - now : Duration();
  asker.answer({.value_bytes = shard_ && shard_->wiped() ? 1U : 0U,
                .version = static_cast<std::uint64_t>(site_.standing->revision),
                .number = left.count()});
}

void Life::amend(Asker asker, const Message& message) {
  const std::uint64_t ticket = ++amendments_;
  amenders_->emplace(ticket, std::move(asker));
  const auto answer = [this, ticket, alive = std::weak_ptr(amenders_)](const Result<void>& result) {
    const auto amenders = alive.lock();
    if (!amenders) return;
    site_.standing = site_.membership.standing();
    amenders->extract(ticket).mapped().settle(result.map([] { return std::string(); }));
  };
  site_.membership.amend(
      [amendment = static_cast<Amendment>(message.number), scheme = scheme_of(message.scheme)](
          Charter& charter) { return edit_charter(charter, amendment, scheme); },
      [&worker = site_.worker, answer](const Result<void>& result) {
        // If the worker's queue is full, the client's deadline tells it that the outcome is
        // unknown.
        std::ignore = worker.submit([answer, result] { answer(result); });
      });
}

NodeStatus Life::status() {
  const Charter& charter = site_.charter();
  NodeStatus status{
      .address = {}, .statistics = {}, .role = NodeRole::kSpare, .epoch = charter.epoch};
  for (const Catalogue::Entry& entry : charter.catalogue.entries) {
    status.schemes.push_back({entry.scheme, entry.scheme == charter.catalogue.default_scheme});
  }
  if (!keeper_) return status;
  status.role = shard_ ? NodeRole::kData : NodeRole::kRedundant;
  status.number = site_.role - (shard_ ? 0 : charter.data_nodes);
  if (shard_) shard_->report(status);
  keeper_->report(status);
  status.statistics->sessions = sessions_;
  if (Clock::now() >= site_.standing->serve_until) status.state = NodeState::kCutOff;
  return status;
}

}  // namespace nessie::internal
