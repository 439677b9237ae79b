#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "protocol/description.h"
#include "shard/cell_allocator.h"
#include "shard/tree_draft.h"

namespace nessie::internal {

/// The owner of each cell that holds a node. No item has this id.
inline constexpr ItemId kTreeNodeOwner = kNoItem - 1;

/// A node that its home has opened. An edit leaves the view out of date.
struct OpenNode : TreeNode {
  NodeRef ref;
};

/// Makes, edits and frees the nodes of a shard's tree, so that readers can tell a whole node from
/// one that is being changed or has gone. Each call changes one node.
class TreeWriter {
 public:
  /// A node is split only if it has this many keys. Otherwise it gets a larger cell.
  static constexpr std::size_t kMinKeys = 4;

  /// `region` and `cells` must outlive it. Nodes usually have about `node_bytes`, or if that is 0,
  /// 2 KiB. Unless the region is `trusted`, others may write anything to it at any time.
  TreeWriter(const rocketnet::Region& region, const NodeInfo& info, CellAllocator& cells,
             std::size_t node_bytes, bool trusted, std::uint64_t seed);

  /// Returns false if `ref` leads to no such node, which only happens if it is not trusted.
  [[nodiscard]] bool open(NodeRef ref, unsigned level, OpenNode& node) const;
  /// The same for a cell that is known to be a node's, of any level and generation. It has no
  /// `ref`.
  [[nodiscard]] bool open(CellAddress place, TreeNode& node) const;
  /// The owner of the cell, or kNoItem. Takes any address.
  [[nodiscard]] ItemId owner_of(CellAddress place) const;
  [[nodiscard]] const TreeGeometry& geometry() const { return geometry_; }

  /// The smallest class of cell that suits `part`, unless none is large enough.
  [[nodiscard]] std::optional<unsigned> class_for(const TreeDraft::Part& part) const;
  /// The next class for a node that has outgrown these bytes, if there is one.
  [[nodiscard]] std::optional<unsigned> class_above(std::size_t bytes) const;
  /// The classes that nodes have, from the usual to the largest.
  [[nodiscard]] std::span<const unsigned> classes() const { return classes_; }

  /// Writes a new node into a cell that `kTreeNodeOwner` has just been given.
  [[nodiscard]] NodeRef create(CellAddress place, const TreeDraft::Part& part);
  void rewrite(NodeRef ref, const TreeDraft::Part& part);
  /// Tells readers that the node has gone. The caller then releases or retires its cell.
  void discard(NodeRef ref);
  /// Discards and releases every node.
  void clear();
  void set_root(NodeRef root);

  /// Whether `insert` would succeed.
  [[nodiscard]] static bool has_room(const TreeNode& node, std::string_view key);
  /// `index` is the key's position.
  void insert(const OpenNode& node, unsigned index, std::string_view key, std::uint64_t value);
  void erase(const OpenNode& node, unsigned index);
  void set_value(const OpenNode& node, unsigned index, std::uint64_t value);
  void set_child(const OpenNode& node, unsigned number, NodeRef child);
  void set_right(NodeRef ref, NodeRef right);

  [[nodiscard]] std::uint64_t nodes() const { return nodes_; }
  /// Their share of the shard's memory.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  /// While this stays the same, every pointer to a node stays valid.
  [[nodiscard]] std::uint64_t discards() const { return discards_; }

 private:
  class Edit;

  [[nodiscard]] MutableBytes bytes_at(CellAddress place) const;
  void set_word(NodeRef ref, std::size_t offset, std::uint64_t word);

  std::byte* const region_;
  const TreeGeometry geometry_;
  CellAllocator& cells_;
  const bool trusted_;
  std::vector<unsigned> classes_;  ///< Rising.
  TreeDraft draft_;
  std::uint64_t stamp_;
  std::uint64_t generation_ = 0;
  std::uint64_t nodes_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t discards_ = 0;
};

}  // namespace nessie::internal
