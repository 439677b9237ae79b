#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "replication/membership/condition.h"

namespace nessie::internal {

/// What one node last read from etcd, and what that entitles it to.
struct MembershipView {
  ClusterConfig cluster_config;
  std::int64_t revision =
      0;  ///< Of the cluster config. It rises with every change, of schemes too.
  std::vector<Member> present;  ///< Those whose lease is alive. Any without a role is a spare.
  std::optional<unsigned> role;
  /// It held a role and was put out of it, so all that it holds is stale. This is final: discard
  /// the data and the `Membership`, and join again as a spare.
  bool deposed = false;
  /// Until then an earlier holder of the role, or a client of it, may still answer reads.
  Time serve_from = Time::max();
  /// Until then no successor serves, with a margin for clock drift. It stays in the past while
  /// etcd cannot be reached, and moves on when etcd is back, unless the node was replaced.
  Time serve_until{};
  /// After this it has not heard from etcd in time, whether it has a role or not.
  Time fresh_until = Time::max();
  /// Those present that others cannot reach: see `find_unreachable`.
  std::vector<MemberId> unreachable{};
  /// Holders that are gone or unreachable, but are not replaced since that would lose data.
  std::vector<MemberId> irreplaceable{};

  [[nodiscard]] bool may_serve(Time now) const { return now >= serve_from && now < serve_until; }
  [[nodiscard]] bool is_present(MemberId member) const;
  [[nodiscard]] bool is_unreachable(MemberId member) const;
};

/// A node's place in a store, kept in etcd by a thread of its own. Any thread may call it.
///
/// It registers under an etcd lease, takes a role that is vacant or whose holder's lease has
/// lapsed, and reads the cluster config ten times in a lease. If there is no spare, the other
/// holders vacate such a role, unless more than D are gone: those may yet return with the only
/// copies. A spare also replaces a holder that the others cannot reach. A holder that may be alive
/// is never put out if protected keys would be lost with it.
///
/// Safety does not rest on when etcd ends a lease: each linearizable read that shows a node in its
/// role lets it serve for half a lease from when it asked, and a successor waits that long after it
/// has seen itself in the role.
class Membership {
 public:
  using Edit = std::function<Result<void>(ClusterConfig&)>;
  using Done = std::function<void(Result<void>)>;

  /// Starts a new life, which others reach at `address`. Founds the store if there is none.
  /// `on_news` runs on the membership's thread after every new `standing`, renewals included, from
  /// before this returns until the destructor does. It should only wake the node's thread.
  /// Errors: kInvalidArgument (bad options, or not the store's), kRefused (no etcd for `timeout`),
  /// kDenied, kProtocol.
  [[nodiscard]] static Result<std::unique_ptr<Membership>> join(
      const ClusterOptions& options, std::string address, Capacity capacity,
      std::function<void()> on_news, Duration timeout = std::chrono::seconds(10));
  /// Gives the lease up, so that a spare need not wait for it to lapse.
  virtual ~Membership() = default;

  [[nodiscard]] virtual MemberId id() const = 0;
  /// Never null. It takes a lock, so keep the answer until there is news.
  [[nodiscard]] virtual std::shared_ptr<const MembershipView> standing() const = 0;
  /// Reads the cluster config soon, as when a peer has named a later epoch or revision.
  virtual void refresh() = 0;
  /// Publishes this node's condition soon. `dead` are the members that it knows to have ended.
  virtual void report(const NodeCondition& /*condition*/, const std::vector<MemberId>& /*dead*/) {}
  /// Changes the cluster config, but gives no role to anybody. `edit` runs on the latest cluster
  /// config, again if that changes first. Both run on the membership's thread; after success,
  /// `standing` already shows the change. `done` runs once, unless the membership is destroyed
  /// first, and inside this call for kLimit. Errors: those of `edit`; kTimeout (etcd did not
  /// answer: it may have taken effect); kLimit.
  virtual void amend(Edit edit, Done done) = 0;
};

}  // namespace nessie::internal
