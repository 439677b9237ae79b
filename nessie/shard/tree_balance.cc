// How a tree splits and merges its nodes. Each step takes at most one cell and leaves a whole tree,
// so a lack of memory needs no undoing.

#include "shard/tree.h"

namespace nessie::internal {

/// Takes one step towards room for `key` in the path's node at `level`.
Tree::Growth Tree::make_room(unsigned level, std::string_view key) {
  OpenNode node;
  if (!writer_.open(path_[level].node, level, node)) return {};
  const std::size_t position = node.find(key).index;
  if (!draft_.read(node)) return {};
  const std::size_t room = node.bytes().size();
  const bool cramped = 2 * (node.prefix().size() + node.fence_bytes()) > room;
  if (node.count() < TreeWriter::kMinKeys || (cramped && writer_.class_above(room))) {
    return enlarge(node);
  }
  std::optional<std::size_t> cut = fit_cut(node, preferred_cut(node, position));
  if (!cut) cut = fit_cut(node, draft_.middle());
  if (!cut) return enlarge(node);
  return level + 1 == levels_ ? add_root() : split(node, *cut);
}

/// Makes the first leaf, or a parent for the root.
Tree::Growth Tree::add_root() {
  if (levels_ == kMaxTreeLevels) return {.lacking = kSizeClasses.count - 1};
  TreeDraft root;
  root.level = levels_;
  root.first_child = root_;
  const unsigned class_number = writer_.class_for(root.whole()).value_or(0);
  const std::optional<CellAddress> place = cells_.allocate(class_number, kTreeNodeOwner);
  if (!place) return {.lacking = class_number};
  set_root(writer_.create(*place, root.whole()), levels_ + 1);
  return {.progressed = true};
}

Tree::Growth Tree::enlarge(const OpenNode& node) {
  TreeDraft::Part part = draft_.whole();
  part.inserts = node.header().inserts;
  part.last_insert = node.header().last_insert;
  const std::optional<unsigned> class_number =
      writer_.class_above(std::max(node.bytes().size(), part.bytes()));
  if (!class_number) return {};
  const std::optional<CellAddress> place = cells_.allocate(*class_number, kTreeNodeOwner);
  if (!place) return {.lacking = class_number};
  replace(node.ref, node.level() + 1 < levels_ ? path_[node.level() + 1].child : 0, *place, part);
  free(node.ref);
  return {.progressed = true};
}

// The new node is reached by its neighbour's right link before the parent knows of it.
Tree::Growth Tree::split(const OpenNode& node, std::size_t cut) {
  const unsigned above = node.level() + 1;
  OpenNode parent;
  if (!writer_.open(path_[above].node, above, parent) || path_[above].child > parent.count()) {
    return {};
  }
  if (!TreeWriter::has_room(parent, draft_.separator(cut))) {
    const std::string separator(draft_.separator(cut));
    return make_room(above, separator);
  }
  const unsigned class_number = writer_.class_for(draft_.after(cut)).value_or(0);
  const std::optional<CellAddress> place = cells_.allocate(class_number, kTreeNodeOwner);
  if (!place) return {.lacking = class_number};
  TreeDraft::Part left = draft_.before(cut);
  left.right = writer_.create(*place, draft_.after(cut));
  writer_.rewrite(node.ref, left);
  writer_.insert(parent, path_[above].child, left.high, left.right.bits);
  return {.progressed = true};
}

// Where keys arrive in order, a cut at the new one leaves a full node behind. A node earns such a
// cut by taking many keys, or else some orders would leave a node for each.
std::size_t Tree::preferred_cut(const TreeNode& node, std::size_t position) const {
  const std::size_t count = node.count();
  const std::size_t last = node.header().last_insert;
  const std::size_t inserts = node.header().inserts;
  const bool in_order = position == 0 || position == count || position == last ||
                        position == last + 1 || std::min(position, last) >= count - count / 8;
  if (in_order && inserts >= 2 && 3 * inserts >= count) {
    return std::clamp(position, draft_.first_cut(), count - 1);
  }
  // Of the cuts near the middle, the one with the shortest separator.
  const std::size_t middle = draft_.middle();
  std::size_t best = middle;
  for (std::size_t distance = 1; distance <= count / 10; ++distance) {
    for (const std::size_t cut : {middle - std::min(distance, middle - 1), middle + distance}) {
      if (cut < count && draft_.separator(cut).size() < draft_.separator(best).size()) best = cut;
    }
  }
  return best;
}

/// The last cut up to `cut` that leaves the node room for its new fence, if the rest fits a node.
std::optional<std::size_t> Tree::fit_cut(const TreeNode& node, std::size_t cut) const {
  while (draft_.before(cut).bytes() > node.bytes().size()) {
    if (cut-- == draft_.first_cut()) return std::nullopt;
  }
  return writer_.class_for(draft_.after(cut)) ? std::optional(cut) : std::nullopt;
}

bool Tree::is_sparse(const TreeNode& node) {
  const std::size_t keys = node.count() * kTreeBytesPerKey + node.header().suffix_bytes;
  return keys == 0 || 3 * keys + node.used_bytes() < node.bytes().size();
}

void Tree::rebalance(std::string_view key) {
  junctions_.clear();
  for (OpenNode leaf;;) {
    const std::size_t junctions = junctions_.size();
    if (!descend({junctions == 0 ? key : junctions_.back()}, 0, leaf, &path_)) return;
    unsigned level = 0;
    while (level + 1 < levels_ && !merge(level)) ++level;
    const bool merged = level + 1 < levels_;
    drop_lone_roots();
    if (merged) continue;
    if (junctions == 0) return;
    junctions_.pop_back();
  }
}

/// Merges the path's node at `level` with a neighbour, if it is sparse and one has room.
bool Tree::merge(unsigned level) {
  OpenNode node;
  if (!writer_.open(path_[level].node, level, node) || !is_sparse(node)) return false;
  OpenNode parent;
  if (!writer_.open(path_[level + 1].node, level + 1, parent)) return false;
  const unsigned child = path_[level + 1].child;
  return (child > 0 && child <= parent.count() && join(parent, child - 1)) ||
         (child < parent.count() && join(parent, child));
}

// The left node takes the right one's keys before that goes. Until then both have the same words.
bool Tree::join(const OpenNode& parent, unsigned separator) {
  OpenNode left;
  OpenNode right;
  if (!writer_.open(parent.child(separator), parent.level() - 1, left) ||
      !writer_.open(parent.child(separator + 1), parent.level() - 1, right) ||
      left.ref.place() == right.ref.place()) {
    return false;
  }
  // Unless one is empty, the result must have room to spare, so that it is not split again soon.
  const std::size_t room = std::max(left.bytes().size(), right.bytes().size());
  const bool both_sparse = is_sparse(left) && is_sparse(right);
  const std::size_t together = left.used_bytes() + right.used_bytes() - sizeof(TreeNodeHeader);
  if (!both_sparse && left.count() > 0 && right.count() > 0 && 4 * together > 3 * room)
    return false;
  if (!draft_.read(left) || !draft_.extend(right)) return false;

  const TreeDraft::Part part = draft_.whole();
  const std::size_t bytes = part.bytes();
  if (bytes <= left.bytes().size()) {
    writer_.rewrite(left.ref, part);
  } else {
    // Long fences can keep even two empty nodes from fitting either cell.
    const bool worth_more = both_sparse && part.count() <= TreeWriter::kMinKeys;
    const std::optional<unsigned> class_number = writer_.class_for(part);
    if (!class_number || (bytes > room && !worth_more)) return false;
    const std::optional<CellAddress> place = cells_.allocate(*class_number, kTreeNodeOwner);
    if (!place) return false;
    replace(left.ref, separator, *place, part);
    free(left.ref);
  }
  if (left.level() > 0) junctions_.emplace_back(right.low());
  OpenNode above;
  const bool known = writer_.open(parent.ref, parent.level(), above) && separator < above.count();
  if (known) writer_.erase(above, separator);
  free(right.ref);
  return true;
}

void Tree::drop_lone_roots() {
  for (OpenNode root; levels_ > 1 && writer_.open(root_, levels_ - 1, root) && root.count() == 0;) {
    set_root(root.child(0), levels_ - 1);
    free(root.ref);
  }
}

}  // namespace nessie::internal
