#include "server/node_service.h"

#include <algorithm>

#include "format/rules.h"
#include "server/request_rights.h"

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
      : Caller(std::move(connection)), member(service.members_.front().get()), service_(service) {}

  StoreMember* member;                ///< That of the shard which it has joined, or else the first.
  unsigned open_status_requests = 0;  ///< The responder of each pins the caller.
  unsigned greetings = 0;
  rocketnet::RegionPin registration;
  std::optional<Responder> waiting_join;  ///< Until an RDMA card has registered the region.

 private:
  void on_receive(const RpcMessage& message) override { service_.receive(*this, message); }
  void on_stalled(bool stalled) override {
    if (stalled && shard != nullptr) shard->on_stalled(*this);
  }
  void on_close() override {
    waiting_join.reset();
    if (shard != nullptr) shard->leave(*this);
    service_.closed_.push_back(this);
  }

  NodeService& service_;
};

NodeService::NodeService(rocketnet::Worker& worker, Members members, const NodeOptions& options)
    : worker_(worker),
      maps_for_credentials_(options.map_for_credentials),
      budgets_(worker, options.memory_bytes, memory_full()),
      members_(std::move(members)) {}

// Replies that are on their way borrow the members' memory, so the connections end first.
NodeService::~NodeService() {
  for (const auto& [key, caller] : callers_) caller->connection() = {};
}

void NodeService::accept(rocketnet::Connection connection) {
  auto caller = std::make_unique<Channel>(*this, std::move(connection));
  // A log must get through however much the clients hold, so there the budgets begin with a join.
  if (!caller->member->replicates() || !caller->rights.is_root()) caller->share(budgets_);
  caller->lendable = lendable_access(caller->connection(), maps_for_credentials_);
  const Channel* const key = caller.get();
  callers_.emplace(key, std::move(caller));
}

void NodeService::for_each_caller(const Shard& shard, const std::function<void(Caller&)>& visit) {
  for (const auto& [key, caller] : callers_) {
    if (caller->shard == &shard && caller->open()) visit(*caller);
  }
}

void NodeService::advance() {
  for (const auto& member : members_) member->advance();
  std::erase_if(closed_, [this](const Channel* caller) {
    return !caller->pinned() && callers_.erase(caller) > 0;
  });
}

template <class Request>
void NodeService::greet(Channel& caller, const Responder& responder, const Request& request) {
  if (++caller.greetings > kMaxGreetings) return caller.close(not_a_client());
  if (request.protocol_version != kProtocolVersion) return responder.refuse(other_version());
  // All workers have as many shards. A caller at the wrong one learns that from the description.
  StoreMember& member = *members_[request.shard % members_.size()];
  Description description = member.describe(request.shard);
  if constexpr (std::is_same_v<Request, JoinRequest>) {
    const Result<NodeInfo> granted = admit(caller, member, request);
    if (!granted) return responder.refuse(granted.error());
    description.info = *granted;
  }
  // A client that is lent nothing by one node has all the nodes run its operations.
  if (!caller.rights.is_root() && caller.lendable != rocketnet::Access::kNone &&
      !maps_for_credentials_ && description.shard_map.data_nodes() > 1) {
    description.info.has_local_endpoint = 0;
  }
  responder.respond(encode_description(description));
}

void NodeService::join(Channel& caller, Responder responder, JoinRequest request) {
  using rocketnet::Access;
  if (caller.waiting_join) return caller.close(not_a_client());
  const std::vector<Shard*> shards = members_[request.shard % members_.size()]->shards();
  if (caller.rights.is_root() || caller.shard != nullptr || shards.empty()) {
    return greet(caller, responder, request);
  }
  // A session's name stands for its leases, so one that can hold none must not take another's.
  if (!allows(caller.lendable, Access::kWrite)) request.session = worker_.random_seed();
  if (caller.lendable == Access::kNone) return greet(caller, responder, request);

  // Each credential has a protection domain of its own, for which the region is registered anew.
  const Loan loan = shards[request.shard % shards.size()]->loan();
  caller.registration =
      caller.connection().pin(loan.region, loan.access & caller.lendable, [this, &caller, request] {
        if (const auto owed = std::exchange(caller.waiting_join, std::nullopt)) {
          greet(caller, *owed, request);
        }
      });
  if (caller.registration.ready()) return greet(caller, responder, request);
  caller.waiting_join = std::move(responder);
}

Result<NodeInfo> NodeService::admit(Channel& caller, StoreMember& member,
                                    const JoinRequest& request) {
  if (caller.shard != nullptr) return fail(Errc::kProtocol, "a connection may join only once");
  const std::vector<Shard*> shards = member.shards();
  if (shards.empty()) return fail(not_a_home());
  Result<NodeInfo> granted = shards[request.shard % shards.size()]->join(caller, request);
  if (!granted) return granted;
  caller.member = &member;
  caller.share(budgets_);
  return granted;
}

void NodeService::receive(Channel& caller, const RpcMessage& message) {
  Responder responder(caller, message);
  if (!caller.rights.is_root()) {
    const Result<void> allowed = check_request(caller, message);
    if (!allowed) return responder.refuse(allowed.error());
  }
  Shard* const shard = caller.shard;
  if (const auto operation = message.as<OperateRequest>(); operation && shard != nullptr) {
    shard->operate(caller, std::move(responder), *operation, message.key_after(*operation),
                   message.body);
  } else if (const auto greeting = message.as<DescribeRequest>()) {
    greet(caller, responder, *greeting);
  } else if (const auto joining = message.as<JoinRequest>()) {
    join(caller, std::move(responder), *joining);
  } else if (message.as<StatusRequest>()) {
    answer_status(caller, std::move(responder));
  } else if (message.as<PingRequest>()) {
    responder.reply(PingRequest::Reply{stopping_ ? 1U : 0U});
  } else if (shard == nullptr) {
    if (!caller.member->handle(caller, message)) caller.close(not_a_client());
  } else if (!shard->handle(caller, message) && !caller.member->handle(caller, message)) {
    responder.refuse(unknown_request());
  }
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

NodeStatus NodeService::status() const {
  NodeStatus status = members_.front()->status();
  for (const auto& member : std::span(members_).subspan(1)) {
    add_statistics(*status.statistics, *member->status().statistics);
  }
  return status;
}

void NodeService::measure(std::function<void(NodeStatus)> done) {
  std::vector<Shard*> shards;
  for (const auto& member : members_) {
    std::ranges::copy(member->shards(), std::back_inserter(shards));
  }
  if (shards.empty()) return done(status());
  struct Count {
    std::function<void(NodeStatus)> done;
    std::size_t shards_left;
    std::uint64_t keys = 0;
  };
  const auto count = std::make_shared<Count>(Count{std::move(done), shards.size()});
  for (Shard* const shard : shards) {
    shard->count_keys([this, count](std::uint64_t keys) {
      count->keys += keys;
      if (--count->shards_left > 0) return;
      NodeStatus counted = status();
      if (counted.role == NodeRole::kData) counted.statistics->keys = count->keys;
      count->done(std::move(counted));
    });
  }
}

}  // namespace nessie::internal
