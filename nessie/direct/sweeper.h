#pragma once

#include <functional>
#include <vector>

#include "direct/lease_owners.h"
#include "direct/span_processor.h"

namespace nessie::internal {

/// The garbage collector of a direct shard. It reclaims the leases of sessions that have gone, the
/// entries that they left behind, and expired keys. It works in slices: at a fifth of a core while
/// there is something to do, and at under 1% while it only watches for expiries.
class Sweeper {
 public:
  /// `is_connected` says whether a session is connected to this node.
  Sweeper(SpanProcessor& spans, LeaseOwners& lease_owners,
          std::function<bool(std::uint64_t)> is_connected);

  /// These two run for as long as the node does.
  Task<> watch_orphans();
  Task<> sweep_for_ever();

  void note_orphan() { spans_.context().scheduler.notify(&lease_owners_); }
  /// Makes the next pass look up every entry, and free those that nothing points to.
  void audit_all();

  /// Makes one pass over all spans. Without `paced` it pauses only to let requests be served.
  Task<> sweep(bool paced);

 private:
  Task<bool> gone_everywhere(std::uint64_t session);
  Task<> correct_leased_count();
  Task<> revoke_leases(NodeConnection& self, std::vector<std::uint32_t> owners);

  SpanProcessor& spans_;
  LeaseOwners& lease_owners_;
  std::function<bool(std::uint64_t)> is_connected_;
  std::vector<bool> needs_audit_;  ///< By block.
};

}  // namespace nessie::internal
