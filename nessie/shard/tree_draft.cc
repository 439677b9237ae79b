#include "shard/tree_draft.h"

namespace nessie::internal {

std::size_t TreeDraft::Part::prefix_bytes() const {
  return first == end ? 0 : common_prefix(draft->key(first), draft->key(end - 1));
}

std::size_t TreeDraft::Part::bytes() const {
  const std::size_t prefix = prefix_bytes();
  const std::size_t suffixes = draft->starts_[end] - draft->starts_[first] - count() * prefix;
  return sizeof(TreeNodeHeader) + prefix + count() * kTreeBytesPerKey + suffixes + low.size() +
         high.size();
}

bool TreeDraft::read(const TreeNode& node) {
  keys_.clear();
  starts_.resize(1);
  values_.clear();
  level = node.level();
  low = node.low();
  first_child = node.header().first_child;
  return low.size() <= kMaxTreeKeyBytes && append_keys(node);
}

bool TreeDraft::extend(const TreeNode& node) {
  if (high.empty() || high != node.low()) return false;
  if (level > 0) append(high, node.header().first_child.bits);
  return append_keys(node);
}

bool TreeDraft::append_keys(const TreeNode& node) {
  high = node.high();
  right = node.header().right;
  for (unsigned index = 0; index < node.count(); ++index) {
    append(node.prefix(), node.suffix(index), node.value(index));
    const std::string_view added = key(count() - 1);
    if (added.size() > kMaxTreeKeyBytes || (count() > 1 && added <= key(count() - 2))) return false;
  }
  return high.size() <= kMaxTreeKeyBytes &&
         (high.empty() || count() == 0 || key(count() - 1) < high);
}

void TreeDraft::append(std::string_view prefix, std::string_view suffix, std::uint64_t value) {
  keys_.append(prefix).append(suffix);
  starts_.push_back(keys_.size());
  values_.push_back(value);
}

bool TreeDraft::insert(std::string_view key, std::uint64_t value) {
  std::size_t index = count();
  while (index > 0 && this->key(index - 1) > key) --index;
  if (index > 0 && this->key(index - 1) == key) return false;
  const std::size_t start = starts_[index];
  const auto at = static_cast<std::ptrdiff_t>(index);
  keys_.insert(start, key);
  starts_.insert(starts_.begin() + at, start);
  for (std::size_t& later : std::span(starts_).subspan(index + 1)) later += key.size();
  values_.insert(values_.begin() + at, value);
  return true;
}

void TreeDraft::drop_before(std::size_t cut) {
  const Part kept = after(cut);
  low = kept.low;
  first_child = kept.first_child;
  const std::size_t dropped = starts_[kept.first];
  const auto first = static_cast<std::ptrdiff_t>(kept.first);
  keys_.erase(0, dropped);
  starts_.erase(starts_.begin(), starts_.begin() + first);
  for (std::size_t& start : starts_) start -= dropped;
  values_.erase(values_.begin(), values_.begin() + first);
}

std::string_view TreeDraft::separator(std::size_t cut) const {
  return level > 0 ? key(cut) : key(cut).substr(0, common_prefix(key(cut - 1), key(cut)) + 1);
}

TreeDraft::Part TreeDraft::after(std::size_t cut) const {
  if (level == 0) return {this, cut, count(), separator(cut), high, {}, right};
  return {this, cut + 1, count(), separator(cut), high, NodeRef{value(cut)}, right};
}

std::size_t TreeDraft::middle() const {
  const std::size_t prefix = whole().prefix_bytes();
  const auto bytes_before = [&](std::size_t cut) {
    return starts_[cut] - cut * prefix + cut * kTreeBytesPerKey;
  };
  std::size_t cut = 1;
  while (cut + 1 < count() && 2 * bytes_before(cut + 1) <= bytes_before(count())) ++cut;
  return cut;
}

}  // namespace nessie::internal
