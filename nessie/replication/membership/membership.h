#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cluster/leased_membership.h"
#include "replication/membership/condition.h"

namespace nessie::internal {

/// What one node last read from etcd, and what that entitles it to.
struct MembershipView : rocketnet::cluster::RoleLease {
  ClusterConfig config;
  std::vector<Member> present;  ///< Those whose lease is alive. Any without a role is a spare.
  /// Those present that others cannot reach: see `find_unreachable`.
  std::vector<MemberId> unreachable;
  /// Holders that are gone or unreachable, but are not replaced since that would lose data.
  std::vector<MemberId> irreplaceable;
  /// This member has been retired. No such member counts as present.
  bool retired = false;

  [[nodiscard]] bool is_present(MemberId member) const {
    return find_member(present, member) != nullptr;
  }
  [[nodiscard]] bool is_unreachable(MemberId member) const {
    return std::ranges::count(unreachable, member) != 0;
  }
};

/// A node's place in a store with etcd. It belongs to the node's worker, inside whose `poll` all
/// its callbacks run. Destroying it gives the lease up. `LeasedMembership` explains the timing.
///
/// A spare takes a role that is vacant, or whose holder's lease has expired, or whose holder the
/// others cannot reach. If there is no spare, the other holders vacate an expired role, unless more
/// than D are gone: those may yet return with the only copies. A holder that may be alive is never
/// replaced if protected keys would be lost with it.
///
/// Where nodes have disks, a dead holder may return too, so it is replaced only if no key would be
/// lost. A node that has a role's disk takes that role back at once.
class Membership {
 public:
  using Edit = std::function<Result<void>(ClusterConfig&)>;
  using Done = std::function<void(Result<void>)>;

  virtual ~Membership() = default;

  /// Must succeed before `view` or `amend` is used. Errors: kWouldBlock (not yet); and for
  /// good, kInvalidArgument (the options are not the store's), kRefused (no etcd), kDenied,
  /// kProtocol.
  [[nodiscard]] virtual Result<void> joined() const = 0;
  [[nodiscard]] virtual MemberId id() const = 0;
  /// The latest. It never changes, so it may be kept across a wait.
  [[nodiscard]] virtual std::shared_ptr<const MembershipView> view() const = 0;
  /// Reads the configuration soon, as when a peer has named a later epoch or revision.
  virtual void refresh() = 0;
  /// Publishes this node's condition soon. `dead` are the members that it knows to have ended.
  virtual void report(const NodeCondition& condition, const std::vector<MemberId>& dead) = 0;
  /// Changes the configuration, but gives no role to anybody. After success, `view` already
  /// shows the change. Otherwise as `LeasedMembership::change_configuration`.
  virtual void amend(Edit edit, Done done) = 0;
};

/// Starts to join a store as a new member that others reach at `address`, and founds the store if
/// there is none. `on_update` runs after every new view, renewals included, and when `joined`
/// becomes final. Without `store` it uses the etcd of `options`. Errors: kInvalidArgument, kLimit.
[[nodiscard]] Result<std::unique_ptr<Membership>> join_membership(
    rocketnet::Worker& worker, const ClusterOptions& options, std::string address,
    Capacity capacity, std::function<void()> on_update, Duration timeout,
    std::unique_ptr<rocketnet::cluster::CoordinationStore> store = nullptr);

}  // namespace nessie::internal
