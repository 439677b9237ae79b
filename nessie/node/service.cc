#include "node/service.h"

#include "node/server.h"

namespace nessie::internal {
namespace {

/// Several times what a session may have open, since it forgets the requests that time out.
constexpr unsigned kMostOpenRequests = 4 * Engine::kMostOpen;
constexpr std::size_t kMostRequestBytes = 2 * kMaxValueBytes;
constexpr std::size_t kKeptBytes = 256 * kKiB;

}  // namespace

class Service::Caller final : public Channel {
 public:
  Caller(Service& service, rocketnet::Connection connection)
      : Channel(std::move(connection)), service_(service) {}

  std::uint64_t session = 0;
  std::uint32_t owner = 0;  ///< 0 until it joins.
  bool said_goodbye = false;
  bool active = false;
  unsigned open_requests = 0;
  std::size_t request_bytes = 0;
  std::size_t unsent_bytes = 0;
  Queue<Exchange*> sending;

 private:
  void on_receive(const Message& message, Bytes key, Bytes body) override {
    service_.receive(*this, message, key, body);
  }
  void on_close() override { service_.depart(*this); }

  Service& service_;
};

/// One request, from its arrival until its reply has left.
struct Service::Exchange {
  explicit Exchange(Scheduler& scheduler) : fiber(scheduler, Time::max()) {}

