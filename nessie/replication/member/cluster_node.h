#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "replication/home/migration.h"
#include "replication/member/cluster_member.h"
#include "replication/member/generation_membership.h"

namespace nessie::internal {

/// A node of a store with etcd, for as long as it is one member. It has a `ClusterMember` in the
/// store's present generation. During a resize it may have another in the next, to which it
/// switches when the configuration does.
class ClusterNode final : public StoreMember {
 public:
  /// What it needs of its server.
  struct Host {
    /// One for each coding group.
    std::function<Result<std::vector<ShardRegion>>()> make_regions;
    /// As `NodeService`'s.
    std::function<void(const Shard&, const std::function<void(Caller&)>&)> for_each_caller;
  };

  /// `membership` and what `setup` refers to must outlive it. `regions` are for its first role.
  ClusterNode(NodeSetup setup, Host host, Membership& membership, std::vector<ShardRegion> regions);

  /// Takes the membership's latest view. Returns false if the node has to be discarded.
  [[nodiscard]] bool follow_view();
  /// Whether the last resize has left it without its role.
  [[nodiscard]] bool dropped() const { return dropped_; }

  [[nodiscard]] std::vector<Shard*> shards() override { return member().shards(); }
  [[nodiscard]] Description describe(unsigned shard) override { return member().describe(shard); }
  [[nodiscard]] NodeStatus status() override { return member().status(); }
  bool handle(Caller& caller, const RpcMessage& message) override;
  [[nodiscard]] bool replicates() const override { return true; }
  void advance() override;
  [[nodiscard]] Duration time_to_next_deadline() override;

  [[nodiscard]] Result<void> check_health() const override { return member().check_health(); }
  [[nodiscard]] Result<void> check_ready() const override;
  [[nodiscard]] Result<void> drain() override;
  Duration begin_stop() override;
  [[nodiscard]] bool has_stopped() const override { return member().has_stopped(); }
  [[nodiscard]] Result<void> stop_outcome() const override { return member().stop_outcome(); }

 private:
  struct Generation {
    Generation(ClusterNode& node, std::uint64_t number)
        : membership(node.membership_, number, [&node] { node.report(); }) {}

    GenerationMembership membership;
    std::unique_ptr<ClusterMember> member;  ///< Null if the node is to have no role in it.
  };

  [[nodiscard]] ClusterMember& member() const { return *current_->member; }
  void report();
  void switch_generation();
  void begin_attempt();
  void advance_attempt();
  /// Changes the configuration if the attempt still holds, and no earlier change is on its way.
  void amend_attempt(std::function<void(ClusterConfig&)> edit);
  void drop_previous();
  void answer_resize(Responder responder, const ResizeRequest& request, Bytes body);
  [[nodiscard]] std::string resize_report();

  const NodeSetup setup_;
  const Host host_;
  Membership& membership_;
  std::shared_ptr<const MembershipView> view_ = membership_.view();

  std::unique_ptr<Generation> current_;
  /// Its shards refuse everything, so that clients which still ask there lose no call.
  std::unique_ptr<Generation> previous_;
  Time previous_until_{};
  std::unique_ptr<Generation> next_;
  Result<void> next_made_;
  std::unique_ptr<Migration> migration_;
  std::optional<std::uint64_t> done_step_;  ///< Of the attempt that `next_` belongs to.
  Time attempt_due_ = Time::max();
  Time refresh_at_{};
  bool amending_ = false;

  bool draining_ = false;
  bool ending_ = false;
  bool dropped_ = false;
  /// By ticket. The membership's callbacks may outlast the callers, so they do not hold these.
  std::unordered_map<std::uint64_t, Responder> awaiting_change_;
  std::uint64_t last_ticket_ = 0;
};

}  // namespace nessie::internal
