#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "format/layout.h"

namespace nessie::internal {

/// Holds the blocks that are lent to the shard's tables. No connection is given this id.
inline constexpr std::uint32_t kTableOwner = kNodeOwnerBit;

/// The ids under which leases may be held: one for each connection that has joined, and one for
/// each that ended without a goodbye and whose leases have not been taken back yet.
class LeaseOwners {
 public:
  /// An id whose connection has ended without a goodbye.
  struct Orphan {
    std::uint64_t session = 0;
    std::uint32_t owner = 0;
    bool settled = false;  ///< None of its entries can be published any more.
    /// The node ended its connection, which does not take shared memory away from it.
    bool may_write = false;
  };

  [[nodiscard]] std::uint32_t admit(std::uint64_t session, bool is_node) {
    for (;;) {
      last_owner_ = last_owner_ % (kNodeOwnerBit - 1) + 1;
      const std::uint32_t owner = last_owner_ | (is_node ? kNodeOwnerBit : 0);
      if (sessions_.emplace(owner, session).second) return owner;
    }
  }
  void abandon(std::uint32_t owner, bool may_write) {
    orphans_.push_back({.session = sessions_.at(owner), .owner = owner, .may_write = may_write});
  }
  void settle(std::uint64_t session) {
    for (Orphan& orphan : orphans_) orphan.settled = orphan.settled || orphan.session == session;
  }
  void forget(std::uint32_t owner) {
    sessions_.erase(owner);
    std::erase_if(orphans_, [owner](const Orphan& orphan) { return orphan.owner == owner; });
  }

  [[nodiscard]] bool may_write(std::uint64_t session) const {
    return std::ranges::any_of(orphans_, [session](const Orphan& orphan) {
      return orphan.session == session && orphan.may_write && !orphan.settled;
    });
  }
  [[nodiscard]] bool knows(std::uint32_t owner) const {
    return owner == kTableOwner || sessions_.contains(owner);
  }
  [[nodiscard]] const std::vector<Orphan>& orphans() const { return orphans_; }

 private:
  std::unordered_map<std::uint32_t, std::uint64_t> sessions_;
  std::vector<Orphan> orphans_;
  std::uint32_t last_owner_ = 0;
};

}  // namespace nessie::internal
