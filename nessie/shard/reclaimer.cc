#include "shard/reclaimer.h"

#include <algorithm>
#include <tuple>

#include "format/rules.h"

namespace nessie::internal {
namespace {

constexpr Duration kReclaimSlice = std::chrono::milliseconds(1);
/// How long a writer waits, beyond the grace period, for cells that may be about to come free.
constexpr Duration kWaitForFrees = std::chrono::milliseconds(250);
/// How long compaction waits for a busy item, which is mostly so for one write to the sinks.
constexpr Duration kWaitForBusy = std::chrono::milliseconds(50);

}  // namespace

Reclaimer::Reclaimer(Scheduler& scheduler, HashIndex& index, Owner owner, std::uint64_t key_seed,
                     std::uint64_t random_seed)
    : scheduler_(index.lender() != nullptr ? index.lender()->scheduler() : scheduler),
      index_(index),
      owner_(std::move(owner)),
      evicts_(index.info().evicts != 0),
      policy_(key_seed, random_seed, [&index] { return index.keys(); }),
      refused_at_(kSizeClasses.count, Time::min()) {
  if (index.lender() == nullptr) scheduler.spawn(serve());
}

Result<void> Reclaimer::request(unsigned class_number, Time since) {
  if (index_.lender() != nullptr) return index_.lender()->request(class_number, since);
  const CellAllocator& cells = index_.cells();
  if (size_class(class_number).blocks > cells.blocks()) return fail(memory_full());
  if (refused_at_[class_number] >= since || size_class(class_number).blocks > cells.ceiling()) {
    return fail(cells.host_is_short() ? host_memory_short() : memory_full());
  }
  if (std::ranges::count(wanted_, class_number, &Want::class_number) == 0) {
    wanted_.push_back({class_number, since});
  }
  scheduler_.notify(&wanted_);
  return {};
}

Time Reclaimer::read_clock() {
  scheduler_.time_passed();
  return scheduler_.now();
}

Task<> Reclaimer::serve() {
  for (;;) {
    const Duration interval =
        wanted_.empty() ? BlockPages::survey_interval(index_.cells().high_water()) : Duration();
    co_await timer_.sleep(interval, &wanted_);
    slice_began_ = read_clock();
    pinned_spans_.clear();
    if (wanted_.empty()) {
      if (owner_.serving()) co_await give_back();
      continue;
    }
    const Want want = wanted_.front();
    const bool made = co_await make_room(want);
    // A cache that could evict nothing has only to wait for its sinks, or for a transaction.
    const bool waits =
        can_evict_for(size_class(want.class_number).blocks) && !index_.cells().host_is_short();
    const bool refused = !made && !waits && owner_.serving();
    if (refused) refused_at_[want.class_number] = read_clock();
    wanted_.erase(wanted_.begin());
    if (made || refused) owner_.on_answer();
  }
}

Task<bool> Reclaimer::make_room(Want want) {
  const unsigned class_number = want.class_number;
  const CellAllocator& cells = index_.cells();
  const std::size_t blocks = size_class(class_number).blocks;
  const Duration patience = kWaitForFrees + 3 * Duration(index_.info().grace_ns);
  // Enough to slide every span twice, and a bound in case writers keep taking what is gained.
  const std::size_t max_rounds = 128 + cells.high_water() / 32;
  Time progressed_at = want.since;
  for (std::size_t round = 0; round < max_rounds && owner_.serving();) {
    if (cells.has_room(class_number)) co_return true;
    if (round >= BlockMap::kRoundsInShortage && cells.host_is_short()) break;
    const BlockMap now = map();
    const bool progressed = co_await run_round(now, blocks);
    if (progressed) {
      ++round;
      progressed_at = read_clock();
      continue;
    }
    const bool may_free_more =
        index_.recycle_at() != Time::max() || owner_.logging() || !pinned_spans_.empty();
    if (!may_free_more || read_clock() - progressed_at >= patience) break;
    // The next plan goes round the spans that are pinned. If there is none, it tries them again.
    if (now.has_fixed()) pinned_spans_.clear();
    co_await await_grace_period();
  }
  co_return cells.has_room(class_number);
}

/// Does the first thing that brings a gap of `blocks` nearer, and gives whether there was one.
Task<bool> Reclaimer::run_round(const BlockMap& map, std::size_t blocks) {
  const bool evicts = can_evict_for(blocks);
  const std::size_t share = evicts ? EvictionPolicy::blocks_to_evict(map, blocks) : 0;
  bool progressed = false;
  if (share > 0) progressed = co_await evict(map, share);
  if (progressed) co_return true;

  BlockMap::Plan plan = map.plan_return();
  const bool returns = !plan.empty();
  if (!returns) plan = map.plan_gap(blocks);
  progressed = co_await clear(plan, !returns);
  if (plan.empty() && evicts && share == 0 && EvictionPolicy::helps_without_plan(map, blocks)) {
    progressed = co_await evict(map, blocks);
  }
  co_return progressed;
}

// Tables stay, so a value that cannot fit beside them must not empty the cache.
bool Reclaimer::can_evict_for(std::size_t blocks) const {
  return evicts_ && index_.keys() > 0 &&
         index_.table_bytes() / kBlockBytes + blocks <= index_.cells().blocks();
}

bool Reclaimer::awaits_erasures() const {
  if (last_victim_ == kNoItem) return false;
  const Item& item = index_.item(last_victim_);
  return item.busy && item.state == Item::State::kFree && item.hash == last_victim_hash_;
}

Task<bool> Reclaimer::evict(const BlockMap& map, std::size_t blocks) {
  // A victim's cell is retired only when the sinks have its erasure. Were it to go on while they
  // are stalled, one put could empty the cache.
  if (awaits_erasures()) co_return false;
  const CellAllocator& cells = index_.cells();
  const auto victim_at = [&](CellAddress place) {
    const CellAllocator::Span* const span = cells.span(place.block);
    const bool same = span != nullptr && &span->shape() == &place.shape();
    const ItemId id = same ? span->owners[place.cell()] : kNoItem;
    const bool is_item = id != kNoItem && id != kTreeNodeOwner;
    return is_item && is_movable(id) && !index_.item(id).in_table ? id : kNoItem;
  };
  policy_.start_round(map, blocks, [&](CellAddress place) -> std::optional<std::string_view> {
    if (victim_at(place) == kNoItem) return std::nullopt;
    return text_of(index_.key(place));
  });
  bool evicted = false;
  for (const BlockExtent* span = policy_.next_span(map); span != nullptr && owner_.serving();
       span = policy_.next_span(map)) {
    for (unsigned cell = 0; cell < span->shape().cells; ++cell) {
      const CellAddress place = CellAddress::of(span->block, span->class_number, cell);
      const ItemId id = victim_at(place);
      if (id == kNoItem) continue;
      const bool expired = index_.header(place).expired();
      const std::uint64_t hash = index_.item(id).hash;
      if (policy_.selects(text_of(index_.key(place)), span->shape(), expired) && owner_.evict(id)) {
        evicted = true;
        if (index_.item(id).busy) std::tie(last_victim_, last_victim_hash_) = std::pair(id, hash);
      }
    }
    co_await end_slice();
  }
  if (!evicted) co_return false;
  for (const Time until = read_clock() + kWaitForFrees;
       awaits_erasures() && read_clock() < until;) {
    co_await timer_.sleep(kReclaimSlice);
  }
  co_await await_grace_period();
  co_return true;
}

Task<bool> Reclaimer::clear(const BlockMap::Plan& plan, bool may_use_reserve) {
  if (plan.empty()) co_return false;
  CellAllocator& cells = index_.cells();
  // A span that comes free meanwhile may be followed by another there, which is then not closed.
  const auto is_closed = [&](const BlockExtent& extent) {
    return extent.is_span() && cells.span(extent.block) != nullptr &&
           cells.span(extent.block)->closed;
  };
  for (const BlockExtent& extent : plan) {
    if (extent.is_span() && cells.span(extent.block) != nullptr)
      cells.set_closed(extent.block, true);
  }
  cells.exclude(plan);
  bool emptied = false;
  BlockMap::Plan left = plan;
  for (Time until = Time::max(); !left.empty();) {
    const bool last_try = read_clock() >= until;
    BlockMap::Plan busy;
    for (const BlockExtent& extent : left) {
      // One whose busy item was being replaced comes free by itself.
      emptied = emptied || (extent.is_span() && cells.span(extent.block) == nullptr);
      if (!is_closed(extent)) continue;
      const Evacuation outcome =
          owner_.serving() ? evacuate(extent.block, may_use_reserve) : Evacuation::kFailed;
      emptied = emptied || outcome == Evacuation::kDone;
      if (outcome == Evacuation::kBusy && !last_try) {
        busy.push_back(extent);
      } else if (outcome != Evacuation::kDone) {
        if (outcome == Evacuation::kBusy) pinned_spans_.insert(extent.block);
        cells.set_closed(extent.block, false);
      }
      co_await end_slice();
    }
    left = std::move(busy);
    until = std::min(until, read_clock() + kWaitForBusy);
    if (!left.empty()) co_await timer_.sleep(kReclaimSlice);
  }
  if (emptied) co_await await_grace_period();
  cells.exclude({});
  co_return emptied;
}

/// Moves a closed span's entries and nodes out. It is done when all that remains is waiting to be
/// freed.
Reclaimer::Evacuation Reclaimer::evacuate(std::uint32_t block, bool may_use_reserve) {
  CellAllocator& cells = index_.cells();
  const CellAllocator::Span& span = *cells.span(block);
  Evacuation outcome = Evacuation::kDone;
  for (unsigned cell = 0; cell < span.owners.size(); ++cell) {
    const ItemId id = span.owners[cell];
    if (id == kNoItem) continue;
    if (id == kTreeNodeOwner) {
      const Evacuation moved =
          move_node(CellAddress::of(block, span.class_number, cell), may_use_reserve);
      if (moved == Evacuation::kFailed) return moved;
      if (moved == Evacuation::kBusy) outcome = moved;
      continue;
    }
    if (!is_movable(id)) {
      outcome = Evacuation::kBusy;
      continue;
    }
    const auto place = cells.allocate_for_move(span.class_number, id, may_use_reserve);
    if (!place) return Evacuation::kFailed;
    Item& item = index_.item(id);
    const CellAddress old = std::exchange(item.place, *place);
    index_.write_entry(*place, index_.header(old), index_.key(old),
                       item.state == Item::State::kLive ? index_.value(old) : Bytes());
    index_.publish(id);
    index_.retire(old, id);
    ++index_.counts.compacted;
  }
  return outcome;
}

Reclaimer::Evacuation Reclaimer::move_node(CellAddress from, bool may_use_reserve) {
  const auto place = index_.cells().allocate_for_move(kSizeClasses.by_code[from.code],
                                                      kTreeNodeOwner, may_use_reserve);
  if (!place) return Evacuation::kFailed;
  if (!index_.tree().move_node(from, *place)) return Evacuation::kBusy;
  index_.retire(from, kTreeNodeOwner);
  return Evacuation::kDone;
}

Task<> Reclaimer::give_back() {
  CellAllocator& cells = index_.cells();
  BlockPages& pages = cells.pages();
  if (!pages.needs_survey(cells.changes())) co_return;
  policy_.trim();
  BlockMap now = map();
  const BlockPages::Survey survey = pages.survey(now);
  for (const std::uint32_t chunk : survey.idle_chunks) {
    if (cells.is_free(chunk * pages.chunk_blocks(), pages.chunk_blocks())) pages.release(chunk);
    co_await end_slice();
  }
  BlockMap::Plan plan = now.plan_return();
  co_await clear(plan, false);
  while (survey.should_pack && wanted_.empty()) {
    now = map();
    if (!pages.is_loose(now)) break;
    const Time began = read_clock();
    plan = now.plan_packing();
    const bool emptied = co_await clear(plan, false);
    if (!emptied) break;
    const Duration rest = 2 * (read_clock() - began);
    if (wanted_.empty()) co_await timer_.sleep(rest, &wanted_);
  }
}

Task<> Reclaimer::await_grace_period() {
  if (index_.has_newly_retired()) index_.start_grace_period(read_clock());
  const Duration grace(index_.info().grace_ns);
  const Duration pause = std::max(grace + grace / 8, kReclaimSlice / 4);
  co_await timer_.sleep(pause);
  slice_began_ = read_clock();
  if (index_.recycle(slice_began_)) owner_.on_answer();
}

Task<> Reclaimer::end_slice() {
  if (read_clock() - slice_began_ < kReclaimSlice) co_return;
  co_await timer_.sleep({});
  slice_began_ = read_clock();
}

}  // namespace nessie::internal
