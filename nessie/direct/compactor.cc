#include "direct/compactor.h"

#include <algorithm>

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

constexpr unsigned kMaxRounds = 64;
constexpr std::size_t kMaxBlocksPerRound = 256;
/// Long enough for an idle client to notice that its leases are wanted.
constexpr Duration kRecallWait = milliseconds(60);
constexpr unsigned kMaxScrapes = 8;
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
      co_await make_slack(*self, request.class_number);
    }
    request.done(made || !self->open() ? Result<void>()
                                       : fail(Errc::kNoMemory, "the node is full"));
  }
}

Task<bool> Compactor::make_room(NodeConnection& self, unsigned class_number) {
  const Store& store = spans_.store();
  const std::size_t blocks = size_class(class_number).blocks;
  const Time begun = spans_.context().scheduler.now();
  const bool patient = begun - refused_at_ >= kQuickRefusalsFor;
  unsigned scrapes = 0;
  for (unsigned round = 0; round < kMaxRounds && self.open(); ++round) {
    const BlockSnapshot survey(store);
    if (survey.has_room(class_number)) co_return true;

    // A cache would rather evict than copy much to gain little.
    const bool evicting = store.info().evicts != 0 &&
                          (survey.reclaimable_blocks() < blocks + store.layout().blocks / 8 ||
                           round >= kMaxRounds / 8);
    std::vector<Hold> holds = plan(survey, blocks, evicting);
    if (holds.empty()) {
      recall_leases_();
      if (!patient || scrapes >= (survey.has_leases() ? kMaxScrapes : 1)) break;
      ++scrapes;
      co_await scrape(self);
      continue;
    }
    co_await run_round(self, std::move(holds), evicting ? Treatment::kEvict : Treatment::kRelocate);
    if (round % 4 == 3) recall_leases_();
  }
  if (patient) refused_at_ = spans_.context().scheduler.now();
  co_return false;
}

Task<> Compactor::make_slack(NodeConnection& self, unsigned class_number) {
  const BlockSnapshot survey(spans_.store());
  const std::size_t blocks = size_class(class_number).blocks;
  if (survey.reclaimable_blocks() < blocks + spans_.store().layout().blocks / 8) co_return;
  std::vector<Hold> holds = plan(survey, blocks, false);
  co_await run_round(self, std::move(holds), Treatment::kRelocate);
}

/// Empties `holds`, and then the reserve of whatever had to be put down there.
Task<> Compactor::run_round(NodeConnection& self, std::vector<Hold> holds, Treatment treatment) {
  co_await clear(self, std::move(holds), treatment, LeaseAllocator::Role::kCompactorWithReserve);
  std::vector<Hold> parked = BlockSnapshot(spans_.store()).parked();
  co_await clear(self, std::move(parked), Treatment::kRelocate, LeaseAllocator::Role::kCompactor);
}

std::vector<Hold> Compactor::plan(const BlockSnapshot& survey, std::size_t blocks, bool evicting) {
  const std::size_t usual =
      std::min<std::size_t>(spans_.store().layout().blocks / 32, kMaxBlocksPerRound);
  if (evicting) {
    std::vector<Hold> holds = survey.choose(blocks, usual, hand_);
    if (!holds.empty()) hand_ = holds.back().block + 1;
    return holds;
  }
  if (survey.reclaimable_blocks() < blocks) return {};
  return survey.choose(blocks, std::min(usual, survey.reclaimable_blocks() / 2), std::nullopt);
}

Task<> Compactor::clear(NodeConnection& self, std::vector<Hold> holds, Treatment treatment,
                        LeaseAllocator::Role role) {
  if (holds.empty()) co_return;
  self.allocator().set_role(role);
  co_await spans_.lease(self, holds);
  co_await spans_.treat(self, holds, treatment);
  self.allocator().return_leases();
  WaitGroup group(spans_.context().scheduler, spans_.context().deadline());
  co_await self.allocator().drain(group);
  co_await spans_.release(self, holds);
}

/// Before refusing: gathers what is leased, leaked, expired or miscounted.
Task<> Compactor::scrape(NodeConnection& self) {
  co_await spans_.pause(kRecallWait + self.grace());
  co_await sweeper_.sweep(false);
  co_await recount(self);
}

Task<> Compactor::recount(NodeConnection& self) {
  constexpr std::uint32_t kBlocksPerSlice = 256;
  const Store& store = spans_.store();
  std::vector<Hold> holds;
  for (std::uint32_t block = 0; block < store.layout().blocks; ++block) {
    const BlockRecord record = store.record(block);
    if (store.span_at(block, record.lease) != nullptr &&
        record.cells_in_use() != store.count_entries(block, record.lease.class_number())) {
      holds.push_back({block, record.lease});
    }
    if ((block + 1) % kBlocksPerSlice == 0) co_await spans_.pause({});
  }
  co_await spans_.lease(self, holds);
  co_await spans_.release(self, holds);
}

}  // namespace nessie::internal
