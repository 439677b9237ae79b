#include "shard/tree_builder.h"

#include <algorithm>

#include "format/rules.h"
#include "protocol/usage.h"

namespace nessie::internal {
namespace {

/// Few enough keys that their entries stay in the processor's cache while they are sorted.
constexpr std::size_t kKeysPerRun = 16384;
/// What may stay empty of a node of the usual size.
constexpr std::size_t kMaxWaste = 192;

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
  levels_[level].draft.append(key, value);
  return write_full_nodes(level, false);
}

// Long keys would leave much of a usual node empty. Then it gathers enough for the largest, and
// takes the size that they fill best.
bool TreeBuilder::write_full_nodes(unsigned level, bool finishing) {
  const std::span<const unsigned> classes = index_.tree().writer().classes();
  const std::size_t usual = size_class(classes.front()).cell_bytes;
  Level& open = levels_[level];
  TreeDraft& draft = open.draft;
  while (draft.count() > TreeWriter::kMinKeys && draft.whole().bytes() > usual) {
    Fit best = open.gathering ? Fit() : fit(draft, classes.front());
    open.gathering =
        !best.has_room || best.cut == 0 || draft.before(best.cut).bytes() + kMaxWaste < usual;
    if (open.gathering) {
      if (!finishing && draft.whole().bytes() <= size_class(classes.back()).cell_bytes) break;
      for (const unsigned class_number : classes) {
        const Fit other = fit(draft, class_number);
        if (std::pair(other.has_room, other.load) > std::pair(best.has_room, best.load)) {
          best = other;
        }
      }
    }
    open.gathering = false;
    const NodeRef node = write(level, draft.before(best.cut), best.class_number);
    if (!node || !pass_up(level, node)) return false;
    draft.drop_before(best.cut);
  }
  return true;
}

TreeBuilder::Fit TreeBuilder::fit(const TreeDraft& draft, unsigned class_number) const {
  const SizeClass& shape = size_class(class_number);
  for (std::size_t cut = draft.count() - 1; cut >= 2; --cut) {
    const TreeDraft::Part part = draft.before(cut);
    const std::size_t bytes = part.bytes();
    if (bytes > shape.cell_bytes) continue;
    const std::size_t overhead =
        sizeof(TreeNodeHeader) + part.prefix_bytes() + part.low.size() + part.high.size();
    return {class_number, cut, index_.cells().has_room(class_number),
            static_cast<double>(bytes - overhead) / static_cast<double>(shape.footprint())};
  }
  return {};
}

// A store that was full must fit, so the reserve is better than failure. Compaction empties it.
NodeRef TreeBuilder::write(unsigned level, const TreeDraft::Part& part, unsigned class_number) {
  TreeWriter& writer = index_.tree().writer();
  const std::optional<CellAddress> place =
      index_.cells().allocate_for_move(class_number, kTreeNodeOwner, true);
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
  const TreeWriter& writer = index_.tree().writer();
  const std::span<const unsigned> classes = writer.classes();
  NodeRef root;  // There is none if every key that was loaded has been erased again.
  for (unsigned level = 0; level < levels_.size(); ++level) {
    if (!write_full_nodes(level, true)) return false;
    const TreeDraft::Part rest = levels_[level].draft.whole();
    const auto can_take = [&](unsigned class_number) {
      return size_class(class_number).cell_bytes >= rest.bytes() &&
             index_.cells().has_room(class_number);
    };
    const auto chosen = std::ranges::find_if(classes, can_take);
    root =
        write(level, rest, chosen != classes.end() ? *chosen : writer.class_for(rest).value_or(0));
    if (!root || (level + 1 < levels_.size() && !pass_up(level, root))) return false;
  }
  index_.install_tree(root, static_cast<unsigned>(levels_.size()));
  return true;
}

}  // namespace nessie::internal
