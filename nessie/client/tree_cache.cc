#include "client/tree_cache.h"

#include <mutex>

namespace nessie::internal {
namespace {

constexpr std::size_t kBytesPerCopy = 192;

}  // namespace

bool TreeRoute::choose_children(const TreeNode& inner, NodeRef ref,
                                std::vector<TreeHop>& plan) const {
  const TreeNode::Position position = inner.find(probe.key);
  if (inner.side_of(probe, position) != TreeNode::Side::kWithin) return false;
  unsigned child = TreeNode::child_at(probe, position);
  plan.assign(1, {inner.child(child), ref, inner.level() - 1});
  if (inner.level() > 1 || leaves == 1) return true;
  const unsigned last = TreeNode::child_at({end, !probe.before}, inner.find(end));
  while (plan.size() < leaves && (probe.before ? child > last : child < last)) {
    child = probe.before ? child - 1 : child + 1;
    plan.push_back({inner.child(child), ref, 0});
  }
  return true;
}

void TreeCache::route(const TreeRoute& wanted, std::vector<TreeHop>& plan) const {
  const std::shared_lock lock(mutex_);
  if (plan.empty() && root_) plan.push_back({root_, {}});
  while (!plan.empty() && plan.front().level > 0) {
    const TreeHop hop = plan.front();
    const auto copy = copies_.find(hop.node.bits);
    if (copy == copies_.end() || copy->second.node.level() > hop.level ||
        !wanted.choose_children(copy->second.node, hop.node, plan)) {
      return;
    }
  }
}

void TreeCache::set_root(NodeRef root) {
  const std::lock_guard lock(mutex_);
  root_ = root;
}

void TreeCache::store(NodeRef ref, const TreeNode& node) {
  const std::size_t cost = node.bytes().size() + kBytesPerCopy;
  Copy copy{{node.bytes().begin(), node.bytes().end()}, {}};
  if (!copy.node.open(copy.bytes) || !make_room(cost, node.level())) return;
  const std::lock_guard lock(mutex_);
  if (const auto old = copies_.find(ref.bits); old != copies_.end()) erase(old);
  bytes_ += cost;
  copies_.emplace(ref.bits, std::move(copy));
}

bool TreeCache::make_room(std::size_t cost, unsigned level) {
  while (!values_->lend(cost)) {
    const std::vector<std::shared_ptr<TreeCache>> trees = values_->trees();
    TreeCache* largest = this;
    for (const std::shared_ptr<TreeCache>& tree : trees) {
      if (tree->bytes_ > largest->bytes_ + cost) largest = tree.get();
    }
    if (!largest->evict(largest == this ? level : TreeHop::kAnyLevel)) return false;
  }
  return true;
}

void TreeCache::forget(NodeRef ref) {
  const std::lock_guard lock(mutex_);
  if (!ref) root_ = {};
  if (const auto copy = copies_.find(ref.bits); copy != copies_.end()) erase(copy);
}

void TreeCache::erase(Copies::iterator copy) {
  const std::size_t cost = copy->second.bytes.size() + kBytesPerCopy;
  bytes_ -= cost;
  values_->repay(cost);
  copies_.erase(copy);
}

/// Drops the lowest of the next few nodes, unless all of them are above `level`.
bool TreeCache::evict(unsigned level) {
  constexpr std::size_t kCandidates = 8;
  const std::lock_guard lock(mutex_);
  std::uint64_t victim = 0;
  for (std::size_t seen = 0; seen < std::min(kCandidates, copies_.size());) {
    hand_ = (hand_ + 1) % copies_.bucket_count();
    for (auto copy = copies_.begin(hand_); copy != copies_.end(hand_); ++copy, ++seen) {
      if (copy->second.node.level() > level) continue;
      level = copy->second.node.level();
      victim = copy->first;
    }
  }
  if (victim != 0) erase(copies_.find(victim));
  return victim != 0;
}

}  // namespace nessie::internal
