#include "server/node_server.h"

#include <algorithm>
#include <array>

#include "format/address.h"
#include "rocketnet/address.h"
#include "rocketnet/log.h"
#include "server/setup.h"

namespace nessie::internal {

NodeServer::NodeServer(rocketnet::Worker& worker, NodeOptions options, const Layout& layout,
                       unsigned shards)
    : worker_(worker), options_(std::move(options)), layout_(layout), shards_(shards) {}

NodeServer::~NodeServer() = default;

Result<std::unique_ptr<NodeServer>> NodeServer::start(rocketnet::Worker& worker,
                                                      const NodeOptions& options,
                                                      const TestHooks& hooks, JoinCluster join) {
  return start_group(std::array{&worker}, options, hooks, std::move(join)).map([](Group group) {
    return std::move(group.front());
  });
}

Result<NodeServer::Group> NodeServer::start_group(std::span<rocketnet::Worker* const> workers,
                                                  const NodeOptions& options,
                                                  const TestHooks& hooks, JoinCluster join) {
  NodeOptions sized = options;
  sized.memory_bytes = memory_limit(options);
  ROCKET_CHECK(workers.size() == options.threads);
  const bool with_etcd = join || !options.cluster.etcd.empty();
  const unsigned shards =
      hooks.shards_per_node.value_or(count_shards(sized.memory_bytes, options.threads));
  Result<Layout> layout = check_membership_options(options, with_etcd).and_then([&] {
    return plan_layout(sized, shards);
  });
  if (!layout) return fail(layout.error());
  layout->index = hooks.index.value_or(layout->index);
  const Result<NodeOptions> part = options_of_worker(sized);
  if (!part) return fail(part.error());

  Group group;
  for (rocketnet::Worker* const worker : workers) {
    group.emplace_back(new NodeServer(*worker, *part, *layout, shards));
  }
  for (const std::string& address : options.listen) {
    Result<std::vector<rocketnet::Listener>> listeners = listen_together(group, address);
    if (!listeners) return fail(listeners.error());
    for (std::size_t i = 0; i < group.size(); ++i) {
      group[i]->addresses_.push_back((*listeners)[i].address());
      group[i]->listeners_.push_back(std::move((*listeners)[i]));
    }
  }
  for (const auto& server : group) server->own_address_ = server->addresses_.front();
  group.front()->join_ = std::move(join);
  const bool may_stretch = options.memory_bytes == 0 && !commits_at_start(options);
  const Result<void> opened =
      with_etcd ? group.front()->open_with_etcd(hooks, may_stretch) : open_static(group, hooks);
  return opened.map([&] { return std::move(group); });
}

Result<std::vector<rocketnet::Listener>> NodeServer::listen_together(const Group& group,
                                                                     const std::string& address) {
  // The ports after one that the kernel has picked may be taken, and then it must pick again.
  constexpr int kMaxAttempts = 64;
  const auto endpoints = rocketnet::parse_address(address);
  const bool any_port = endpoints && std::ranges::count(*endpoints, 0, &rocketnet::Endpoint::port);
  for (int attempt = 1;; ++attempt) {
    std::vector<rocketnet::Listener> listeners;
    Result<rocketnet::Listener> next = group.front()->listen(address);
    if (!next) return fail(next.error());
    while (next) {
      listeners.push_back(std::move(*next));
      const auto index = static_cast<unsigned>(listeners.size());
      if (index == group.size()) return listeners;
      next = worker_address(listeners.front().address(), 0, index).and_then([&](const auto& own) {
        return group[index]->listen(own);
      });
    }
    if (any_port && attempt < kMaxAttempts) continue;
    return fail(next.error().within("with --threads, each thread listens on the next port"));
  }
}

Result<rocketnet::Listener> NodeServer::listen(const std::string& address) {
  const auto accept = [this](rocketnet::Connection connection) {
    if (service_) {
      service_->accept(std::move(connection));
    } else if (starting_) {
      early_callers_.push_back(std::move(connection));
    }
  };
  return worker_.listen(address, accept, {.network = options_.network, .enforces_rights = true});
}

Result<void> NodeServer::listen_locally(const NodeInfo& info) {
  return listen(local_endpoint_address(info.incarnation)).map([this](rocketnet::Listener listener) {
    local_listeners_.push_back(std::move(listener));
  });
}

void NodeServer::pin(const rocketnet::Region& region, WritePolicy write_policy) {
  using rocketnet::Access;
  const Access access = write_policy == WritePolicy::kDirect ? Access::kAll : Access::kRead;
  for (rocketnet::Listener& listener : listeners_) {
    // The node may have other ways in, and a join over RDMA will report the same error.
    if (const Result<void> pinned = listener.pin(region, access); !pinned) {
      rocketnet::log(rocketnet::LogLevel::kWarning, pinned.error().message());
    }
  }
}

void NodeServer::serve(NodeService::Members members) {
  service_ = std::make_unique<NodeService>(worker_, std::move(members), options_);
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
