#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "replication/membership/cluster_config.h"

// What each node says of itself, and what follows for the store. These rules decide whether a node
// may leave, whether a spare may replace one, and whether the store is ready. They keep no state,
// so every node that has heard the same comes to the same verdict.

namespace nessie::internal {

/// Bit i stands for role i, or for the shards of data role i.
using RoleSet = std::uint64_t;
constexpr RoleSet only(unsigned role) { return RoleSet{1} << role; }

/// A node's own account of what it holds. The default claims nothing. It speaks for all its coding
/// groups, and claims only what is true of each, so the rules below err on the safe side.
struct NodeCondition {
  bool serving = false;   ///< It has taken up a role.
  bool restored = false;  ///< It is a home, and has every one of its values.
  bool stopping = false;
  unsigned depths = 0;                  ///< As in `ToleranceRecord`, for the keys whose home it is.
  RoleSet synced_shards = 0;            ///< The shards with whose log it is in sync.
  RoleSet occupied_shards = 0;          ///< The shards of which it holds some key.
  std::vector<MemberId> unreachable{};  ///< Members that it has long failed to reach.
  /// The members that it watches and has not heard from lately. Unset until it has begun to watch.
  std::optional<std::vector<MemberId>> unheard{};
  /// The synced shards for which it has only the word of its own disk.
  RoleSet unconfirmed_shards = 0;
  /// It is a home that is taking its role back, and has its values on its disk.
  bool intact = false;
  /// It is a home whose takeover or writes wait for a follower that is down.
  bool held_up = false;
  std::uint64_t generation = 0;  ///< Of the shards that the fields above speak of.
  /// It has done its part in this step of this attempt to resize. The attempt is 0 if in none.
  std::uint64_t resize_attempt = 0;
  std::uint64_t resize_step = 0;

  /// Takes in what another of the node's groups holds.
  void add_group(const NodeCondition& group) {
    serving = serving && group.serving;
    restored = restored && group.restored;
    unconfirmed_shards |= group.unconfirmed_shards;
    intact = intact && group.intact;
    held_up = held_up || group.held_up;
    depths |= group.depths;
    synced_shards &= group.synced_shards;
    occupied_shards |= group.occupied_shards;
  }
  [[nodiscard]] bool has_unprotected_keys() const { return (depths & 1) != 0; }
  friend bool operator==(const NodeCondition&, const NodeCondition&) = default;
};

struct Member {
  MemberId id = 0;
  std::string address;
  NodeCondition condition{};
  std::uint64_t memory_bytes = 0;  ///< With the next, from its `Capacity`. Only etcd is told.
  std::uint64_t slots = 0;
  friend bool operator==(const Member&, const Member&) = default;
};
using MemberList = std::span<const Member>;

[[nodiscard]] const Member* find_member(MemberList members, MemberId id);

/// The JSON of a member's record in etcd.
[[nodiscard]] std::string encode_member(const Member& member);
[[nodiscard]] std::optional<Member> decode_member(std::string_view text);

/// Whether one member keeps a connection to another, and so would notice if it could not.
[[nodiscard]] bool watches(const ClusterConfig& config, MemberId watcher, MemberId watched);

/// Whether one member watches another, and has heard from it lately.
[[nodiscard]] bool hears_from(const ClusterConfig& config, const Member& watcher, MemberId watched);

/// The members to blame for the connections that fail among `members`: few, and such that the
/// rest all reach each other.
[[nodiscard]] std::vector<MemberId> find_unreachable(const ClusterConfig& config,
                                                     MemberList members);

/// Succeeds if every role is held by one of `members`, and every value and copy is in place.
/// Errors: kWouldBlock, which names the first thing that is not.
[[nodiscard]] Result<void> check_repaired(const ClusterConfig& config, MemberList members);

/// Succeeds if every protected value can be had from `members`, without the holders of `leaving`.
/// Errors: kWouldBlock, which names keys that could not.
[[nodiscard]] Result<void> check_recoverable(const ClusterConfig& config, MemberList members,
                                             RoleSet leaving);

}  // namespace nessie::internal
