#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rocketnet::cluster {

/// Names a node from when it joins until it leaves or loses its role. Never 0, and never reused.
using MemberId = std::uint64_t;

/// A position in the cluster that one member holds at a time.
struct Role {
  MemberId holder = 0;  ///< 0 while vacant. An absent holder stays until it is replaced.
  std::string address;
  /// The holder's term: the epoch that began when the role was taken or vacated.
  std::uint64_t since = 0;
  bool inherited = false;  ///< There was a holder before, so there is something to recover.
  /// The holder before, if it gave the role up and stays until this one has fetched its data.
  MemberId donor = 0;
  std::string donor_address{};
  /// Where members have disks: one that was last used in an earlier term than this is out of date.
  std::uint64_t disk_term = 0;
  bool disk_behind = false;  ///< The role has been vacant since, so the others went on without it.
  friend bool operator==(const Role&, const Role&) = default;
};

/// What the members of any cluster must agree on. An application derives its own from it.
struct Configuration {
  std::uint64_t store = 0;  ///< Random: tells this cluster from any other of its name.
  std::chrono::seconds lease{};
  std::uint64_t epoch = 0;  ///< Rises by one whenever a role changes hands.
  std::vector<Role> roles;

  /// Whether every role has had a holder.
  [[nodiscard]] bool formed() const { return std::ranges::count(roles, 0U, &Role::since) == 0; }

  [[nodiscard]] std::optional<unsigned> role_of(MemberId member) const {
    const auto found = std::ranges::find(roles, member, &Role::holder);
    if (found == roles.end()) return std::nullopt;
    return static_cast<unsigned>(found - roles.begin());
  }

  /// Takes the role from its holder, which begins an epoch.
  void vacate(unsigned role) {
    roles[role] = {.address = {},
                   .since = ++epoch,
                   .inherited = true,
                   .disk_term = roles[role].disk_term,
                   .disk_behind = true};
  }

  /// Gives the role to `member`, which begins an epoch. The donor of a vacant role stays.
  void assign(unsigned role, MemberId member, std::string address) {
    Role& next = roles[role];
    if (next.holder != 0) next = {.address = {}, .since = next.since};
    next.holder = member;
    next.address = std::move(address);
    next.inherited = next.since != 0;
    next.disk_term = next.since = ++epoch;
    next.disk_behind = false;
  }

  /// The same for a member that has the last holder's disk. That stays good until the member has
  /// written its new term there, and raises `disk_term`.
  void reassign(unsigned role, MemberId member, std::string address) {
    const Role before = roles[role];
    assign(role, member, std::move(address));
    roles[role].disk_term = before.disk_term;
    roles[role].disk_behind = before.disk_behind;
  }

  friend bool operator==(const Configuration&, const Configuration&) = default;
};

}  // namespace rocketnet::cluster
