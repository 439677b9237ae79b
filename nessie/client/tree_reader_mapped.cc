// Searches a tree in the memory that this process shares with its home. A node is read in place
// between two readings of its stamp. An entry is whole if its leaf still has the same word after it
// has been copied, so nothing here needs a clock.

#include "base/sync.h"
#include "client/tree_reader.h"

namespace nessie::internal {

class TreeReader::InPlace {
 public:
  InPlace(const TreeReader& reader, const NodeConnection& home, Bytes memory)
      : reader_(reader), memory_(memory), geometry_(home.layout(), home.info().incarnation) {
    mark.incarnation = home.info().incarnation;
  }

  /// Whether every cell of the layout is mapped.
  [[nodiscard]] static bool can_read(const NodeConnection& home, Bytes memory) {
    return memory.size() >= home.layout().region_bytes();
  }

  [[nodiscard]] bool still_has(const LeafMark& seen) const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return load(seen.offset) == seen.stamp;
  }
  [[nodiscard]] bool has_tree() const { return load(Layout::tree_root_offset()) != 0; }

  /// Opens the probe's leaf, starting at `next` if there is one. What is then read from the leaf
  /// counts only if it `still_has` the mark.
  template <class OnLikely>
  [[nodiscard]] bool find_leaf(TreeProbe probe, NodeRef next, OnLikely on_likely) {
    for (unsigned visits = 0; visits < kMaxVisits; ++visits) {
      if (!next) next = {load(Layout::tree_root_offset())};
      if (!open(std::exchange(next, {}))) {
        rocketnet::internal::cpu_relax();
        continue;
      }
      const bool is_leaf = leaf.level() == 0;
      position = leaf.find(probe.key, [&](std::uint64_t value) {
        if (is_leaf) on_likely(Slot{value});
      });
      const TreeNode::Side side = reader_.side_of(leaf, probe, position);
      if (side == TreeNode::Side::kWithin && is_leaf) return true;
      if (side == TreeNode::Side::kWithin) next = leaf.child(TreeNode::child_at(probe, position));
      if (side == TreeNode::Side::kAbove) next = leaf.header().right;
      // A torn pointer would do no harm, but to follow it might commit a page.
      if (!still_has(mark)) next = {};
    }
    return false;
  }

  /// Gives an EMPTY word for a key that is absent.
  [[nodiscard]] bool find_word(std::string_view key, Slot& word) {
    word = {};
    for (unsigned attempt = 0; attempt < kMaxAttempts; ++attempt) {
      if (!has_tree()) return true;
      if (!find_leaf({key}, {}, [this](Slot likely) { prefetch_entry(likely); })) return false;
      word = position.found ? Slot{leaf.value(position.index)} : Slot();
      if (still_has(mark)) return true;
    }
    return false;
  }

  /// Adds the leaves that it reads to `marks`.
  [[nodiscard]] bool plan(const TreeRange& range, PagePlanner& planner,
                          std::vector<LeafMark>& marks) {
    planner.begin(range, geometry_);
    NodeRef next;
    for (unsigned rejected = 0; planner.wants_leaf() && rejected < kMaxAttempts;) {
      if (!has_tree()) {
        planner.end();
        break;
      }
      if (!find_leaf(planner.probe(), next, [](Slot) {})) return false;
      next = range.reverse ? NodeRef() : leaf.header().right;
      prefetch_node(memory_.data() + geometry_.node(next).offset);
      planner.take(leaf, position);
      if (still_has(mark)) {
        if (!planner.accept()) return false;
        marks.push_back(mark);
      } else {
        planner.reject();
        next = {};
        ++rejected;
      }
    }
    return !planner.wants_leaf();
  }

  /// Empty if the word leads to no cell.
  [[nodiscard]] Bytes cell_of(Slot word) const {
    const TreeGeometry::Extent cell = geometry_.cell(word.place());
    return memory_.subspan(cell.offset, cell.bytes);
  }

  TreeNode leaf;
  TreeNode::Position position;
  LeafMark mark;

 private:
  // Enough to outlast an edit, and few enough that a stopped home costs only microseconds.
  static constexpr unsigned kMaxVisits = 4 * kMaxTreeLevels;
  static constexpr unsigned kMaxAttempts = 16;

  [[nodiscard]] std::uint64_t load(std::uint64_t offset) const {
    return __atomic_load_n(reinterpret_cast<const std::uint64_t*>(memory_.data() + offset),
                           __ATOMIC_ACQUIRE);
  }

