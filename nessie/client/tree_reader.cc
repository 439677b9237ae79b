// Reads a tree across a network. Each node is checked on a private copy, and an entry is whole if
// it was read within the grace period, or its leaf still has the same word afterwards.

#include "client/tree_reader.h"

namespace nessie::internal {
namespace {

/// Up to this size, reading a whole cell and copying its value out costs less than another read.
constexpr std::size_t kWholeEntryBytes = 64 * kKiB;
constexpr std::size_t kMaxLeavesAtOnce = 64;
/// A descent may find each of its cached nodes stale in turn, and read each again.
constexpr unsigned kMaxNodeReads = 4 * kMaxTreeLevels;
/// After these, a node is taken to be in the middle of an edit by a home that is held up.
constexpr unsigned kMaxTornReads = 3;

bool reads_in_place(NodeConnection& home) {
  return home.mapped && !home.connection().mapped(home.info().region).empty();
}

}  // namespace

Task<TreeStep> TreeReader::find(NodeConnection& home, std::string_view key, const Sink* sink,
                                MeganodeGuard* guard) {
  if (reads_in_place(home)) co_return find_mapped(home, key, sink, guard);
  const Pin pin = home.pin();
  const MeganodeGuard asked = guard != nullptr ? *guard : MeganodeGuard();
  const Time begun = context_.scheduler.now();
  found_ = delivered_ = false;
  Slot word;
  TreeStep step = co_await find_word(home, key, word);
  if (step != TreeStep::kDone) co_return step;
  if (word.held()) co_return TreeStep::kHeld;
  if (word.empty()) {
    if (skips(guard)) co_return TreeStep::kDone;
    queue_stamp(home, asked.mark);
    const bool answered = co_await group_.wait();
    if (!answered) co_return TreeStep::kRetry;
    step = co_await settle_guard(home, asked, *guard);
    co_return step;
  }
  step = co_await read_entry(home, key, word, sink);
  if (step == TreeStep::kDone && is_late(home, begun)) {
    Slot later;
    step = co_await find_word(home, key, later);
    if (later != word) step = TreeStep::kRetry;
  }
  found_ = step == TreeStep::kDone;
  co_return step;
}

/// Gives an EMPTY word for a key that is absent, and otherwise sets the mark.
Task<TreeStep> TreeReader::find_word(NodeConnection& home, std::string_view key, Slot& word) {
  const TreeRoute route{{key}};
  const TreeStep step = co_await read_leaves(home, route);
  word = {};
  if (step != TreeStep::kDone || plan_.empty() || !position_.found) co_return step;
  word = {leaf_.value(position_.index)};
  mark_ = {home.info().incarnation, geometry_.node(plan_.front().node).offset,
           leaf_.header().stamp};
  co_return step;
}

Task<TreeStep> TreeReader::read_entry(NodeConnection& home, std::string_view key, Slot word,
                                      const Sink* sink) {
  const TreeGeometry::Extent cell = geometry_.cell(word.place());
  const std::size_t head_bytes = sizeof(EntryHeader) + key.size();
  if (cell.bytes < head_bytes) co_return TreeStep::kRetry;
  const bool whole = sink != nullptr && cell.bytes <= kWholeEntryBytes;
  const MutableBytes copy = borrow_buffer(whole ? cell.bytes : head_bytes);
  home.read(group_, cell.offset, copy);
  bool answered = co_await group_.wait();
  put_bytes(storage_of(entry_).data(), copy.first(sizeof entry_));
  if (!answered || entry_.key_bytes != key.size() || !entry_.fits(cell.bytes) ||
      text_of(copy.subspan(sizeof entry_, key.size())) != key) {
    co_return TreeStep::kRetry;
  }
  const std::optional<MutableBytes> room =
      sink != nullptr ? sink->reserve(entry_.value_bytes) : std::nullopt;
  if (!room) co_return TreeStep::kDone;
  if (whole) {
    put_bytes(room->data(), copy.subspan(head_bytes, room->size()));
  } else {
    home.read(group_, cell.offset + head_bytes, *room);
    answered = co_await group_.wait();
  }
  delivered_ = answered && checksum_matches(entry_, key, *room);
  co_return delivered_ ? TreeStep::kDone : TreeStep::kRetry;
}

Task<TreeStep> TreeReader::read_page(NodeConnection& home, const TreeRange& range, TreePage& page,
                                     MeganodeGuard* guard) {
  if (reads_in_place(home)) co_return read_page_mapped(home, range, page, guard);
  const Pin pin = home.pin();
  const MeganodeGuard asked = guard != nullptr ? *guard : MeganodeGuard();
  const Time begun = context_.scheduler.now();
  TreeStep step = co_await plan_page(home, range, planner_);
  if (step != TreeStep::kDone) co_return step;
  std::byte* const room = planner_.held() ? nullptr : planner_.room_in(page);
  if (room == nullptr) co_return TreeStep::kHeld;

  queue_entries(home, room);
  if (!skips(guard)) queue_stamp(home, asked.mark);
  const bool answered = co_await group_.wait();
  if (!answered) co_return TreeStep::kRetry;
  if (!planner_.fetches().empty() && is_late(home, begun)) {
    step = co_await plan_page(home, range, later_planner_);
    if (step != TreeStep::kDone || !planner_.keep_common(later_planner_)) {
      co_return TreeStep::kRetry;
    }
  }
  if (!skips(guard)) step = co_await settle_guard(home, asked, *guard);
  if (step != TreeStep::kDone) co_return step;
  const bool whole = (!range.values || checksums_match(room)) && planner_.finish(page);
  co_return whole ? TreeStep::kDone : TreeStep::kRetry;
}

// Entries that were written in order often lie side by side, and are then read as one.
void TreeReader::queue_entries(NodeConnection& home, std::byte* into) {
  const std::span<const PagePlanner::Fetch> fetches = planner_.fetches();
  for (std::size_t next = 0; next < fetches.size();) {
    const std::uint64_t offset = fetches[next].offset;
    std::size_t bytes = fetches[next++].bytes;
    while (next < fetches.size() && fetches[next].offset == offset + bytes) {
      bytes += fetches[next++].bytes;
    }
    home.read(group_, offset, {into, bytes});
    into += bytes;
  }
}

Task<TreeStep> TreeReader::plan_page(NodeConnection& home, const TreeRange& range,
                                     PagePlanner& planner) {
  attach(home);
  planner.begin(range, geometry_);
  while (planner.wants_leaf()) {
    // The first leaf may have none of the keys, and the others may have fewer than usual.
    const std::size_t wanted = std::min(planner.entries_wanted(), kMaxLeavesAtOnce * kKiB);
    const std::size_t leaves = wanted == 1 ? 1 : 2 + (wanted + wanted / 8) / keys_per_leaf_;
    const TreeRoute route{planner.probe(), std::min(leaves, kMaxLeavesAtOnce),
                          range.reverse ? range.low : range.high};
    const TreeStep step = co_await read_leaves(home, route);
    if (step != TreeStep::kDone) co_return step;
    if (plan_.empty()) planner.end();
    for (std::size_t number = 0; number < plan_.size() && planner.wants_leaf(); ++number) {
      if (number > 0 && !open_next_leaf(number, planner.probe())) break;
      keys_per_leaf_ = (3 * keys_per_leaf_ + leaf_.count()) / 4 + (keys_per_leaf_ < 4 ? 1 : 0);
      planner.take(leaf_, position_);
      if (!planner.accept()) co_return TreeStep::kRetry;
    }
    if (planner.wants_leaf() && group_.overdue()) co_return TreeStep::kRetry;
  }
  co_return TreeStep::kDone;
}

/// For a leaf that came with the first. If it does not begin where the last one ended, their parent
/// is out of date.
bool TreeReader::open_next_leaf(std::size_t number, TreeProbe probe) {
  const Verdict verdict = open_copy(number, leaf_);
  if (verdict == Verdict::kWhole) {
    position_ = leaf_.find(probe.key);
    if (side_of(leaf_, probe, position_) == TreeNode::Side::kWithin) return true;
  }
  if (verdict != Verdict::kTorn) forget(plan_[number].parent);
  return false;
}

/// After kDone, `leaf_` is the probe's leaf and the first of the plan, whose others are unchecked.
/// The plan is empty if the shard has no tree.
Task<TreeStep> TreeReader::read_leaves(NodeConnection& home, TreeRoute route) {
  attach(home);
  plan_.clear();
  for (unsigned reads = 0, torn = 0; reads < kMaxNodeReads && torn < kMaxTornReads; ++reads) {
    if (cache_ != nullptr) cache_->route(route, plan_);
    const bool wants_root = plan_.empty();
    if (wants_root) home.read(group_, Layout::tree_root_offset(), storage_of(word_read_));
    queue_plan(home);
    const bool answered = co_await group_.wait();
    if (!answered) break;
    if (wants_root) {
      if (word_read_ == 0) co_return TreeStep::kDone;
      if (cache_ != nullptr) cache_->set_root({word_read_});
      plan_.push_back({{word_read_}, {}});
      continue;
    }
    const Verdict verdict = open_copy(0, leaf_);
    torn += verdict == Verdict::kTorn ? 1 : 0;
    if (verdict != Verdict::kTorn && follow(route, verdict)) co_return TreeStep::kDone;
    if (reads > 0 && group_.overdue()) break;
  }
  co_return TreeStep::kRetry;
}

/// Returns whether the node that was read is the probe's leaf. If not, it plans the next read.
bool TreeReader::follow(const TreeRoute& route, Verdict verdict) {
  const TreeHop hop = plan_.front();
  TreeNode::Side side = TreeNode::Side::kBelow;
  if (verdict == Verdict::kWhole) {
    position_ = leaf_.find(route.probe.key);
    side = side_of(leaf_, route.probe, position_);
  }
  if (side == TreeNode::Side::kWithin) {
    if (leaf_.level() == 0) return true;
    if (cache_ != nullptr) cache_->store(hop.node, leaf_);
    route.choose_children(leaf_, hop.node, plan_);
    return false;
  }
  // Whatever led here would lead here again, so it has to be read anew.
  forget(hop.parent);
  if (hop.level > 0) forget(hop.node);
  plan_.clear();
  if (side == TreeNode::Side::kAbove) {
    plan_.push_back({leaf_.header().right, hop.parent, leaf_.level()});
  }
  return false;
}

void TreeReader::attach(NodeConnection& home) {
  geometry_ = {home.layout(), home.info().incarnation};
  if (!home.tree_cache && context_.cache) {
    home.tree_cache = context_.cache->tree_of(
        home.info().incarnation, [this] { return std::make_shared<TreeCache>(context_.cache); });
  }
  cache_ = home.tree_cache.get();
}

MutableBytes TreeReader::borrow_buffer(std::size_t bytes) {
  constexpr std::size_t kKeptBytes = 256 * kKiB;
  if (buffer_.size() < bytes || buffer_.size() > std::max(bytes, kKeptBytes)) {
    buffer_ = std::vector<std::byte>(bytes);
  }
  return MutableBytes(buffer_).first(bytes);
}

void TreeReader::queue_plan(NodeConnection& home) {
  std::size_t bytes = 0;
  for (const TreeHop& hop : plan_) bytes += geometry_.node(hop.node).bytes;
  MutableBytes room = borrow_buffer(bytes);
  copies_.clear();
  for (const TreeHop& hop : plan_) {
    const TreeGeometry::Extent extent = geometry_.node(hop.node);
    copies_.push_back(room.first(extent.bytes));
    room = room.subspan(extent.bytes);
    if (extent.bytes > 0) home.read(group_, extent.offset, copies_.back());
  }
}

TreeReader::Verdict TreeReader::open_copy(std::size_t number, TreeNode& node) const {
  const TreeHop& hop = plan_[number];
  const std::uint64_t identity = geometry_.identity_of(hop.node);
  Bytes start = copies_[number];
  const std::optional<TreeNodeHeader> header = take<TreeNodeHeader>(start);
  if (!header) return Verdict::kGone;
  const bool is_it = header->identity == identity;
  if (!is_it && !has_fault(InjectedFault::kNoNodeGeneration)) return Verdict::kGone;
  const bool whole =
      has_fault(InjectedFault::kNoNodeChecksum) ||
      (header->stamp % 2 == 0 && header->checksum == tree_checksum(copies_[number], identity));
  if (!whole || !node.open(copies_[number])) return is_it ? Verdict::kTorn : Verdict::kGone;
  const bool on_level =
      hop.level == TreeHop::kAnyLevel ? node.level() < kMaxTreeLevels : node.level() == hop.level;
  return on_level ? Verdict::kWhole : Verdict::kGone;
}

void TreeReader::forget(NodeRef node) {
  if (cache_ != nullptr) cache_->forget(node);
}

bool TreeReader::is_late(const NodeConnection& home, Time begun) {
  const bool late =
      context_.scheduler.now() - begun >= home.grace() && !has_fault(InjectedFault::kNoLateCheck);
  context_.statistics.late_reads += late ? 1 : 0;
  return late;
}

// The protocol alone makes an entry whole. Its checksum is for a network that breaks its promises.
bool TreeReader::checksum_matches(const EntryHeader& header, std::string_view key,
                                  Bytes value) const {
  return !context_.hooks.checksums ||
         checksum_of(header, context_.hash_of(key), value) == header.checksum;
}

bool TreeReader::checksums_match(const std::byte* entries) const {
  for (const PagePlanner::Fetch& fetch : planner_.fetches()) {
    const Bytes entry(std::exchange(entries, entries + fetch.bytes), fetch.bytes);
    const std::optional<EntryHeader> header = parse_header(entry, entry.size());
    if (!header ||
        !checksum_matches(*header, text_of(entry.subspan(sizeof(EntryHeader), header->key_bytes)),
                          entry.subspan(header->head_bytes(), header->value_bytes))) {
      return false;
    }
  }
  return true;
}

Task<TreeStep> TreeReader::confirm(NodeConnection& home, MeganodeGuard& guard) {
  if (skips(&guard)) co_return TreeStep::kDone;
  if (reads_in_place(home)) {
    co_return confirm_mapped(home, home.connection().mapped(home.info().region), guard);
  }
  const Pin pin = home.pin();
  const MeganodeGuard asked = guard;
  queue_stamp(home, asked.mark);
  const bool answered = co_await group_.wait();
  if (!answered) co_return TreeStep::kRetry;
  const TreeStep step = co_await settle_guard(home, asked, guard);
  co_return step;
}

void TreeReader::queue_stamp(NodeConnection& home, const LeafMark& mark) {
  stamp_read_ = ~mark.stamp;
  if (mark.incarnation == home.info().incarnation) {
    home.read(group_, mark.offset, storage_of(stamp_read_));
  }
}

/// Other work may have changed `guard` since it was `asked`.
Task<TreeStep> TreeReader::settle_guard(NodeConnection& home, MeganodeGuard asked,
                                        MeganodeGuard& guard) {
  if (stamp_read_ == asked.mark.stamp) co_return TreeStep::kDone;
  name_record(asked.id);
  const TreeStep lookup = co_await find(home, record_key_, nullptr, nullptr);
  co_return judge_record(lookup, asked.version, guard);
}

void TreeReader::name_record(MeganodeId id) {
  record_key_.assign(kTablePrefix).push_back(static_cast<char>(TableKeyKind::kMeganode));
  record_key_.append(text_of(encode(id)));
}

TreeStep TreeReader::judge_record(TreeStep lookup, Version version, MeganodeGuard& guard) {
  const bool same = std::exchange(found_, false) && entry_.version == version;
  if (lookup != TreeStep::kDone) return lookup;
  if (same && guard.version == version) guard.mark = mark_;
  return same ? TreeStep::kDone : TreeStep::kMoved;
}

}  // namespace nessie::internal
