#include "shard/tree.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kItemHints = 2048;
constexpr std::size_t kRunHints = 256;
/// More splits than one insertion can need, unless others keep damaging the tree.
constexpr unsigned kMaxGrowthSteps = 32 * kMaxTreeLevels;

}  // namespace

bool Tree::descend(TreeProbe probe, unsigned level, OpenNode& node, Path* path) const {
  NodeRef next = root_;
  for (unsigned at = levels_; at-- > level;) {
    if (!writer_.open(next, at, node)) return false;
    const unsigned child = at > level ? TreeNode::child_at(probe, node.find(probe.key)) : 0;
    if (path != nullptr) (*path)[at] = {next, child};
    next = node.child(child);
  }
  return level < levels_;
}

std::optional<TreeNode::Position> Tree::locate(std::string_view key, ItemId id, OpenNode& leaf) {
  if (!root_) return std::nullopt;
  Hint& by_item = item_hints_[id % kItemHints];
  Hint& by_run = run_hints_[key.size() < kEntryPrefixBytes ? 0 : mix(meganode_of(key)) % kRunHints];
  const Hint& hint = by_item.id == id && by_item.discards == writer_.discards() ? by_item : by_run;
  TreeNode::Position position;
  const auto is_at = [&](const Hint& tried) {
    if (!tried.leaf || tried.discards != writer_.discards() || !writer_.open(tried.leaf, 0, leaf)) {
      return false;
    }
    position = leaf.find(key);
    return leaf.side_of({key}, position) == TreeNode::Side::kWithin;
  };
  if (!is_at(hint) && (&hint == &by_run || !is_at(by_run))) {
    if (!find_leaf({key}, leaf)) return std::nullopt;
    position = leaf.find(key);
  }
  by_item = by_run = {leaf.ref, writer_.discards(), id};
  return position;
}

std::optional<unsigned> Tree::insert(std::string_view key, ItemId id, Slot word) {
  if (const Growth growth = root_ ? Growth() : add_root(); growth.lacking) return growth.lacking;
  OpenNode leaf;
  for (unsigned step = 0; step < kMaxGrowthSteps; ++step) {
    const std::optional<TreeNode::Position> position = locate(key, id, leaf);
    if (!position || position->found) break;
    if (TreeWriter::has_room(leaf, key)) {
      writer_.insert(leaf, position->index, key, word.bits);
      break;
    }
    const Growth growth = descend({key}, 0, leaf, &path_) ? make_room(0, key) : Growth();
    if (growth.lacking) return growth.lacking;
    if (!growth.progressed) break;
  }
  ++keys_;
  return std::nullopt;
}

void Tree::set(std::string_view key, ItemId id, Slot word) {
  OpenNode leaf;
  const std::optional<TreeNode::Position> position = locate(key, id, leaf);
  if (position && position->found) writer_.set_value(leaf, position->index, word.bits);
}

bool Tree::remove(std::string_view key, ItemId id, OpenNode& leaf) {
  --keys_;
  const std::optional<TreeNode::Position> position = locate(key, id, leaf);
  if (!position || !position->found) return false;
  writer_.erase(leaf, position->index);
  return writer_.open(leaf.ref, 0, leaf);
}

void Tree::withdraw(std::string_view key, ItemId id) {
  OpenNode leaf;
  (void)remove(key, id, leaf);
}

void Tree::erase(std::string_view key, ItemId id) {
  OpenNode leaf;
  // A sparse leaf between full ones would otherwise look at them for each key that it loses.
  if (remove(key, id, leaf) && leaf.count() % 4 == 0 && is_sparse(leaf)) rebalance(key);
  if (keys_ == 0) clear();
}

void Tree::clear() {
  const NodeRef root = root_;
  set_root({}, 0);
  keys_ = 0;
  if (root) free(root);
  writer_.clear();
}

void Tree::install(NodeRef root, unsigned levels, std::uint64_t keys) {
  keys_ = keys;
  set_root(root, levels);
}

void Tree::set_root(NodeRef root, unsigned levels) {
  item_hints_.resize(kItemHints);
  run_hints_.resize(kRunHints);
  root_ = root;
  levels_ = levels;
  writer_.set_root(root);
}

// No grace period is needed, since a reader knows a node by its identity.
void Tree::free(NodeRef node) {
  if (writer_.owner_of(node.place()) != kTreeNodeOwner) return;
  writer_.discard(node);
  cells_.release(node.place());
}

/// Writes `part` to `place`, and points everything there that points to `old`, which is that
/// `child` of its parent in the path. Both nodes are valid until the caller discards the old.
void Tree::replace(NodeRef old, unsigned child, CellAddress place, const TreeDraft::Part& part) {
  const unsigned level = part.draft->level;
  const NodeRef made = writer_.create(place, part);
  OpenNode other;
  if (!part.low.empty() && descend({part.low, true}, level, other, nullptr)) {
    writer_.set_right(other.ref, made);
  }
  if (old == root_) return set_root(made, levels_);
  if (level + 1 < levels_ && writer_.open(path_[level + 1].node, level + 1, other) &&
      child <= other.count()) {
    writer_.set_child(other, child, made);
  }
}

bool Tree::move_node(CellAddress from, CellAddress to) {
  OpenNode node;
  const bool movable = writer_.open(from, node) && draft_.read(node) &&
                       descend({draft_.low}, draft_.level, node, &path_) &&
                       node.ref.place() == from && draft_.whole().bytes() <= node.bytes().size();
  if (!movable) {
    cells_.release(to);
    return false;
  }
  TreeDraft::Part part = draft_.whole();
  part.inserts = node.header().inserts;
  part.last_insert = node.header().last_insert;
  replace(node.ref, draft_.level + 1 < levels_ ? path_[draft_.level + 1].child : 0, to, part);
  writer_.discard(node.ref);
  return true;
}

}  // namespace nessie::internal
