#include "server/node_server.h"

#include <algorithm>

#include "replication/member/cluster_member.h"
#include "server/setup.h"

namespace nessie::internal {

NodeServer::NodeServer(rocketnet::Worker& worker, NodeOptions options, JoinCluster join)
    : worker_(worker), options_(std::move(options)), join_(std::move(join)) {}

NodeServer::~NodeServer() = default;

Result<std::unique_ptr<NodeServer>> NodeServer::start(rocketnet::Worker& worker,
                                                      const NodeOptions& options,
                                                      const TestHooks& hooks, JoinCluster join) {
  std::unique_ptr<NodeServer> server(new NodeServer(worker, options, std::move(join)));
  return server->open(hooks).map([&] { return std::move(server); });
}

Result<void> NodeServer::open(const TestHooks& hooks) {
  const bool with_etcd = join_ || !options_.cluster.etcd.empty();
  if (Result<void> usable = check_membership_options(options_, with_etcd); !usable) return usable;
  shards_ = hooks.shards_per_node.value_or(count_shards(options_.memory_bytes));
  const Result<Layout> layout = plan_layout(options_, shards_);
  if (!layout) return fail(layout.error());
  layout_ = *layout;
  layout_.slots_per_way = hooks.slots_per_way.value_or(layout_.slots_per_way);
  for (const std::string& address : options_.listen) {
    Result<rocketnet::Listener> listener = listen(address);
    if (!listener) return fail(listener.error());
    addresses_.push_back(listener->address());
    listeners_.push_back(std::move(*listener));
  }
  own_address_ = addresses_.front();
  return with_etcd ? open_with_etcd() : open_static(hooks);
}

Result<rocketnet::Listener> NodeServer::listen(const std::string& address) {
  const auto accept = [this](rocketnet::Connection connection) {
    if (service_) {
      service_->accept(std::move(connection));
    } else if (starting_) {
      early_callers_.push_back(std::move(connection));
    }
  };
  return worker_.listen(address, accept, {.network = options_.network});
}

Result<void> NodeServer::listen_locally(const NodeInfo& info) {
  return listen(local_endpoint_address(info.incarnation)).map([this](rocketnet::Listener listener) {
    local_listeners_.push_back(std::move(listener));
  });
}

void NodeServer::serve(NodeService::Members members, unsigned first_shard) {
  service_ = std::make_unique<NodeService>(worker_, std::move(members), first_shard,
                                           options_.memory_bytes);
  starting_ = false;
  for (rocketnet::Connection& caller : std::exchange(early_callers_, {})) {
    service_->accept(std::move(caller));
  }
}

template <class Step>
Result<void> NodeServer::for_each_member(Step step) const {
  Result<void> outcome;
  for (const auto& member : members()) {
    Result<void> result = std::invoke(step, *member);
    if (outcome) outcome = std::move(result);
  }
  return outcome;
}

void NodeServer::poll(Duration timeout) {
  for (const auto& member : members()) timeout = std::min(timeout, member->time_to_next_deadline());
  if (service_ && membership_changed_) {
    timeout = {};
  } else if (rejoin_at_ != Time::max()) {
    timeout = std::clamp<Duration>(rejoin_at_ - worker_.now(), {}, timeout);
  }
  worker_.poll(timeout);
  if (join_) follow_membership();
  if (service_) service_->advance();
}

Result<void> NodeServer::drain() {
  draining_ = true;
  if (!service_ && membership_) return fail(Errc::kWouldBlock, "the node is joining its store");
  if (!service_) return {};
  service_->note_stopping();
  return for_each_member(&StoreMember::drain);
}

Result<void> NodeServer::hand_over() {
  draining_ = true;
  while (!service_ && membership_) poll(std::chrono::milliseconds(10));  // A join has a deadline.
  if (!service_) return {};
  // A member that is stopping is never discarded.
  Duration longest{};
  for (const auto& member : members()) longest = std::max(longest, member->begin_stop());
  const Time deadline = worker_.deadline_after(longest);
  while (!std::ranges::all_of(members(), &StoreMember::has_stopped) && worker_.now() < deadline) {
    poll(std::chrono::milliseconds(10));
  }
  worker_.poll();  // Sends the last replies.
  return for_each_member(&StoreMember::stop_outcome);
}

NodeStatus NodeServer::status() const {
  NodeStatus status{
      .address = {}, .statistics = {}, .role = NodeRole::kSpare, .state = NodeState::kCutOff};
  if (service_) status = service_->status();
  status.address = own_address_;
  return status;
}

void NodeServer::measure(const std::function<void(NodeStatus)>& done) {
  if (!service_) return done(status());
  service_->measure([this, done](NodeStatus status) {
    status.address = own_address_;
    done(std::move(status));
  });
}

Result<void> NodeServer::check_health() const {
  return service_ ? for_each_member(&StoreMember::check_health) : fail(out_of_touch());
}

Result<void> NodeServer::check_ready() const {
  return service_ ? for_each_member(&StoreMember::check_ready) : fail(out_of_touch());
}

}  // namespace nessie::internal
