#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "client/engine.h"
#include "direct/shard_memory.h"
#include "shard/eviction_policy.h"

namespace nessie::internal {

/// A block that the node means to lease, or has leased: a span's first, or a free one.
struct BlockClaim {
  std::uint32_t block = 0;
  LeaseWord before{};
  std::uint64_t found = 0;  ///< What the last compare-and-swap of its lease word read.
};

/// What to do with the entries of a span. All but the last free those that nothing points to.
enum class EntryAction : std::uint8_t {
  kAudit,     ///< Look each one up.
  kExpire,    ///< Look only at those that have expired.
  kRelocate,  ///< Copy them to other spans.
  kEvict,     ///< Erase the keys that a policy selects.
  kHandOver,  ///< Copy those of other nodes' keys to those nodes. It needs no lease.
};

/// Leases spans and audits, moves or erases their entries, for the sweeper and the compactor. It
/// acts as a client of its own node: a span that it has leased has no unpublished entry, and every
/// change to the index is an ordinary operation, conditional on the entry's stamp.
class SpanProcessor {
 public:
  SpanProcessor(ShardMemory& memory, Engine& engine) : memory_(memory), engine_(engine) {}

  [[nodiscard]] ShardMemory& memory() { return memory_; }
  [[nodiscard]] Context& context() { return engine_.context(); }
  [[nodiscard]] Cluster& cluster() { return engine_.cluster(); }
  /// The node's link to itself, or null while that is being made.
  [[nodiscard]] NodeConnection* self() { return cluster().link(memory_.number()); }

  /// The claims to a plan's gaps, and to those of its spans that are still there.
  [[nodiscard]] std::vector<BlockClaim> claims_for(std::span<const BlockExtent> plan) const;
  /// Leases the blocks, and drops from `claims` those that somebody else has.
  Task<bool> lease(NodeConnection& self, std::vector<BlockClaim>& claims) {
    return lease(self, claims, self.owner());
  }
  /// The same in the name of `owner`. Gives false if it cannot tell which of them it has won.
  Task<bool> lease(NodeConnection& self, std::vector<BlockClaim>& claims, std::uint32_t owner);
  /// Returns the leases, with exact counts. Spans that are empty become free blocks.
  Task<> release(NodeConnection& self, std::vector<BlockClaim>& claims);

  /// Applies `action` to every entry. Returns false if that failed for some. kEvict needs `policy`.
  Task<bool> process(NodeConnection& self, std::span<const BlockClaim> claims, EntryAction action,
                     EvictionPolicy* policy = nullptr);

  /// Lets the node's other work go on.
  Task<> sleep(Duration delay);

 private:
  struct Entry;

  void select_entry(NodeConnection& self, CellAddress place, EntryAction action,
                    EvictionPolicy* policy, std::vector<Entry>& entries);
  Task<bool> run(NodeConnection& self, std::vector<Entry>& entries, EntryAction action);
  [[nodiscard]] bool home_is_dead(std::string_view key);
  [[nodiscard]] bool has_expiring_entry(const BlockClaim& claim) const;

  ShardMemory& memory_;
  Engine& engine_;
};

}  // namespace nessie::internal
