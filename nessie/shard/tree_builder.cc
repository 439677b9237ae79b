#include "shard/tree_builder.h"

#include <algorithm>

#include "format/rules.h"
#include "protocol/usage.h"

namespace nessie::internal {
namespace {

/// Few enough keys that their entries stay in the processor's cache while they are sorted.
constexpr std::size_t kKeysPerRun = 16384;

constexpr auto kHasLaterKey = [](const auto& a, const auto& b) { return a.key > b.key; };

}  // namespace

Result<void> TreeBuilder::run() {
  for (;;) {
    const Result<bool> done = step();
    if (!done) return fail(done.error());
    if (*done) return {};
  }
}

Result<bool> TreeBuilder::step() {
  if (!index_.awaits_tree()) return true;
  if (next_id_ < index_.id_limit()) {
    sort_run();
    return false;
  }
  if (merge_some() && (!runs_.empty() || finish())) return runs_.empty();
  index_.tree().clear();
  next_id_ = 0;
  ids_.clear();
  runs_.clear();
  levels_.clear();
  return fail(index_.cells().host_is_short() ? host_memory_short() : memory_full());
}

void TreeBuilder::sort_run() {
  struct Sorted {
    std::string_view key;
    ItemId id = 0;
  };
  std::vector<Sorted> run;
  const std::uint64_t end = std::min<std::uint64_t>(index_.id_limit(), next_id_ + 64 * kKeysPerRun);
  for (; next_id_ < end && run.size() < kKeysPerRun; ++next_id_) {
    if (index_.item(next_id_).in_table) run.push_back({key_of(next_id_), next_id_});
  }
  if (run.empty()) return;
  if (!std::ranges::is_sorted(run, {}, &Sorted::key)) std::ranges::sort(run, {}, &Sorted::key);
  runs_.push_back({run.front().key, ids_.size(), ids_.size() + run.size()});
  std::ranges::push_heap(runs_, kHasLaterKey);
  for (const Sorted& sorted : run) ids_.push_back(sorted.id);
}

bool TreeBuilder::merge_some() {
  for (std::size_t merged = 0; merged < kKeysPerRun && !runs_.empty(); ++merged) {
    std::ranges::pop_heap(runs_, kHasLaterKey);
    Run& run = runs_.back();
    if (!push(0, run.key, index_.tree_word(ids_[run.next]).bits)) return false;
    if (++run.next == run.end) {
      runs_.pop_back();
      continue;
    }
    __builtin_prefetch(&index_.item(ids_[std::min(run.next + 2, run.end - 1)]));
    const CellAddress soon = index_.item(ids_[std::min(run.next + 1, run.end - 1)]).place;
    prefetch({reinterpret_cast<const std::byte*>(&index_.header(soon)), 128});
    run.key = key_of(ids_[run.next]);
    std::ranges::push_heap(runs_, kHasLaterKey);
  }
  return true;
}

bool TreeBuilder::push(unsigned level, std::string_view key, std::uint64_t value) {
  if (levels_.empty()) levels_.emplace_back();
  const TreeWriter& writer = index_.tree().writer();
  TreeDraft& draft = levels_[level].draft;
  draft.append(key, value);
  while (draft.count() > TreeWriter::kMinKeys && draft.whole().bytes() > writer.usual_bytes()) {
    const unsigned class_number = writer.class_for(draft.before(TreeWriter::kMinKeys)).value_or(0);
    const std::size_t room = size_class(class_number).cell_bytes;
    if (draft.whole().bytes() <= room) break;
    std::size_t cut = draft.count() - 1;
    while (draft.before(cut).bytes() > room) --cut;
    const NodeRef node = write(level, draft.before(cut));
    if (!node || !pass_up(level, node)) return false;
    draft.drop_before(cut);
  }
  return true;
}

// A store that was full must fit, so the reserve is better than failure. Compaction empties it.
NodeRef TreeBuilder::write(unsigned level, const TreeDraft::Part& part) {
  TreeWriter& writer = index_.tree().writer();
  const std::optional<CellAddress> place =
      index_.cells().allocate_for_move(writer.class_for(part).value_or(0), kTreeNodeOwner, true);
  if (!place) return {};
  const NodeRef node = writer.create(*place, part);
  if (const NodeRef previous = std::exchange(levels_[level].previous, node)) {
    writer.set_right(previous, node);
  }
  return node;
}

bool TreeBuilder::pass_up(unsigned level, NodeRef node) {
  if (level + 1 < levels_.size()) return push(level + 1, levels_[level].draft.low, node.bits);
  TreeDraft& parent = levels_.emplace_back().draft;
  parent.level = level + 1;
  parent.first_child = node;
  return true;
}

bool TreeBuilder::finish() {
  NodeRef root;  // There is none if every key that was loaded has been erased again.
  for (unsigned level = 0; level < levels_.size(); ++level) {
    root = write(level, levels_[level].draft.whole());
    if (!root || (level + 1 < levels_.size() && !pass_up(level, root))) return false;
  }
  index_.install_tree(root, static_cast<unsigned>(levels_.size()));
  return true;
}

}  // namespace nessie::internal
