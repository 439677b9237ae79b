#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/context.h"
#include "replication/member/cluster_node.h"
#include "server/node_service.h"

namespace nessie::internal {

/// One worker's part of a node: it listens, hosts its shards, and works while it is polled. It has
/// no thread, and is used only on its worker's. The servers of one node share no state: they reach
/// each other's shards as they do another node's.
///
/// With etcd, a node that is put out of its role discards all that it holds and joins again as a
/// spare. Until it has, it has no `StoreMember` and accepts nobody.
class NodeServer {
 public:
  /// As `join_membership`, given the address, the capacity, `on_update` and the timeout.
  using JoinCluster = std::function<Result<std::unique_ptr<Membership>>(
      std::string, Capacity, std::function<void()>, Duration)>;

  using Group = std::vector<std::unique_ptr<NodeServer>>;

  /// Starts a node with a server on each of `workers`, which are `options.threads` in number. They
  /// must outlive it, and are polled meanwhile. `join` stands in for etcd.
  /// Errors: as `Node::start`.
  [[nodiscard]] static Result<Group> start_group(std::span<rocketnet::Worker* const> workers,
                                                 const NodeOptions& options,
                                                 const TestHooks& hooks = {},
                                                 JoinCluster join = {});
  /// The same for a node that has one worker.
  [[nodiscard]] static Result<std::unique_ptr<NodeServer>> start(rocketnet::Worker& worker,
                                                                 const NodeOptions& options,
                                                                 const TestHooks& hooks = {},
                                                                 JoinCluster join = {});
  NodeServer(const NodeServer&) = delete;
  NodeServer& operator=(const NodeServer&) = delete;
  /// Ends as a crash would, but for giving up its lease in etcd. See `hand_over`.
  ~NodeServer();

  /// Polls the worker, waiting up to `timeout` if there is nothing to do.
  void poll(Duration timeout);
  /// Starts to leave the store, and succeeds once there is nothing more to wait for. It does not
  /// wait itself. Errors: kWouldBlock, which says what it waits for.
  [[nodiscard]] Result<void> drain();
  /// Does what it owes the store before it ends, polling meanwhile, for a bounded time.
  /// Errors: kLost (data ends with it, though the store goes on).
  [[nodiscard]] Result<void> hand_over();

  [[nodiscard]] const std::vector<std::string>& addresses() const { return addresses_; }
  /// Empty while it is joining again.
  [[nodiscard]] std::span<const std::unique_ptr<StoreMember>> members() const {
    if (service_) return service_->members();
    return {};
  }
  /// The figures that need a count are as the last `measure` left them.
  [[nodiscard]] NodeStatus status() const;
  /// Passes the status to `done`, now or in a later poll.
  void measure(const std::function<void(NodeStatus)>& done);

  /// As `Node`'s. They only read state, and take no time to speak of.
  [[nodiscard]] Result<void> check_health() const;
  [[nodiscard]] Result<void> check_ready() const;

 private:
  NodeServer(rocketnet::Worker& worker, NodeOptions options, const Layout& layout, unsigned shards);
  /// Has the first server listen on `address`, and each of the others on its `worker_address`.
  [[nodiscard]] static Result<std::vector<rocketnet::Listener>> listen_together(
      const Group& group, const std::string& address);
  [[nodiscard]] Result<rocketnet::Listener> listen(const std::string& address);
  [[nodiscard]] Result<void> listen_locally(const NodeInfo& info);
  /// Has the RDMA cards register a shard's memory now, so that no caller's join waits for that.
  void pin(const rocketnet::Region& region, WritePolicy write_policy);
  [[nodiscard]] bool simulated() const { return worker_.environment() != nullptr; }
  void serve(NodeService::Members members);
  /// Calls `step` on every member, and gives the first error.
  template <class Step>
  [[nodiscard]] Result<void> for_each_member(Step step) const;

  // node_server_static.cc
  [[nodiscard]] static Result<void> open_static(const Group& group, const TestHooks& hooks);
  [[nodiscard]] Result<void> open_shards(const ShardMap& shard_map, unsigned first_shard,
                                         const TestHooks& hooks);
  [[nodiscard]] Result<std::unique_ptr<StoreMember>> open_shard(const ShardMap& shard_map,
                                                                unsigned shard,
                                                                const TestHooks& hooks);
  [[nodiscard]] Result<std::string> find_adapter(std::string& loopback_address);

  // node_server_etcd.cc
  /// With `may_stretch` it takes up to twice its memory, to match a store of larger nodes.
  [[nodiscard]] Result<void> open_with_etcd(const TestHooks& hooks, bool may_stretch = false);
  [[nodiscard]] Result<std::vector<ShardRegion>> make_regions();
  [[nodiscard]] Result<void> begin_join(Duration timeout);
  [[nodiscard]] bool joining() const;
  [[nodiscard]] Result<void> finish_join();
  void follow_membership();
  void leave_cluster();

  rocketnet::Worker& worker_;
  const NodeOptions options_;
  JoinCluster join_;       ///< Empty without etcd.
  const Layout layout_;    ///< Of each shard.
  const unsigned shards_;  ///< Of the whole node.
  std::vector<std::string> addresses_;
  std::string own_address_;  ///< As the node reports it.
  /// Where the node's other workers reach this one. Empty if there are none, and in a simulation.
  std::string private_address_;
  bool starting_ = true;
  bool draining_ = false;

  TestHooks hooks_;
  Layout most_layout_ = layout_;  ///< That of its regions.
  std::unique_ptr<DataDirectory> directory_;
  std::unique_ptr<Membership> membership_;
  bool membership_changed_ = false;
  std::vector<ShardRegion> pending_regions_;  ///< What it is to lend if its join succeeds.
  Time rejoin_at_ = Time::max();
  ClusterNode* cluster_node_ = nullptr;  ///< With etcd, the service's only member.

  std::vector<rocketnet::Connection> early_callers_;
  std::unique_ptr<NodeService> service_;
  std::vector<rocketnet::Listener> local_listeners_;
  std::vector<rocketnet::Listener> listeners_;
};

}  // namespace nessie::internal
