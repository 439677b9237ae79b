#include "direct/compactor.h"

#include <algorithm>

#include "direct/table_blocks.h"

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

/// Long enough for an idle client to notice that its leases are wanted.
constexpr Duration kRecallWait = milliseconds(60);
constexpr unsigned kMaxReclaims = 8;
constexpr unsigned kMaxSettles = 2;
/// After a refusal, the next ones come without waiting for this long.
constexpr Duration kQuickRefusalsFor = milliseconds(1000);

}  // namespace

Compactor::Compactor(SpanProcessor& spans, Sweeper& sweeper, std::function<void()> recall_leases)
    : spans_(spans),
      memory_(spans.memory()),
      sweeper_(sweeper),
      recall_leases_(std::move(recall_leases)),
      policy_(spans.context().key_seed, memory_.info().incarnation,
              [this] { return estimate_entries(); }) {}

// A walk of the table takes a few nanoseconds for each block, and is kept to a few percent of a
// core.
std::uint64_t Compactor::estimate_entries() {
  if (const Time now = spans_.context().scheduler.now(); now >= estimated_until_) {
    estimated_entries_ = memory_.census().entries;
    estimated_until_ = now + std::chrono::nanoseconds(100) * memory_.reach();
  }
  return estimated_entries_;
}

BlockMap Compactor::map_with_tables() const {
  if (tables_ == nullptr) return memory_.map();
  return memory_.map(tables_->extents());
}

void Compactor::request(Request request) {
  requests_.push(std::move(request));
  spans_.context().scheduler.notify(&requests_);
}

void Compactor::note_uses(const UsedNotice& notice, Bytes hashes) {
  if (memory_.info().evicts != 0) policy_.note_uses(hashes, spans_.context().scheduler.now());
  if (notice.blocks == 0 || std::uint64_t{notice.first_block} + notice.blocks > memory_.reach())
    return;
  memory_.pages().prepare(notice.first_block, notice.blocks);
  memory_.update_ceiling();
}

Task<> Compactor::serve() {
  WaitGroup group(spans_.context().scheduler, Time::max());
  for (;;) {
    if (requests_.empty()) {
      const Duration interval = BlockPages::survey_interval(memory_.reach());
      co_await group.sleep(interval, &requests_);
    }
    NodeConnection* const self = spans_.self();
    if (self == nullptr) {
      co_await group.sleep(milliseconds(1));
      continue;
    }
    const Pin pin = self->pin();
    if (requests_.empty()) {
      co_await give_back(*self);
      continue;
    }
    const Request request = requests_.pop();
    bool made = true;
    if (request.urgent) {
      made = co_await make_room(*self, request.class_number, request.lent);
    } else {
      co_await defragment(*self, request.class_number);
    }
    request.done(made || !self->open() ? Result<void>()
                                       : fail(Errc::kNoMemory, "the node is full"));
  }
}

Task<bool> Compactor::make_room(NodeConnection& self, unsigned class_number, bool lent) {
  const std::size_t blocks = size_class(class_number).blocks;
  const bool may_wait = spans_.context().scheduler.now() - refused_at_ >= kQuickRefusalsFor;
  // Enough to slide every span twice, and a bound in case writers keep taking what is gained.
  const std::size_t max_rounds = 128 + memory_.reach() / 64;
  unsigned reclaims = 0;
  unsigned settles = 0;
  for (std::size_t round = 0; round < max_rounds && self.open(); ++round) {
    if (tables_ != nullptr) co_await tables_->recall(self);
    memory_.update_ceiling();
    const BlockMap map = map_with_tables();
    if (map.has_room(class_number, lent)) co_return true;
    const std::uint32_t ceiling = memory_.pages().ceiling();
    if (blocks > ceiling) break;
    if (round >= reclaims + BlockMap::kRoundsInShortage && ceiling < memory_.layout().open_blocks())
      break;
    if (round % 4 == 3) recall_leases_();

    bool progressed = co_await approach_gap(self, map, blocks);
    if (!progressed && tables_ != nullptr && settles++ < kMaxSettles) {
      progressed = co_await tables_->settle();
    }
    if (progressed) continue;

    recall_leases_();
    if (!may_wait || reclaims >= (map.has_fixed() ? kMaxReclaims : 1)) break;
    ++reclaims;
    co_await reclaim_all(self);
  }
  if (may_wait) refused_at_ = spans_.context().scheduler.now();
  co_return false;
}

