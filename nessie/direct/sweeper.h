#pragma once

#include <functional>
#include <vector>

#include "direct/lease_owners.h"
#include "direct/spans.h"

namespace nessie::internal {

/// Takes back what nobody else will: the leases of sessions that have gone, the entries that they
/// left behind, and expired keys. It works in slices: at a fifth of a core while there is
/// something to do, and at under 1% while it only watches for expiries.
class Sweeper {
 public:
  /// `is_connected` says whether a session is connected to this node.
  Sweeper(Spans& spans, LeaseOwners& lease_owners, std::function<bool(std::uint64_t)> is_connected);

  /// These two run for as long as the node does.
  Task<> watch_orphans();
  Task<> sweep_for_ever();

  void note_orphan() { spans_.context().scheduler.notify(&lease_owners_); }
  /// Has every entry looked up.
  void suspect_all();

  /// One pass over all spans. Without `gently` it pauses only to let requests be served.
  Task<> sweep(bool gently);

 private:
  Task<bool> gone_everywhere(std::uint64_t session);
  Task<> correct_leased_count();
  Task<> take_back(NodeConnection& self, std::vector<std::uint32_t> owners);

  Spans& spans_;
  LeaseOwners& lease_owners_;
  std::function<bool(std::uint64_t)> is_connected_;
  std::vector<bool> suspects_;  ///< By block.
};

}  // namespace nessie::internal
