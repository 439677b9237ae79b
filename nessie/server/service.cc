#include "server/service.h"

#include <new>

#include "format/rules.h"
#include "server/server.h"

namespace nessie::internal {
namespace {

/// Several times what a session may have open, since it forgets the requests that time out.
constexpr unsigned kMaxOpenRequests = 4 * Engine::kMaxOpen;
constexpr unsigned kMaxOpenGreetings = 16;
/// With this many open at the node, a caller may have little more than a session may.
constexpr std::size_t kCrowdedAt = 65536;
constexpr unsigned kMaxOpenWhenCrowded = Engine::kMaxOpen + 256;
/// What one buffer, and all of them, may keep for their next use.
constexpr std::size_t kKeptBytes = 256 * kKiB;
constexpr std::size_t kKeptTextBytes = 256;
constexpr std::size_t kMaxKeptBytes = 32 * kMiB;

}  // namespace

class Service::Caller final : public RpcChannel {
 public:
  Caller(Service& service, rocketnet::Connection connection)
      : RpcChannel(std::move(connection), kNessieRpc), service_(service) {
    share(service.budgets_);
  }

  std::uint64_t session = 0;
  std::uint32_t owner = 0;  ///< 0 until it joins.
  bool maps_memory = false;
  bool said_goodbye = false;
  bool active = false;
  unsigned open_requests = 0;
  Queue<Exchange*> sending;

 private:
  void on_receive(const RpcMessage& message) override { service_.receive(*this, message); }
  void on_dropped(const RpcMessage& message, const Error& why) override {
    if (Exchange* const exchange = service_.begin_exchange(*this, message)) {
      service_.reply(*exchange, fail(why));
    }
  }
  // What a stopped client has unlinked but not yet freed would otherwise stay until it wakes.
  void on_stalled(bool stalled) override {
    if (stalled && owner != 0) service_.hooks_.leaked();
  }
  void on_close() override { service_.depart(*this); }

  Service& service_;
};

struct Service::Buffer {
  std::string bytes;
  std::size_t kept = 0;  ///< Its part of `kept_bytes_`.
};

/// One request, from its arrival until its reply has left.
struct Service::Exchange {
  explicit Exchange(Scheduler& scheduler) : fiber(scheduler, Time::max()) {}

