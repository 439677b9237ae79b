#pragma once

#include "shard/meganode_balancer.h"
#include "shard/meganode_repairer.h"
#include "shard/shard.h"

namespace nessie::internal {

/// All that an owned shard does for tables beyond keeping their keys: it spreads their meganodes
/// over the store, and repairs them after a loss. Only the shard's thread uses it.
class Meganodes {
 public:
  /// The connections to the other shards must be closed before this is destroyed.
  Meganodes(const MeganodeContext::Parts& parts, const StoreShape& store, std::uint64_t seed)
      : context_(parts, store, seed) {}

  /// Call it once the shard can reach the others.
  void configure(const rocketnet::Worker& worker, const NodeOptions& options);

  /// Returns false if the message is not about meganodes.
  bool handle(Caller& caller, const RpcMessage& message);
  /// Call it before the connections are flushed, and never from one of the worker's handlers.
  void advance(Time now) {
    repairer_.search_if_in_doubt(now);
    if (repairer_.has_work()) repairer_.start();
    balancer_.advance(now);
  }
  /// When to call that again at the latest.
  [[nodiscard]] Time due(Time now) const {
    return repairer_.has_work() ? now : std::max(now, balancer_.due());
  }

  /// Whether a write to an entry of that meganode has to wait, which it does only briefly.
  [[nodiscard]] bool holds_back(MeganodeId id) const {
    return hold_.holds(id, context_.parts.scheduler.recently());
  }
  /// Whether such writes may go on since the last call.
  [[nodiscard]] bool has_released() { return hold_.has_released(); }
  /// A transaction is refused instead, since it may hold keys that the slice is waiting for. So is
  /// one that would create a table over what survives of another. Errors: kPeerLost.
  [[nodiscard]] Result<void> admit(const Part& part);

 private:
  MeganodeContext context_;
  WriterHold hold_;
  MeganodeBalancer balancer_{context_, hold_};
  MeganodeRepairer repairer_{context_};
};

}  // namespace nessie::internal