  [[nodiscard]] bool open(NodeRef ref) {
    const TreeGeometry::Extent extent = geometry_.node(ref);
    if (extent.bytes == 0) return false;
    prefetch_node(memory_.data() + extent.offset);
    mark.offset = extent.offset;
    mark.stamp = load(extent.offset);
    return mark.stamp % 2 == 0 && leaf.open(memory_.subspan(extent.offset, extent.bytes)) &&
           (leaf.header().identity == geometry_.identity_of(ref) ||
            reader_.has_fault(InjectedFault::kNoNodeGeneration));
  }

  void prefetch_entry(Slot word) const {
    const Bytes cell = word.points() ? cell_of(word) : Bytes();
    for (std::size_t at = 0; at < std::min<std::size_t>(cell.size() + 56, 512); at += 64) {
      __builtin_prefetch(cell.data() + std::min(at, cell.size()));
    }
  }

  const TreeReader& reader_;
  const Bytes memory_;
  const TreeGeometry geometry_;
};

TreeStep TreeReader::find_mapped(NodeConnection& home, std::string_view key, const Sink* sink,
                                 MeganodeGuard* guard) {
  found_ = delivered_ = false;
  const Bytes memory = home.connection().mapped(home.info().region);
  if (!InPlace::can_read(home, memory)) return TreeStep::kRetry;
  InPlace tree(*this, home, memory);
  Slot word;
  if (!tree.find_word(key, word)) return TreeStep::kRetry;
  if (word.held()) return TreeStep::kHeld;
  if (word.empty()) return skips(guard) ? TreeStep::kDone : confirm_mapped(home, memory, *guard);

  const Bytes cell = tree.cell_of(word);
  if (cell.empty()) return TreeStep::kRetry;
  put_bytes(storage_of(entry_).data(), cell.first(sizeof entry_));
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (entry_.key_bytes != key.size() || !entry_.fits(cell.size())) return TreeStep::kRetry;
  delivered_ = sink != nullptr && sink->fill(cell.subspan(entry_.head_bytes(), entry_.value_bytes));
  if (!tree.still_has(tree.mark) && !has_fault(InjectedFault::kNoLateCheck)) [[unlikely]] {
    Slot later;
    if (!tree.find_word(key, later) || later != word) return TreeStep::kRetry;
  }
  found_ = true;
  mark_ = tree.mark;
  return TreeStep::kDone;
}

TreeStep TreeReader::read_page_mapped(NodeConnection& home, const TreeRange& range, TreePage& page,
                                      MeganodeGuard* guard) {
  constexpr std::size_t kAhead = 8;
  constexpr std::size_t kPrefetchedBytes = 512;
  const Bytes memory = home.connection().mapped(home.info().region);
  if (!InPlace::can_read(home, memory)) return TreeStep::kRetry;
  InPlace tree(*this, home, memory);
  leaves_read_.clear();
  if (!tree.plan(range, planner_, leaves_read_)) return TreeStep::kRetry;
  std::byte* into = planner_.held() ? nullptr : planner_.room_in(page);
  if (into == nullptr) return TreeStep::kHeld;

  const std::span<const PagePlanner::Fetch> fetches = planner_.fetches();
  for (std::size_t i = 0; i < fetches.size() + kAhead; ++i) {
    if (i < fetches.size()) {
      const std::byte* const soon = memory.data() + fetches[i].offset;
      const std::size_t bytes = std::min(fetches[i].bytes, kPrefetchedBytes);
      for (std::size_t at = 0; at < bytes; at += 64) __builtin_prefetch(soon + at);
      __builtin_prefetch(soon + bytes - 1);
    }
    if (i < kAhead) continue;
    into = put_bytes(into, memory.subspan(fetches[i - kAhead].offset, fetches[i - kAhead].bytes));
  }
  const auto unchanged = [&tree](const LeafMark& mark) { return tree.still_has(mark); };
  if (!std::ranges::all_of(leaves_read_, unchanged) && !has_fault(InjectedFault::kNoLateCheck) &&
      !(tree.plan(range, later_planner_, leaves_read_) && planner_.keep_common(later_planner_))) {
    return TreeStep::kRetry;
  }
  const TreeStep step = skips(guard) ? TreeStep::kDone : confirm_mapped(home, memory, *guard);
  return step != TreeStep::kDone || planner_.finish(page) ? step : TreeStep::kRetry;
}

TreeStep TreeReader::confirm_mapped(NodeConnection& home, Bytes memory, MeganodeGuard& guard) {
  const LeafMark& mark = guard.mark;
  if (mark.incarnation == home.info().incarnation && mark.offset < home.layout().region_bytes() &&
      InPlace(*this, home, memory).still_has(mark)) {
    return TreeStep::kDone;
  }
  name_record(guard.id);
  return judge_record(find_mapped(home, record_key_, nullptr, nullptr), guard.version, guard);
}

}  // namespace nessie::internal
