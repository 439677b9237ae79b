#include "direct/segment_keeper.h"

#include "base/sync.h"

namespace nessie::internal {
namespace {

/// Clients do not tell the node of their inserts, so it looks: often while the load changes.
constexpr Duration kLookSoonest = std::chrono::milliseconds(1);
constexpr Duration kLookLatest = std::chrono::milliseconds(128);
constexpr Duration kRestAfterFailure = std::chrono::milliseconds(20);
constexpr std::size_t kMaxWaitingScans = 4096;

/// A merge's plan, as the `SlotReader` of a search.
struct PlannedSlots {
  const IndexGeometry& index;
  const CuckooSearch& search;
  const std::vector<HeldSegment::Occupant>& plan;

  [[nodiscard]] const HeldSegment::Occupant& at(std::size_t visit) const {
    return plan[search.visits()[visit].slot];
  }
  [[nodiscard]] bool is_free(std::size_t visit) const { return at(visit).word.empty(); }
  [[nodiscard]] std::optional<KeySlots> slots_of_occupant(std::size_t visit) const {
    return index.slots_in(0, at(visit).hash);
  }
};

}  // namespace

SegmentKeeper::SegmentKeeper(Cluster& cluster, ShardMemory& memory)
    : cluster_(cluster),
      context_(cluster.context()),
      memory_(memory),
      pages_(memory.region(), memory.layout()),
      parent_(cluster, memory),
      child_(cluster, memory) {}

void SegmentKeeper::scan(Responder responder, const ScanRequest& request, const Rights& rights) {
  if (scans_.size() >= kMaxWaitingScans) return responder.refuse(too_many_requests());
  scans_.push({std::move(responder), request, rights});
  context_.scheduler.notify(context_.holds->split_topic());
}

void SegmentKeeper::force(Job job) {
  forced_ = job;
  context_.scheduler.notify(context_.holds->split_topic());
}

Task<> SegmentKeeper::serve() {
  WaitGroup group(context_.scheduler, Time::max());
  for (Duration interval = kLookLatest;;) {
    if (!scans_.empty()) co_await answer(scans_.pop());
    const Job job = walks_ == 0 && index().resizable() ? choose_job() : Job::kNone;
    bool done = false;
    resizing_ = true;
    if (job == Job::kSplit) done = co_await split();
    if (job == Job::kMerge) done = co_await merge();
    resizing_ = false;

    interval = std::exchange(load_changed_, false) ? kLookSoonest : 2 * interval;
    interval = std::min(interval, kLookLatest);
    if (job != Job::kNone && !done) interval = std::max(interval, kRestAfterFailure);
    const Duration rest = index().resizable() ? interval : Duration::max();
    co_await group.sleep(done || !scans_.empty() ? Duration() : rest,
                         context_.holds->split_topic());
  }
}

Slot SegmentKeeper::word_behind(std::uint64_t slot) const {
  const Slot word = memory_.slot(slot);
  if (!word.held()) return word;
  if (word.is_held_for_all()) return parent_.word_at(slot);
  const KeyHold* const hold = context_.holds->find(slot, word);
  return hold != nullptr ? hold->before : Slot();
}

std::uint64_t SegmentKeeper::count_keys(std::uint32_t segment) const {
  std::uint64_t keys = 0;
  for (std::uint64_t at = index().first_slot(segment); at < index().first_slot(segment + 1); ++at) {
    keys += memory_.slot(at).empty() ? 0U : 1U;
  }
  return keys;
}

SegmentKeeper::Job SegmentKeeper::choose_job() {
  const IndexShape shape = memory_.shape();
  const std::uint32_t segments = index().segments(shape);
  if (const Job job = std::exchange(forced_, Job::kNone);
      job == Job::kSplit ? index().can_grow(shape) : job == Job::kMerge && shape.splits > 0) {
    return job;
  }
  if (auto wanted = context_.holds->take_full_segment()) full_ = wanted;
  if (full_) {
    // The first segment to be split from it has its number, with one more bit on top.
    std::uint32_t round = std::bit_floor(index().segments(full_->seen));
    if (full_->segment + round < index().segments(full_->seen) || full_->segment >= round) {
      round *= 2;
    }
    if (segments <= full_->segment % round + round && index().can_grow(shape)) return Job::kSplit;
    full_.reset();
  }
  const std::uint64_t next = count_keys(IndexGeometry::parent_of(segments));
  load_changed_ = std::exchange(last_count_, next) != next;
  if (index().should_split(shape, next)) return Job::kSplit;
  if (shape.splits == 0) return Job::kNone;
  const std::uint64_t last =
      count_keys(segments - 1) + count_keys(IndexGeometry::parent_of(segments - 1));
  return index().should_merge(shape, last) ? Job::kMerge : Job::kNone;
}

void SegmentKeeper::publish(IndexShape shape) {
  rocketnet::internal::word_at(memory_.region().data() + Layout::shape_offset())
      .store(shape.bits());
}

// Once the parent is held, the new segment has the keys that move. It may be used before the shape
// says so, by a client whose shape is from before an earlier merge, and that does no harm.
Task<bool> SegmentKeeper::split() {
  const IndexShape after = memory_.shape().after_split();
  const std::uint32_t segment = index().segments(after) - 1;
  pages_.cover(index().slots(after));
  Result<void> held = co_await parent_.read(IndexGeometry::parent_of(segment));
  if (held) held = co_await parent_.hold();
  if (held) {
    swaps_.clear();
    std::uint64_t at = index().first_slot(segment);
    for (HeldSegment::Occupant& occupant : parent_.occupants()) {
      const bool moves =
          !occupant.word.empty() && index().segment_of(occupant.hash, after) == segment;
      // The counter is random, since the slot may have been cleared after an earlier life.
      const Slot word = context_.format.successor(
          Slot{context_.random.next()},
          moves ? std::exchange(occupant.word, Slot()) : Slot::vacant(context_.random.next()));
      if (KeyHold* const hold = moves ? occupant.key_hold : nullptr) {
        context_.holds->remove(*hold);
        hold->slot = at;
        hold->word = word;
        context_.holds->add(*hold);
      }
      swaps_.push_back({at, memory_.slot(at), word});
      ++at;
    }
    co_await swap_own_slots(cluster_, swaps_);
    publish(after);
  }
  co_await parent_.release();
  co_return held.has_value();
}

// The last segment stays held for ever, or until its memory is given back.
Task<bool> SegmentKeeper::merge() {
  const IndexShape after = memory_.shape().after_merge();
  const std::uint32_t segment = index().segments(after);
  Result<void> held = co_await parent_.read(IndexGeometry::parent_of(segment));
  if (held) held = co_await child_.read(segment);
  if (held) held = co_await parent_.hold();
  if (held) held = co_await child_.hold();
  const bool merged = held && plan_merge();
  if (merged) {
    publish(after);
    child_.occupants().clear();
  }
  co_await child_.release();
  co_await parent_.release();
  if (merged) pages_.trim(index().slots(after));
  co_return merged;
}

bool SegmentKeeper::plan_merge() {
  const auto in_transaction = [](const auto& occupant) { return occupant.key_hold != nullptr; };
  if (std::ranges::any_of(parent_.occupants(), in_transaction) ||
      std::ranges::any_of(child_.occupants(), in_transaction)) {
    return false;
  }
  std::vector<HeldSegment::Occupant> plan = parent_.occupants();
  const PlannedSlots slots{index(), search_, plan};
  const auto put = [&](std::uint64_t at, const HeldSegment::Occupant& key) {
    plan[at].word = key.word;
    plan[at].hash = key.hash;
  };
  for (const HeldSegment::Occupant& newcomer : child_.occupants()) {
    if (newcomer.word.empty()) continue;
    const auto hole =
        search_.make_room(index().slots_in(0, newcomer.hash), index().ways, slots,
                          [&](std::uint64_t from, std::uint64_t to) { put(to, plan[from]); });
    if (!hole) return false;
    put(*hole, newcomer);
  }
  parent_.occupants() = std::move(plan);
  return true;
}

Task<> SegmentKeeper::answer(Scan scan) {
  ScanRequest::Reply reply = scan.request.start(index());
  std::string keys;
  for (std::uint64_t budget = scan.request.budget();
       budget > 0 && reply.position < ScanRange::kEnd && keys.size() < ScanRequest::kPageBytes;) {
    const ScanRange range = index().scan_range(memory_.shape(), reply.position, budget);
    const Result<void> listed = co_await list(range, keys);
    if (!listed) co_return scan.responder.refuse(listed.error());
    reply.position = range.end;
    budget -= std::min(budget, range.slots);
  }
  keep_readable(keys, scan.rights);
  if (!scan.responder.has_room_for(keys.size())) co_return scan.responder.refuse(buffers_full());
  scan.responder.reply(reply, bytes_of(keys));
}

// A key that moves could be missed, so a segment that changes while it is read is held.
Task<Result<void>> SegmentKeeper::list(const ScanRange& range, std::string& keys) {
  Result<void> listed = co_await parent_.read(range.segment);
  if (listed && !parent_.unchanged()) listed = co_await parent_.hold();
  for (const HeldSegment::Occupant& occupant : parent_.occupants()) {
    if (!listed || occupant.word.empty() || !range.has(occupant.hash)) continue;
    if (const KeyHold* const hold = occupant.key_hold) {
      if (hold->present) append_key(keys, hold->key);
    } else if (occupant.known && !occupant.expired) {
      append_key(keys, parent_.key_of(occupant));
    }
  }
  co_await parent_.release();
  co_return listed;
}

}  // namespace nessie::internal
