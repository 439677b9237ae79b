#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "client/engine.h"
#include "direct/store.h"

namespace nessie::internal {

/// A block that the node means to lease, or has leased: a span's first, or a free one.
struct Hold {
  std::uint32_t block = 0;
  LeaseWord before{};
  std::uint64_t found = 0;
};

/// What to do with the entries of a span. All but the last free those that nothing points to.
enum class Treatment : std::uint8_t {
  kAudit,     ///< Look each one up.
  kExpire,    ///< Look only at those that have expired.
  kRelocate,  ///< Copy them to other spans.
  kEvict,     ///< Erase their keys.
  kHandOver,  ///< Copy those of other nodes' keys to those nodes. It needs no lease.
};

/// What the sweeper and the compactor do to spans. They act as a client of their own node: by
/// leasing a span they know that it has no unpublished entry, and every change to the index is an
/// ordinary operation, conditional on the entry's stamp.
class Spans {
 public:
  Spans(Store& store, Engine& engine) : store_(store), engine_(engine) {}

  [[nodiscard]] Store& store() { return store_; }
  [[nodiscard]] Context& context() { return engine_.context(); }
  [[nodiscard]] Cluster& cluster() { return engine_.cluster(); }
  /// The node's link to itself, or null while that is being made.
  [[nodiscard]] NodeConnection* self() { return cluster().link(store_.number()); }

  /// Drops from `holds` those that somebody else has.
  Task<> lease(NodeConnection& self, std::vector<Hold>& holds);
  /// Returns them with exact counts. Spans that are empty become free blocks.
  Task<> release(NodeConnection& self, std::vector<Hold>& holds);

  /// Returns false if some entry could not be dealt with.
  Task<bool> treat(NodeConnection& self, std::span<const Hold> holds, Treatment treatment);

  /// Lets the node's other work go on.
  Task<> pause(Duration delay);

 private:
  struct Item;

  void consider(NodeConnection& self, CellAddress place, Treatment treatment,
                std::vector<Item>& items);
  Task<bool> run(NodeConnection& self, std::vector<Item>& items, Treatment treatment);
  [[nodiscard]] bool home_is_dead(std::string_view key);
  [[nodiscard]] bool has_expiring_entry(const Hold& hold) const;

  Store& store_;
  Engine& engine_;
};

}  // namespace nessie::internal
