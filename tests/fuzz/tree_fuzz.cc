// The input changes a tree, and overwrites its nodes as a client of a direct store could. Neither
// the home nor a reader may then leave its memory or go on for ever. Until the first such damage, a
// reader must find what was put.

#include <set>

#include "client/tree_page.h"
#include "shard/tree.h"

namespace {

using namespace nessie::internal;

class FuzzedTree {
 public:
  FuzzedTree() {
    cells_.add_blocks(0, kBlocks);
    std::fill_n(region().data() + Layout::tree_root_offset(), sizeof(NodeRef), std::byte());
    entry_ = cells_.allocate(0, 0).value();
  }

  void step(Bytes& input) {
    const auto next = [&input] { return take<std::uint8_t>(input).value_or(0); };
    const unsigned action = next() % 8;
    const std::size_t shared = next() % 4 == 0 ? next() * std::size_t{16} : 0;
    std::string key = entry_key(1, std::string(shared, 'p'));
    for (unsigned left = next() % 8; left > 0; --left) key.push_back(static_cast<char>(next()));

    const Slot word = Slot::live(0, 0, 0, entry_);
    if (action < 4) {
      if (!keys_.contains(key) && !tree_.insert(key, next(), word)) keys_.insert(key);
    } else if (action == 4) {
      const auto victim = keys_.lower_bound(key);
      if (victim != keys_.end()) tree_.erase(keys_.extract(victim).value(), next());
    } else if (action == 5) {
      move_leaf(key);
    } else if (action == 6) {
      read(key, next() % 2 == 0);
    } else {
      const unsigned level = next();
      const unsigned offset = take<std::uint16_t>(input).value_or(0);
      damage(key, level, offset, take<std::uint16_t>(input).value_or(0));
    }
  }

 private:
  static constexpr std::uint32_t kBlocks = 32;

  static Layout layout() { return {plan_index(kMiB, 100, 3), kBlocks}; }
  static const rocketnet::Region& region() {
    static const rocketnet::Region made =
        rocketnet::Region::create(layout().region_bytes(), {.reserve = false}).value();
    return made;
  }

  void move_leaf(const std::string& key) {
    OpenNode leaf;
    if (!tree_.find_leaf({key}, leaf)) return;
    const CellAddress from = leaf.ref.place();
    const auto to = cells_.allocate(kSizeClasses.by_code[from.code], kTreeNodeOwner);
    if (to && tree_.move_node(from, *to)) cells_.release(from);
  }

  void damage(const std::string& key, unsigned level, unsigned offset, std::uint16_t bits) {
    OpenNode node;
    NodeRef next = tree_.root();
    for (unsigned at = tree_.levels(); at-- > 0 && tree_.writer().open(next, at, node);) {
      next = node.child(TreeNode::child_at({key}, node.find(key)));
      if (at != level % tree_.levels()) continue;
      const std::size_t start = offset % (node.bytes().size() - 1);
      put_bytes(const_cast<std::byte*>(node.bytes().data()) + start, encode(bits));
      damaged_ = true;
    }
  }

  /// Each node is copied to memory of its own, so that a read beyond it is noticed.
  void read(const std::string& key, bool reverse) {
    const TreeGeometry& geometry = tree_.writer().geometry();
    const std::string end = end_of_prefix(kTablePrefix);
    const std::string_view low = reverse ? kTablePrefix : key;
    const TreeRange range{low, reverse ? key : end, reverse, 100, kMiB, false};
    PagePlanner planner;
    planner.begin(range, geometry);
    NodeRef next = tree_.root();
    for (unsigned visits = 0; next && planner.wants_leaf() && visits < 4096; ++visits) {
      const TreeGeometry::Extent extent = geometry.node(next);
      const std::byte* const start = region().data() + extent.offset;
      const std::vector<std::byte> copy(start, start + extent.bytes);
      TreeNode node;
      if (!node.open(copy)) break;
      const std::uint64_t sum = tree_checksum(copy, geometry.identity_of(next));
      const TreeNode::Position position = node.find(planner.probe().key);
      const bool covers = node.side_of(planner.probe(), position) == TreeNode::Side::kWithin;
      ROCKET_CHECK(damaged_ || (covers && sum == node.header().checksum));
      next = node.child(TreeNode::child_at(planner.probe(), position));
      if (node.level() > 0) continue;
      planner.take(node, position);
      next = planner.accept() ? tree_.root() : NodeRef();
    }
    const auto count = std::distance(keys_.lower_bound(std::string(range.low)),
                                     keys_.lower_bound(std::string(range.high)));
    ROCKET_CHECK(damaged_ || std::ssize(planner.fetches()) == std::min<std::ptrdiff_t>(count, 100));
  }

  CellAllocator cells_{layout()};
  Tree tree_{region(), {.incarnation = 4, .layout = layout(), .region = {}}, cells_, 256, false, 1};
  CellAddress entry_;
  std::set<std::string> keys_;
  bool damaged_ = false;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedTree tree;
  for (Bytes input = std::as_bytes(std::span(data, size)); !input.empty();) tree.step(input);
  return 0;
}
