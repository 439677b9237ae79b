#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <shared_mutex>
#include <unordered_map>
#include <vector>

#include "client/cache.h"
#include "format/tree_node.h"

namespace nessie::internal {

/// A node that a reader means to read, and how it came to know of it.
struct TreeHop {
  static constexpr unsigned kAnyLevel = kMaxTreeLevels;

  NodeRef node;
  NodeRef parent;  ///< None stands for the root word.
  unsigned level = kAnyLevel;
};

/// The leaves that a reader wants: the probe's, and those that follow in its direction.
struct TreeRoute {
  TreeProbe probe;
  std::size_t leaves = 1;
  std::string_view end{};  ///< Of the range. It matters only with several leaves.

  /// Makes `plan` the next nodes below `inner`. Returns false if that does not cover the probe.
  bool choose_children(const TreeNode& inner, NodeRef ref, std::vector<TreeHop>& plan) const;
};

/// Copies of the inner nodes of one shard's tree. They are only hints: a reader checks each node
/// that they lead to. A client's connections to that shard share it, from any thread, and it ends
/// with the last of them.
class TreeCache {
 public:
  /// It takes its memory from the budget of `values`.
  explicit TreeCache(std::shared_ptr<Cache> values) : values_(std::move(values)) {}
  TreeCache(const TreeCache&) = delete;
  TreeCache& operator=(const TreeCache&) = delete;
  ~TreeCache() { values_->repay(bytes_); }

  /// Follows `plan`, or if that is empty the root, for as long as it has the nodes.
  void route(const TreeRoute& wanted, std::vector<TreeHop>& plan) const;
  void set_root(NodeRef root);
  /// `node` is a checked copy of an inner node. Without room, it takes the place of one in the
  /// largest of the client's caches.
  void store(NodeRef ref, const TreeNode& node);
  /// None stands for the root word.
  void forget(NodeRef ref);

 private:
  struct Copy {
    std::vector<std::byte> bytes;
    TreeNode node;
  };
  using Copies = std::unordered_map<std::uint64_t, Copy>;

  [[nodiscard]] bool make_room(std::size_t cost, unsigned level);
  void erase(Copies::iterator copy);
  [[nodiscard]] bool evict(unsigned level);

  const std::shared_ptr<Cache> values_;
  mutable std::shared_mutex mutex_;
  NodeRef root_;
  Copies copies_;
  std::atomic<std::size_t> bytes_ = 0;
  std::size_t hand_ = 0;  ///< The bucket at which the last eviction ended.
};

}  // namespace nessie::internal
