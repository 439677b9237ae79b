#include "server/node_service.h"

#include "format/rules.h"

namespace nessie::internal {
namespace {

/// A caller needs two. Their replies are long, so it must not be able to pile them up unread.
constexpr unsigned kMaxGreetings = 16;
constexpr unsigned kMaxOpenStatusRequests = 16;  ///< For each caller.

Error not_a_client() { return {Errc::kProtocol, "this is a Nessie node; check the address"}; }

}  // namespace

class NodeService::Channel final : public Caller {
 public:
  Channel(NodeService& service, rocketnet::Connection connection)
      : Caller(std::move(connection)), service_(service) {}

  unsigned open_status_requests = 0;  ///< The responder of each pins the caller.
  unsigned greetings = 0;

 private:
  void on_receive(const RpcMessage& message) override { service_.receive(*this, message); }
  void on_stalled(bool stalled) override {
    if (stalled && shard != nullptr) shard->on_stalled(*this);
  }
  void on_close() override {
    if (shard != nullptr) shard->leave(*this);
    service_.closed_.push_back(this);
  }

  NodeService& service_;
};

NodeService::NodeService(rocketnet::Worker& worker, std::unique_ptr<StoreMember> member,
                         std::size_t memory_bytes)
    : budgets_(worker, memory_bytes, memory_full()), member_(std::move(member)) {}

// Replies that are on their way borrow the member's memory, so the connections end first.
NodeService::~NodeService() {
  for (const auto& [key, caller] : callers_) caller->connection() = {};
}

void NodeService::accept(rocketnet::Connection connection) {
  auto caller = std::make_unique<Channel>(*this, std::move(connection));
  // A log must get through however much the clients hold, so there the budgets begin with a join.
  if (!member_->replicates()) caller->share(budgets_);
  const Channel* const key = caller.get();
  callers_.emplace(key, std::move(caller));
}

void NodeService::advance() {
  member_->advance();
  std::erase_if(closed_, [this](const Channel* caller) {
    return !caller->pinned() && callers_.erase(caller) > 0;
  });
}

void NodeService::receive(Channel& caller, const RpcMessage& message) {
  Responder responder(caller, message);
  Shard* const shard = caller.shard;
  if (const auto operation = message.as<OperateRequest>(); operation && shard != nullptr) {
    shard->operate(caller, std::move(responder), *operation, message.key_after(*operation),
                   message.body);
  } else if (const auto greeting = message.as<DescribeRequest>()) {
    greet(caller, responder, greeting->protocol_version, nullptr);
  } else if (const auto join = message.as<JoinRequest>()) {
    greet(caller, responder, join->protocol_version, &*join);
  } else if (message.as<StatusRequest>()) {
    answer_status(caller, std::move(responder));
  } else if (message.as<PingRequest>()) {
    responder.reply(PingRequest::Reply{stopping_ ? 1U : 0U});
  } else if (shard == nullptr) {
    if (!member_->handle(caller, message)) caller.close(not_a_client());
  } else if (!shard->handle(caller, message) && !member_->handle(caller, message)) {
    responder.refuse(unknown_request());
  }
}

void NodeService::greet(Channel& caller, const Responder& responder, std::uint32_t protocol_version,
                        const JoinRequest* join) {
  if (++caller.greetings > kMaxGreetings) return caller.close(not_a_client());
  if (protocol_version != kProtocolVersion) return responder.refuse(other_version());
  Description description = member_->describe();
  if (join != nullptr) {
    const Result<NodeInfo> granted = admit(caller, *join);
    if (!granted) return responder.refuse(granted.error());
    description.info = *granted;
  }
  responder.respond(encode_description(description));
}

Result<NodeInfo> NodeService::admit(Channel& caller, const JoinRequest& request) {
  if (caller.shard != nullptr) return fail(Errc::kProtocol, "a connection may join only once");
  Shard* const shard = member_->shard();
  if (shard == nullptr) return fail(not_a_home());
  Result<NodeInfo> granted = shard->join(caller, request);
  if (granted) caller.share(budgets_);
  return granted;
}

void NodeService::answer_status(Channel& caller, Responder responder) {
  if (caller.open_status_requests >= kMaxOpenStatusRequests)
    return responder.refuse(too_many_requests());
  ++caller.open_status_requests;
  measure([&caller,
           owed = std::make_shared<Responder>(std::move(responder))](const NodeStatus& status) {
    --caller.open_status_requests;
    owed->respond(encode_report(status));
  });
}

void NodeService::measure(std::function<void(NodeStatus)> done) {
  Shard* const shard = member_->shard();
  if (shard == nullptr) return done(member_->status());
  shard->count_keys([this, done = std::move(done)](std::uint64_t keys) {
    NodeStatus status = member_->status();
    if (status.role == NodeRole::kData) status.statistics->keys = keys;
    done(std::move(status));
  });
}

}  // namespace nessie::internal
