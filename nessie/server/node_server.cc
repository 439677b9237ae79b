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
  const Result<Layout> layout = plan_layout(options_);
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
    local_listener_ = std::move(listener);
  });
}

void NodeServer::serve(std::unique_ptr<StoreMember> member) {
  service_ = std::make_unique<NodeService>(worker_, std::move(member), options_.memory_bytes);
  starting_ = false;
  for (rocketnet::Connection& caller : std::exchange(early_callers_, {})) {
    service_->accept(std::move(caller));
  }
}

void NodeServer::poll(Duration timeout) {
  if (service_ && membership_changed_) {
    timeout = {};
  } else if (service_) {
    timeout = std::min(timeout, service_->member().time_to_next_deadline());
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
  return service_->member().drain();
}

Result<void> NodeServer::hand_over() {
  draining_ = true;
  while (!service_ && membership_) poll(std::chrono::milliseconds(10));  // A join has a deadline.
  if (!service_) return {};
  // A member that is stopping is never discarded.
  StoreMember& leaving = service_->member();
  const Time deadline = worker_.deadline_after(leaving.begin_stop());
  while (!leaving.has_stopped() && worker_.now() < deadline) poll(std::chrono::milliseconds(10));
  worker_.poll();  // Sends the last replies.
  return leaving.stop_outcome();
}

NodeStatus NodeServer::status() const {
  NodeStatus status{
      .address = {}, .statistics = {}, .role = NodeRole::kSpare, .state = NodeState::kCutOff};
  if (service_) status = service_->member().status();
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
  return service_ ? service_->member().check_health() : fail(out_of_touch());
}

Result<void> NodeServer::check_ready() const {
  return service_ ? service_->member().check_ready() : fail(out_of_touch());
}

}  // namespace nessie::internal
