#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shard/tree_writer.h"

namespace nessie::internal {

/// A shard's B-link tree at its home: it maps each table key to a word. Readers may be searching it
/// at any time, and it is whole after each change to a node. Only `insert` needs memory.
///
/// In a region that is not trusted, a change that meets a damaged node does nothing.
class Tree {
 public:
  /// As `TreeWriter`'s.
  Tree(const rocketnet::Region& region, const NodeInfo& info, CellAllocator& cells,
       std::size_t node_bytes, bool trusted, std::uint64_t seed)
      : cells_(cells), writer_(region, info, cells, node_bytes, trusted, seed) {}

  // `id` is the key's item, by which a later call finds its leaf again without a descent.
  /// Adds a key that is not there. If it lacks a cell, it returns that cell's class.
  [[nodiscard]] std::optional<unsigned> insert(std::string_view key, ItemId id, Slot word);
  /// Undoes the last `insert`, but keeps the room that it made for the next attempt.
  void withdraw(std::string_view key, ItemId id);
  void set(std::string_view key, ItemId id, Slot word);
  void erase(std::string_view key, ItemId id);

  /// Moves the node at `from` to a cell of the same class that `kTreeNodeOwner` has just been
  /// given. The caller retires `from`. Returns false, and releases `to`, if the node is damaged.
  [[nodiscard]] bool move_node(CellAddress from, CellAddress to);
  void clear();
  /// Takes the nodes that a `TreeBuilder` has written.
  void install(NodeRef root, unsigned levels, std::uint64_t keys);

  /// Opens the leaf that covers the probe. Returns false if there is none.
  [[nodiscard]] bool find_leaf(TreeProbe probe, OpenNode& leaf) const {
    return descend(probe, 0, leaf, nullptr);
  }
  [[nodiscard]] NodeRef root() const { return root_; }
  [[nodiscard]] unsigned levels() const { return levels_; }
  [[nodiscard]] std::uint64_t keys() const { return keys_; }
  [[nodiscard]] TreeWriter& writer() { return writer_; }
  [[nodiscard]] const TreeWriter& writer() const { return writer_; }

 private:
  /// A node on the way to a key, and in an inner one the child that leads on.
  struct Turn {
    NodeRef node;
    unsigned child = 0;
  };
  using Path = std::array<Turn, kMaxTreeLevels>;  ///< By level.
  /// A leaf that was lately used.
  struct Hint {
    NodeRef leaf;
    std::uint64_t discards = 0;
    ItemId id = kNoItem;
  };
  /// How an attempt to make room ended.
  struct Growth {
    bool progressed = false;
    std::optional<unsigned> lacking{};
  };

  [[nodiscard]] bool descend(TreeProbe probe, unsigned level, OpenNode& node, Path* path) const;
  [[nodiscard]] std::optional<TreeNode::Position> locate(std::string_view key, ItemId id,
                                                         OpenNode& leaf);
  [[nodiscard]] bool remove(std::string_view key, ItemId id, OpenNode& leaf);
  void set_root(NodeRef root, unsigned levels);
  void replace(NodeRef old, unsigned child, CellAddress place, const TreeDraft::Part& part);
  void free(NodeRef node);

  // tree_balance.cc
  [[nodiscard]] Growth make_room(unsigned level, std::string_view key);
  [[nodiscard]] Growth add_root();
  [[nodiscard]] Growth enlarge(const OpenNode& node);
  [[nodiscard]] Growth split(const OpenNode& node, std::size_t cut);
  [[nodiscard]] std::size_t preferred_cut(const TreeNode& node, std::size_t position) const;
  [[nodiscard]] std::optional<std::size_t> fit_cut(const TreeNode& node, std::size_t cut) const;
  [[nodiscard]] static bool is_sparse(const TreeNode& node);
  void rebalance(std::string_view key);
  [[nodiscard]] bool merge(unsigned level);
  [[nodiscard]] bool join(const OpenNode& parent, unsigned separator);
  void drop_lone_roots();

  CellAllocator& cells_;
  TreeWriter writer_;
  NodeRef root_;
  unsigned levels_ = 0;
  std::uint64_t keys_ = 0;

  Path path_{};
  TreeDraft draft_;
  std::vector<std::string> junctions_;  ///< Where merged nodes meet, whose children may merge too.
  std::vector<Hint> item_hints_;
  std::vector<Hint> run_hints_;  ///< By meganode, so that each can be appended to.
};

}  // namespace nessie::internal