  Caller* caller = nullptr;
  Fiber fiber;
  Message reply;
  Operation operation;
  Errand errand;
  std::string request;  ///< The key and the value.
  std::string value;    ///< For a get's reply.
  std::string text;     ///< For any other.
};

Service::Service(Store& store, Roster& roster, Engine& engine, Hooks hooks)
    : store_(store), roster_(roster), engine_(engine), hooks_(std::move(hooks)) {}

Service::~Service() = default;

void Service::accept(rocketnet::Connection connection) {
  auto caller = std::make_unique<Caller>(*this, std::move(connection));
  const Caller* const name = caller.get();
  callers_.emplace(name, std::move(caller));
}

void Service::receive(Caller& caller, const Message& message, Bytes key, Bytes body) {
  const bool greeting =
      message.type == MessageType::kDescribe || message.type == MessageType::kJoin;
  if (caller.owner == 0 && !greeting) {
    caller.close(Error(Errc::kProtocol, "this is a Nessie node; check the address"));
  } else if (message.type == MessageType::kGoodbye) {
    caller.said_goodbye = true;
  } else if (message.type == MessageType::kSettled) {
    roster_.settle(caller.session);
    hooks_.orphaned();
  } else if (message.type == MessageType::kLeaked) {
    hooks_.leaked();
  } else if (caller.open_requests >= kMostOpenRequests) {
    caller.close(too_many_requests());
  } else {
    if (spare_.empty()) {
      exchanges_.push_back(std::make_unique<Exchange>(engine_.context().scheduler));
      spare_.push_back(exchanges_.back().get());
    }
    Exchange& exchange = *spare_.back();
    spare_.pop_back();
    ++caller.open_requests;
    exchange.caller = &caller;
    exchange.reply = {.type = MessageType::kReply, .id = message.id};
    answer(exchange, message, key, body);
  }
}

void Service::answer(Exchange& exchange, const Message& message, Bytes key, Bytes body) {
  if (message.type == MessageType::kOperate) {
    operate(exchange, message, key, body);
  } else if (message.type == MessageType::kDescribe || message.type == MessageType::kJoin) {
    describe(exchange, message);
  } else if (message.type == MessageType::kStatus) {
    exchange.text = text_of(encode(measure()));
    reply(exchange, bytes_of(exchange.text));
  } else if (message.type == MessageType::kIsPresent) {
    exchange.reply.number = is_connected(message.version) ? 1 : 0;
    reply(exchange, Bytes());
  } else if (message.type == MessageType::kProbe) {
    exchange.reply.number = stopping_ ? 1 : 0;
    reply(exchange, Bytes());
  } else if (message.type == MessageType::kMakeRoom && message.number >= 0 &&
             message.number < kSizeClasses.count) {
    hooks_.make_room(static_cast<unsigned>(message.number), message.version == 0,
                     [this, &exchange](Result<void> made) {
                       reply(exchange, made.map([] { return Bytes(); }));
                     });
  } else {
    reply(exchange, fail(unknown_request()));
  }
}

NodeStatistics Service::measure() const {
  NodeStatistics statistics = store_.measure();
  statistics.sessions = sessions_.size();
  return statistics;
}

void Service::describe(Exchange& exchange, const Message& message) {
  Description description = store_.description();
  Result<void> accepted;
  if (message.number != kProtocolVersion) {
    accepted = fail(other_version());
  } else if (message.type == MessageType::kJoin) {
    accepted = join(*exchange.caller, message.version, description.facts);
  }
  exchange.text = encode_description(description);
  reply(exchange, accepted.map([&] { return bytes_of(exchange.text); }));
}

Result<void> Service::join(Caller& caller, std::uint64_t session, NodeFacts& facts) {
  if (caller.owner != 0) return fail(Errc::kProtocol, "a connection may join only once");
  const auto region = caller.connection().expose(store_.region(), rocketnet::Access::kAll);
  if (!region) return fail(region.error());
  // From here on, no compare-and-swap that the session sent earlier can land.
  if (const auto earlier = sessions_.find(session); earlier != sessions_.end()) {
    earlier->second->close(Error(Errc::kClosed, "the session has connected again"));
  }
  sessions_[session] = &caller;
  caller.session = session;
  caller.owner = facts.owner = roster_.admit(session);
  facts.region = *region;
  if (closing_) caller.notify(MessageType::kClosing);
  hooks_.joined();
  return {};
}

void Service::operate(Exchange& exchange, const Message& message, Bytes key, Bytes value) {
  Caller& caller = *exchange.caller;
  if (caller.request_bytes + value.size() > kMostRequestBytes) {
    reply(exchange, fail(Errc::kWouldBlock, "over 1 GiB of puts are open; wait for some to end"));
    return;
  }
  ++store_.counts.requests;
  exchange.request.assign(text_of(key)).append(text_of(value));
  caller.request_bytes += exchange.request.size();
  const std::string_view request = exchange.request;
  exchange.operation = {.verb = message.verb,
                        .condition = message.condition,
                        .key = request.substr(0, key.size()),
                        .value = request.substr(key.size()),
                        .text = &exchange.value,
                        .version = message.version,
                        .expiry = Expiry(std::chrono::milliseconds(message.expiry_ms)),
                        .delta = message.number};
  exchange.errand = {.only_from_home = message.number != 0,
                     .value_limit = message.value_bytes,
                     .unsent_bytes = &caller.unsent_bytes};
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
  const Result<Outcome>& result = exchange.operation.result;
  if (!result) {
    reply(exchange, fail(result.error()));
    return;
  }
  put_outcome(exchange.reply, *result);
  reply(exchange, bytes_of(exchange.value));
}

void Service::reply(Exchange& exchange, const Result<Bytes>& outcome) {
  if (!outcome) {
    exchange.reply.error = static_cast<std::uint8_t>(outcome.error().code());
    exchange.text = outcome.error().message();
  }
  Caller& caller = *exchange.caller;
  caller.send(exchange.fiber, encode(exchange.reply), outcome ? *outcome : bytes_of(exchange.text));
  caller.sending.push(&exchange);
  activate(caller);
}

void Service::recycle(Exchange& exchange) {
  Caller& caller = *exchange.caller;
  --caller.open_requests;
  caller.request_bytes -= exchange.request.size();
  caller.unsent_bytes -= exchange.value.size();
  for (std::string* const buffer : {&exchange.request, &exchange.value}) {
    buffer->clear();
    if (buffer->capacity() > kKeptBytes) buffer->shrink_to_fit();
  }
  spare_.push_back(&exchange);
}

void Service::activate(Caller& caller) {
  if (!std::exchange(caller.active, true)) active_.push_back(&caller);
}

void Service::pump() {
  std::erase_if(active_, [this](Caller* caller) {
    caller->pump();
    while (!caller->sending.empty() && caller->sending.front()->fiber.idle()) {
      recycle(*caller->sending.pop());
    }
    if (caller->busy()) return false;
    caller->active = false;
    if (!caller->open() && caller->open_requests == 0) callers_.erase(caller);
    return true;
  });
}

void Service::broadcast(MessageType type) {
  closing_ = closing_ || type == MessageType::kClosing;
  for (const auto& [session, caller] : sessions_) {
    // One that has stopped reading must not make us queue without end.
    if (caller->busy() && type != MessageType::kClosing) continue;
    caller->notify(type);
    activate(*caller);
  }
}

void Service::depart(Caller& caller) {
  activate(caller);
  if (caller.owner == 0) return;
  sessions_.erase(caller.session);
  if (caller.said_goodbye) {
    roster_.forget(caller.owner);
  } else {
    roster_.abandon(caller.owner);
    hooks_.orphaned();
  }
}

}  // namespace nessie::internal