  Caller* caller = nullptr;
  WaitGroup fiber;
  Responder responder;
  Operation operation;
  RunOptions errand;
  Buffer request;    ///< The key and the value.
  Buffer value;      ///< For a get's reply.
  std::string text;  ///< For any other.
};

Service::Service(Store& store, LeaseOwners& lease_owners, Engine& engine, Hooks hooks)
    : store_(store),
      lease_owners_(lease_owners),
      engine_(engine),
      hooks_(std::move(hooks)),
      budgets_(engine.context().worker, store.layout().blocks * kBlockBytes, memory_full()) {}

Service::~Service() = default;

void Service::accept(rocketnet::Connection connection) {
  auto caller = std::make_unique<Caller>(*this, std::move(connection));
  const Caller* const name = caller.get();
  callers_.emplace(name, std::move(caller));
}

void Service::receive(Caller& caller, const RpcMessage& message) {
  const bool greeting = message.as<DescribeRequest>() || message.as<JoinRequest>();
  // A greeting comes alone. Its reply is long, so a caller must not pile them up unread.
  if (greeting ? caller.open_requests >= kMaxOpenGreetings : caller.owner == 0) {
    caller.close(Error(Errc::kProtocol, "this is a Nessie node; check the address"));
  } else if (message.as<GoodbyeNotice>()) {
    caller.said_goodbye = true;
  } else if (message.as<SettledNotice>()) {
    lease_owners_.settle(caller.session);
    hooks_.orphaned();
  } else if (message.as<LeakedNotice>()) {
    hooks_.leaked();
  } else if (Exchange* const exchange = begin_exchange(caller, message)) {
    answer(*exchange, message);
  }
}

Service::Exchange* Service::begin_exchange(Caller& caller, const RpcMessage& message) {
  const bool crowded = exchanges_.size() - spare_.size() >= kCrowdedAt;
  if (caller.open_requests >= (crowded ? kMaxOpenWhenCrowded : kMaxOpenRequests)) {
    caller.close(too_many_requests());
    return nullptr;
  }
  if (spare_.empty()) {
    exchanges_.push_back(std::make_unique<Exchange>(engine_.context().scheduler));
    spare_.push_back(exchanges_.back().get());
  }
  Exchange* const exchange = spare_.back();
  spare_.pop_back();
  ++caller.open_requests;
  exchange->caller = &caller;
  exchange->responder = Responder(caller, message);
  return exchange;
}

template <class Reply>
void Service::reply(Exchange& exchange, const Result<Bytes>& outcome, const Reply& fields) {
  const Responder responder = std::exchange(exchange.responder, {});
  if (outcome) {
    responder.queue_reply(exchange.fiber, fields, *outcome);
  } else {
    responder.queue_refusal(exchange.fiber, outcome.error());
  }
  exchange.caller->sending.push(&exchange);
  activate(*exchange.caller);
}

void Service::answer(Exchange& exchange, const RpcMessage& message) {
  if (const auto operation = message.as<OperateRequest>()) {
    operate(exchange, *operation, message.key_after(*operation), message.body);
  } else if (const auto greeting = message.as<DescribeRequest>()) {
    describe(exchange, greeting->protocol_version, nullptr);
  } else if (const auto join = message.as<JoinRequest>()) {
    describe(exchange, join->protocol_version, &*join);
  } else if (message.as<StatusRequest>()) {
    hooks_.measure([this, &exchange](const NodeStatistics& statistics) {
      exchange.text = encode_report({.address = {}, .statistics = statistics});
      reply(exchange, bytes_of(exchange.text));
    });
  } else if (const auto amend = message.as<AmendRequest>();
             amend && amend->change == ConfigChange::kAcceptLoss) {
    store_.losses().accept();
    reply(exchange, Bytes());
  } else if (const auto leaving = message.as<LeavingEmptyRequest>();
             leaving && leaving->node < kMaxNodes) {
    store_.first_incarnation(leaving->node) = 0;
    reply(exchange, Bytes());
  } else if (const auto query = message.as<IsPresentRequest>()) {
    reply(exchange, Bytes(), IsPresentRequest::Reply{is_connected(query->session) ? 1U : 0U});
  } else if (message.as<PingRequest>()) {
    reply(exchange, Bytes(), PingRequest::Reply{stopping_ ? 1U : 0U});
  } else if (const auto room = message.as<MakeRoomRequest>();
             room && room->size_class < kSizeClasses.count) {
    hooks_.make_room(room->size_class, room->only_if_cheap == 0,
                     [this, &exchange](Result<void> made) {
                       reply(exchange, made.map([] { return Bytes(); }));
                     });
  } else {
    reply(exchange, fail(unknown_request()));
  }
}

void Service::describe(Exchange& exchange, std::uint32_t protocol_version,
                       const JoinRequest* join) {
  Description description = store_.description();
  Result<void> accepted;
  if (protocol_version != kProtocolVersion) {
    accepted = fail(other_version());
  } else if (join != nullptr) {
    accepted = admit(*exchange.caller, *join, description.facts);
  }
  exchange.text = encode_description(description);
  reply(exchange, accepted.map([&] { return bytes_of(exchange.text); }));
}

Result<void> Service::admit(Caller& caller, const JoinRequest& request, NodeInfo& facts) {
  const std::uint64_t session = request.session;
  if (caller.owner != 0) return fail(Errc::kProtocol, "a connection may join only once");
  const auto region = caller.connection().expose(store_.region(), rocketnet::Access::kAll);
  if (!region) return fail(region.error());
  // From here on, no compare-and-swap that the session sent earlier can land.
  if (const auto earlier = sessions_.find(session); earlier != sessions_.end()) {
    earlier->second->close(Error(Errc::kClosed, "the session has connected again"));
  }
  sessions_[session] = &caller;
  caller.session = session;
  caller.maps_memory =
      caller.connection().one_sided() && caller.connection().atomic_domain().empty();
  caller.owner = facts.owner = lease_owners_.admit(session, request.is_node != 0);
  store_.counts.sessions = sessions_.size();
  facts.region = *region;
  if (closing_) caller.notify(ClosingNotice{});
  hooks_.joined();
  return {};
}

void Service::operate(Exchange& exchange, const OperateRequest& message, Bytes key, Bytes value) {
  Caller& caller = *exchange.caller;
  if (!caller.admit_request(key.size() + value.size()))
    return reply(exchange, fail(buffers_full()));
  std::string& copy = exchange.request.bytes;
  try {
    if (copy.capacity() < key.size() + value.size()) copy.reserve(key.size() + value.size());
  } catch (const std::bad_alloc&) {
    caller.requests().remove(key.size() + value.size());
    return reply(exchange, fail(cannot_allocate()));
  }
  ++store_.counts.requests;
  const std::string_view request = copy.append(text_of(key)).append(text_of(value));
  exchange.operation = {.verb = message.verb,
                        .condition = message.condition,
                        .key = request.substr(0, key.size()),
                        .value = request.substr(key.size()),
                        .text = &exchange.value.bytes,
                        .version = message.version,
                        .expiry = message.expiry(),
                        .delta = message.delta};
  exchange.errand = {.only_from_home = message.only_from_home != 0,
                     .value_limit = message.value_limit,
                     .replies = &caller.replies()};
  backlog_.push(&exchange);
}

void Service::dispatch() {
  while (has_work()) {
    Exchange& exchange = *backlog_.pop();
    engine_.start(
        exchange.operation, [this, &exchange](Operation&) { report(exchange); }, &exchange.errand);
  }
}

void Service::report(Exchange& exchange) {
  clear(exchange.request, exchange.caller->requests());
  const Result<Outcome>& result = exchange.operation.result;
  if (!result) {
    reply(exchange, fail(result.error()));
    return;
  }
  reply(exchange, bytes_of(exchange.value.bytes), OperateReply::of(*result));
}

void Service::clear(Buffer& buffer, Account& account) {
  account.remove(buffer.bytes.size());
  buffer.bytes.clear();
  kept_bytes_ -= buffer.kept;
  const std::size_t capacity = buffer.bytes.capacity();
  if (capacity > kKeptBytes || kept_bytes_ + capacity > kMaxKeptBytes) buffer.bytes.shrink_to_fit();
  buffer.kept = buffer.bytes.capacity();
  kept_bytes_ += buffer.kept;
}

void Service::recycle(Exchange& exchange) {
  Caller& caller = *exchange.caller;
  --caller.open_requests;
  clear(exchange.value, caller.replies());
  if (exchange.text.capacity() > kKeptTextBytes) std::string().swap(exchange.text);
  spare_.push_back(&exchange);
}

void Service::activate(Caller& caller) {
  if (!std::exchange(caller.active, true)) active_.push_back(&caller);
}

void Service::flush() {
  std::erase_if(active_, [this](Caller* caller) {
    caller->flush();
    while (!caller->sending.empty() && caller->sending.front()->fiber.idle()) {
      recycle(*caller->sending.pop());
    }
    if (caller->busy()) return false;
    caller->active = false;
    if (!caller->open() && caller->open_requests == 0) callers_.erase(caller);
    return true;
  });
}

void Service::recall_leases() {
  for (const auto& [session, caller] : sessions_) {
    // One that has stopped reading must not make us queue without end.
    if (!caller->busy()) caller->notify(ReturnLeasesNotice{});
  }
}

void Service::announce_closing() {
  closing_ = true;
  for (const auto& [session, caller] : sessions_) caller->notify(ClosingNotice{});
}

void Service::depart(Caller& caller) {
  activate(caller);
  if (caller.owner == 0) return;
  sessions_.erase(caller.session);
  store_.counts.sessions = sessions_.size();
  if (caller.said_goodbye) {
    lease_owners_.forget(caller.owner);
  } else {
    // One that was cut off at a limit may only be stopped, and says when it has let go.
    lease_owners_.abandon(caller.owner,
                          caller.maps_memory && caller.error()->code() == Errc::kLimit);
    hooks_.orphaned();
  }
}

}  // namespace nessie::internal
