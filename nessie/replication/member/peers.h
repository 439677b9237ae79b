#pragma once

#include <map>
#include <memory>
#include <vector>

#include "replication/peer_client.h"

namespace nessie::internal {

/// A node's connections to the members that it `watches`, and what they show of those members.
/// Each coding group has its own, and a fault on any of them counts against the member.
class Peers {
 public:
  explicit Peers(NodeContext& context);

  /// A role that this node does not watch seems vacant.
  [[nodiscard]] RolePeers& role_peers(unsigned group) { return role_peers_[group]; }
  /// The holder of `role` is about to leave.
  void note_leaving(unsigned role);
  /// From now on it connects to every member.
  void watch_all();
  /// Call it whenever the context has a new view. Never call this or `tick` from a handler.
  void follow_view();
  /// Dials, and sends backlogs.
  void tick(Time now);
  /// Sends heartbeats, and counts `elapsed` against those who are silent.
  void check_heartbeat(Duration elapsed);

  /// The members that have been silent for long.
  [[nodiscard]] std::vector<MemberId> unreachable() const;
  /// The members whose address shows that they have ended.
  [[nodiscard]] std::vector<MemberId> dead() const;
  /// The members that it has no working connection to.
  [[nodiscard]] std::vector<MemberId> unheard() const;

  /// Sends a kProbe with these flags to all at once, and gives the members that answer in time.
  Task<std::vector<Member>> probe_members(std::uint32_t flags);

 private:
  using Shared = std::shared_ptr<PeerClient>;

  template <class Visit>
  void for_each_peer(Visit visit) const;

  template <class Test>
  [[nodiscard]] std::vector<MemberId> members_where(Test test) const;

  NodeContext& context_;
  std::vector<RolePeers> role_peers_;  ///< By group.
  std::map<MemberId, Shared> others_;  ///< To members without a role.
  std::shared_ptr<const MembershipView> followed_;
  bool all_ = false;
};

}  // namespace nessie::internal
