#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "format/tree_node.h"

namespace nessie::internal {

[[nodiscard]] inline std::size_t common_prefix(std::string_view a, std::string_view b) {
  return static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

/// A node's keys in full and in private memory, from which nodes are written anew.
class TreeDraft {
 public:
  /// What is to go into one node. It borrows from the draft.
  struct Part {
    const TreeDraft* draft = nullptr;
    std::size_t first = 0;
    std::size_t end = 0;
    std::string_view low;
    std::string_view high;
    NodeRef first_child;
    NodeRef right;
    std::uint32_t inserts = 0;
    std::uint16_t last_insert = 0;

    [[nodiscard]] std::size_t count() const { return end - first; }
    [[nodiscard]] std::size_t prefix_bytes() const;
    /// How large a node it needs.
    [[nodiscard]] std::size_t bytes() const;
  };

  /// Takes a node's place. Returns false if that is not in order, as these two do.
  [[nodiscard]] bool read(const TreeNode& node);
  /// Takes in the node that follows.
  [[nodiscard]] bool extend(const TreeNode& node);
  [[nodiscard]] bool insert(std::string_view key, std::uint64_t value);
  /// `key` must be above all the others.
  void append(std::string_view key, std::uint64_t value) { append(key, {}, value); }
  /// Keeps only what `after` gives.
  void drop_before(std::size_t cut);

  [[nodiscard]] std::size_t count() const { return values_.size(); }
  [[nodiscard]] std::string_view key(std::size_t index) const {
    return {keys_.data() + starts_[index], starts_[index + 1] - starts_[index]};
  }
  [[nodiscard]] std::uint64_t value(std::size_t index) const { return values_[index]; }

  [[nodiscard]] Part whole() const { return {this, 0, count(), low, high, first_child, right}; }
  // A *cut* is the position of a key. In a leaf that key begins the second part, and must not be
  // the first. In an inner node it goes into neither, but to the parent.
  [[nodiscard]] std::size_t first_cut() const { return level == 0 ? 1 : 0; }
  /// The shortest key that tells the two parts apart.
  [[nodiscard]] std::string_view separator(std::size_t cut) const;
  /// It has no right link yet.
  [[nodiscard]] Part before(std::size_t cut) const {
    return {this, 0, cut, low, separator(cut), first_child, {}};
  }
  [[nodiscard]] Part after(std::size_t cut) const;
  /// The cut that halves its bytes. It must have two keys.
  [[nodiscard]] std::size_t middle() const;

  unsigned level = 0;
  std::string low;
  std::string high;
  NodeRef first_child;
  NodeRef right;

 private:
  void append(std::string_view prefix, std::string_view suffix, std::uint64_t value);
  [[nodiscard]] bool append_keys(const TreeNode& node);

  std::string keys_;
  std::vector<std::size_t> starts_{0};
  std::vector<std::uint64_t> values_;
};

}  // namespace nessie::internal