Task<bool> Compactor::approach_gap(NodeConnection& self, const BlockMap& map, std::size_t blocks) {
  // Tables are never evicted, so a value that cannot fit beside them must not empty the cache.
  const std::size_t kept = tables_ != nullptr ? tables_->used_blocks() : 0;
  const bool evicts = memory_.info().evicts != 0 && kept + blocks <= memory_.layout().open_blocks();
  const std::size_t share = evicts ? EvictionPolicy::blocks_to_evict(map, blocks) : 0;
  bool progressed = false;
  if (share > 0) progressed = co_await evict(self, share);
  if (progressed) co_return true;
  const BlockMap::Plan plan = map.plan_gap(blocks);
  progressed = co_await run_round(self, plan);
  if (!progressed && evicts && EvictionPolicy::helps_without_plan(map, blocks)) {
    progressed = co_await evict(self, blocks);
  }
  co_return progressed;
}

Task<> Compactor::defragment(NodeConnection& self, unsigned class_number) {
  memory_.update_ceiling();
  const BlockMap map = map_with_tables();
  const std::size_t blocks = size_class(class_number).blocks;
  if (map.reclaimable_blocks() < blocks + map.used_blocks() / 8) co_return;
  const BlockMap::Plan plan = map.plan_gap(blocks);
  co_await run_round(self, plan);
}

Task<bool> Compactor::evict(NodeConnection& self, std::size_t blocks) {
  const BlockMap map = memory_.map();
  const NodeStatistics& counts = memory_.counts;
  const std::uint64_t before = counts.evicted + counts.expired + counts.swept;
  policy_.start_round(map, blocks, [this](CellAddress place) { return memory_.key_at(place); });
  for (const BlockExtent* span = policy_.next_span(map); span != nullptr && self.open();
       span = policy_.next_span(map)) {
    std::vector<BlockClaim> claims = spans_.claims_for({span, 1});
    co_await spans_.lease(self, claims);
    co_await spans_.process(self, claims, EntryAction::kEvict, &policy_);
    co_await spans_.release(self, claims);
  }
  WaitGroup group(spans_.context().scheduler, spans_.context().deadline());
  co_await self.allocator().drain(group);
  co_return counts.evicted + counts.expired + counts.swept != before;
}

/// Carries out `plan`, and then moves on whatever had to go to the reserve meanwhile.
Task<bool> Compactor::run_round(NodeConnection& self, const BlockMap::Plan& plan) {
  const bool cleared = co_await clear(self, plan, LeaseAllocator::Role::kCompactorWithReserve);
  if (memory_.reach() <= memory_.layout().open_blocks()) co_return cleared;
  const BlockMap::Plan way_back = map_with_tables().plan_return();
  const bool returned = co_await clear(self, way_back, LeaseAllocator::Role::kCompactor);
  co_return cleared || returned;
}

Task<bool> Compactor::clear(NodeConnection& self, const BlockMap::Plan& plan,
                            LeaseAllocator::Role role) {
  if (plan.empty()) co_return false;
  std::vector<BlockClaim> claims = spans_.claims_for(plan);
  self.allocator().set_role(role);
  co_await spans_.lease(self, claims);
  co_await spans_.process(self, claims, EntryAction::kRelocate);
  self.allocator().return_leases();
  WaitGroup group(spans_.context().scheduler, spans_.context().deadline());
  co_await self.allocator().drain(group);
  const bool emptied = std::ranges::any_of(claims, [this](const BlockClaim& claim) {
    return claim.before.is_head() &&
           memory_.count_entries(claim.block, claim.before.class_number()) == 0;
  });
  // These come last, since their blocks are free to anybody as soon as they are empty.
  bool emptied_lent = false;
  if (tables_ != nullptr) {
    const bool may_use_reserve = role == LeaseAllocator::Role::kCompactorWithReserve;
    emptied_lent = co_await tables_->clear(self, plan, may_use_reserve);
  }
  co_await spans_.release(self, claims);
  co_return emptied || emptied_lent;
}

/// The last resort before a refusal: reclaims what is leased, leaked, expired or miscounted.
Task<> Compactor::reclaim_all(NodeConnection& self) {
  co_await spans_.sleep(kRecallWait + self.grace());
  co_await sweeper_.sweep(false);
  co_await recount(self);
}

Task<> Compactor::recount(NodeConnection& self) {
  constexpr std::uint32_t kBlocksPerSlice = 256;
  std::vector<BlockClaim> claims;
  for (std::uint32_t block = 0; block < memory_.reach(); ++block) {
    const BlockRecord record = memory_.record(block);
    if (memory_.span_at(block, record.lease) != nullptr &&
        record.cells_in_use() != memory_.count_entries(block, record.lease.class_number())) {
      claims.push_back({block, record.lease});
    }
    if ((block + 1) % kBlocksPerSlice == 0) co_await spans_.sleep({});
  }
  co_await spans_.lease(self, claims);
  co_await spans_.release(self, claims);
}

}  // namespace nessie::internal
