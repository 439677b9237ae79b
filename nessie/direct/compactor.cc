#include "direct/compactor.h"

#include <algorithm>

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

constexpr unsigned kMaxRounds = 64;
constexpr std::size_t kMaxBlocksPerRound = 256;
/// Long enough for an idle client to notice that its leases are wanted.
constexpr Duration kRecallWait = milliseconds(60);
constexpr unsigned kMaxReclaims = 8;
/// After a refusal, the next ones come without waiting for this long.
constexpr Duration kQuickRefusalsFor = milliseconds(1000);

}  // namespace

void Compactor::request(unsigned class_number, bool urgent, Callback done) {
  requests_.push({class_number, urgent, std::move(done)});
  spans_.context().scheduler.notify(&requests_);
}

Task<> Compactor::serve() {
  WaitGroup group(spans_.context().scheduler, Time::max());
  for (;;) {
    while (requests_.empty()) co_await group.wait_for(&requests_);
    NodeConnection* const self = spans_.self();
    if (self == nullptr) {
      co_await group.sleep(milliseconds(1));
      continue;
    }
    const Pin pin = self->pin();
    const Request request = requests_.pop();
    bool made = true;
    if (request.urgent) {
      made = co_await make_room(*self, request.class_number);
    } else {
      co_await defragment(*self, request.class_number);
    }
    request.done(made || !self->open() ? Result<void>()
                                       : fail(Errc::kNoMemory, "the node is full"));
  }
}

Task<bool> Compactor::make_room(NodeConnection& self, unsigned class_number) {
  const ShardMemory& memory = spans_.memory();
  const std::size_t blocks = size_class(class_number).blocks;
  const Time begun = spans_.context().scheduler.now();
  const bool may_wait = begun - refused_at_ >= kQuickRefusalsFor;
  unsigned reclaims = 0;
  for (unsigned round = 0; round < kMaxRounds && self.open(); ++round) {
    const BlockSnapshot snapshot(memory);
    if (snapshot.has_room(class_number)) co_return true;

    // A cache would rather evict than copy much to gain little.
    const bool evicting = memory.info().evicts != 0 &&
                          (snapshot.reclaimable_blocks() < blocks + memory.layout().blocks / 8 ||
                           round >= kMaxRounds / 8);
    std::vector<BlockClaim> claims = plan(snapshot, blocks, evicting);
    if (claims.empty()) {
      recall_leases_();
      if (!may_wait || reclaims >= (snapshot.has_leases() ? kMaxReclaims : 1)) break;
      ++reclaims;
      co_await reclaim_all(self);
      continue;
    }
    co_await run_round(self, std::move(claims),
                       evicting ? EntryAction::kEvict : EntryAction::kRelocate);
    if (round % 4 == 3) recall_leases_();
  }
  if (may_wait) refused_at_ = spans_.context().scheduler.now();
  co_return false;
}

Task<> Compactor::defragment(NodeConnection& self, unsigned class_number) {
  const BlockSnapshot snapshot(spans_.memory());
  const std::size_t blocks = size_class(class_number).blocks;
  if (snapshot.reclaimable_blocks() < blocks + spans_.memory().layout().blocks / 8) co_return;
  std::vector<BlockClaim> claims = plan(snapshot, blocks, false);
  co_await run_round(self, std::move(claims), EntryAction::kRelocate);
}

/// Empties `claims`, and then moves on whatever had to go to the reserve meanwhile.
Task<> Compactor::run_round(NodeConnection& self, std::vector<BlockClaim> claims,
                            EntryAction action) {
  co_await clear(self, std::move(claims), action, LeaseAllocator::Role::kCompactorWithReserve);
  std::vector<BlockClaim> in_reserve = BlockSnapshot(spans_.memory()).in_reserve();
  co_await clear(self, std::move(in_reserve), EntryAction::kRelocate,
                 LeaseAllocator::Role::kCompactor);
}

std::vector<BlockClaim> Compactor::plan(const BlockSnapshot& snapshot, std::size_t blocks,
                                        bool evicting) {
  const std::size_t usual_blocks =
      std::min<std::size_t>(spans_.memory().layout().blocks / 32, kMaxBlocksPerRound);
  if (evicting) {
    std::vector<BlockClaim> claims = snapshot.choose(blocks, usual_blocks, eviction_cursor_);
    if (!claims.empty()) eviction_cursor_ = claims.back().block + 1;
    return claims;
  }
  if (snapshot.reclaimable_blocks() < blocks) return {};
  return snapshot.choose(blocks, std::min(usual_blocks, snapshot.reclaimable_blocks() / 2),
                         std::nullopt);
}

Task<> Compactor::clear(NodeConnection& self, std::vector<BlockClaim> claims, EntryAction action,
                        LeaseAllocator::Role role) {
  if (claims.empty()) co_return;
  self.allocator().set_role(role);
  co_await spans_.lease(self, claims);
  co_await spans_.process(self, claims, action);
  self.allocator().return_leases();
  WaitGroup group(spans_.context().scheduler, spans_.context().deadline());
  co_await self.allocator().drain(group);
  co_await spans_.release(self, claims);
}

/// The last resort before a refusal: reclaims what is leased, leaked, expired or miscounted.
Task<> Compactor::reclaim_all(NodeConnection& self) {
  co_await spans_.sleep(kRecallWait + self.grace());
  co_await sweeper_.sweep(false);
  co_await recount(self);
}

Task<> Compactor::recount(NodeConnection& self) {
  constexpr std::uint32_t kBlocksPerSlice = 256;
  const ShardMemory& memory = spans_.memory();
  std::vector<BlockClaim> claims;
  for (std::uint32_t block = 0; block < memory.layout().blocks; ++block) {
    const BlockRecord record = memory.record(block);
    if (memory.span_at(block, record.lease) != nullptr &&
        record.cells_in_use() != memory.count_entries(block, record.lease.class_number())) {
      claims.push_back({block, record.lease});
    }
    if ((block + 1) % kBlocksPerSlice == 0) co_await spans_.sleep({});
  }
  co_await spans_.lease(self, claims);
  co_await spans_.release(self, claims);
}

}  // namespace nessie::internal
