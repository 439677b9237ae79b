#include "direct/sweeper.h"

#include <algorithm>

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

constexpr Duration kAskAgainAfter = milliseconds(100);
constexpr Duration kBetweenPasses = milliseconds(500);
constexpr Duration kSlice = milliseconds(1);
constexpr Duration kRestAfterAudits = milliseconds(4);
/// Keys with an expiry are always there to look at, so this sets the cost of an idle node.
constexpr Duration kRestAfterExpiries = milliseconds(150);

}  // namespace

Sweeper::Sweeper(Spans& spans, LeaseOwners& lease_owners,
                 std::function<bool(std::uint64_t)> is_connected)
    : spans_(spans),
      lease_owners_(lease_owners),
      is_connected_(std::move(is_connected)),
      suspects_(spans.store().layout().blocks) {}

Task<> Sweeper::watch_orphans() {
  WaitGroup group(spans_.context().scheduler, Time::max());
  for (;;) {
    co_await group.sleep(lease_owners_.orphans().empty() ? Duration::max() : kAskAgainAfter,
                         &lease_owners_);
    std::vector<std::uint32_t> owners;
    const std::vector<LeaseOwners::Orphan> orphans = lease_owners_.orphans();
    for (const LeaseOwners::Orphan& orphan : orphans) {
      bool harmless = orphan.settled;
      if (!harmless) harmless = co_await gone_everywhere(orphan.session);
      if (harmless) owners.push_back(orphan.owner);
    }
    NodeConnection* const self = spans_.self();
    if (self != nullptr && !owners.empty()) co_await take_back(*self, std::move(owners));
  }
}

// A session's last compare-and-swap can land for as long as any node has its connection open.
Task<bool> Sweeper::gone_everywhere(std::uint64_t session) {
  if (is_connected_(session)) co_return false;
  Context& context = spans_.context();
  WaitGroup group(context.scheduler, context.deadline());
  for (unsigned node = 0; node < context.nodes(); ++node) {
    if (node == spans_.store().number() || spans_.cluster().refuses(node)) continue;
    NodeConnection* const link = spans_.cluster().link(node);
    if (link == nullptr) co_return false;
    const IsPresentRequest request{session};
    const Result<IsPresentRequest::Reply> reply = co_await link->call(group, request);
    if (!reply || reply->present != 0) co_return false;
  }
  co_return true;
}

Task<> Sweeper::take_back(NodeConnection& self, std::vector<std::uint32_t> owners) {
  const Pin pin = self.pin();
  const Store& store = spans_.store();
  std::ranges::sort(owners);
  std::vector<Hold> holds;
  for (std::uint32_t block = 0; block < store.layout().blocks;) {
    const LeaseWord lease = store.record(block).lease;
    const bool gone =
        std::ranges::binary_search(owners, lease.owner) || !lease_owners_.knows(lease.owner);
    if (lease.owner != 0 && gone) holds.push_back({block, lease});
    // Stepping over each span's tails leaves only those of a claim that was never completed.
    const SizeClass* const shape = store.span_at(block, lease);
    block += shape != nullptr ? shape->blocks : 1;
  }

  WaitGroup group(spans_.context().scheduler, spans_.context().deadline());
  std::uint64_t blocks = 0;
  for (Hold& hold : holds) {
    if (hold.before.is_head() && hold.before.held_by_client()) {
      blocks += size_class(hold.before.class_number()).blocks;
    }
    LeaseWord after;
    if (hold.before.is_head()) after = {hold.before.kind, 1, hold.before.filled, 0};
    self.swap(group, Layout::lease_offset(hold.block), hold.before.bits(), after.bits(),
              hold.found);
  }
  std::uint64_t ignored = 0;
  self.add(group, Layout::leased_count_offset(), -blocks, ignored);
  const bool answered = co_await group.wait();
  if (!answered) co_return;
  for (const std::uint32_t owner : owners) lease_owners_.forget(owner);
  suspect_all();  // What it unlinked and never retired may be anywhere.
}

// A client that dies between changing a lease and counting the change leaves the count wrong. The
// swap fails if a client is at work meanwhile, and then the next pass tries again.
Task<> Sweeper::correct_leased_count() {
  const Store& store = spans_.store();
  NodeConnection* const self = spans_.self();
  const std::uint64_t claimed = store.leased_count();
  if (self == nullptr || claimed == 0) co_return;
  std::uint64_t blocks = 0;
  for (std::uint32_t block = 0; block < store.layout().blocks; ++block) {
    const LeaseWord lease = store.record(block).lease;
    if (lease.is_head() && lease.held_by_client())
      blocks += size_class(lease.class_number()).blocks;
  }
  if (blocks == claimed) co_return;
  const Pin pin = self->pin();
  WaitGroup group(spans_.context().scheduler, spans_.context().deadline());
  std::uint64_t found = 0;
  self->swap(group, Layout::leased_count_offset(), claimed, blocks, found);
  co_await group.wait();
}

void Sweeper::suspect_all() {
  suspects_.assign(suspects_.size(), true);
  spans_.context().scheduler.notify(&suspects_);
}

Task<> Sweeper::sweep_for_ever() {
  WaitGroup group(spans_.context().scheduler, Time::max());
  for (;;) {
    co_await group.sleep(kBetweenPasses, &suspects_);
    co_await correct_leased_count();
    co_await sweep(true);
  }
}

Task<> Sweeper::sweep(bool gently) {
  NodeConnection* const self = spans_.self();
  if (self == nullptr) co_return;
  const Pin pin = self->pin();
  Store& store = spans_.store();
  Scheduler& scheduler = spans_.context().scheduler;
  WaitGroup group(scheduler, Time::max());
  Time rested = scheduler.now();
  std::vector<Hold> holds;
  for (std::uint32_t block = 0; block < store.layout().blocks && self->open(); ++block) {
    const LeaseWord lease = store.record(block).lease;
    if (!lease.is_head()) suspects_[block] = false;
    if (!lease.is_head() || (!suspects_[block] && lease.expiring == 0)) continue;
    holds.assign(1, {block, lease});
    co_await spans_.lease(*self, holds);
    if (holds.empty()) continue;  // It stays a suspect until its leaseholder lets go.

    const bool audit = suspects_[block];
    const std::uint64_t expired = store.counts.expired;
    suspects_[block] = false;
    const bool complete =
        co_await spans_.treat(*self, holds, audit ? Treatment::kAudit : Treatment::kExpire);
    if (audit && !complete) suspects_[block] = true;
    co_await spans_.release(*self, holds);

    if (scheduler.now() - rested >= kSlice) {
      const bool fruitful = audit || store.counts.expired != expired;
      const Duration rest = fruitful ? kRestAfterAudits : kRestAfterExpiries;
      co_await group.sleep(gently ? rest : Duration(), &suspects_);
      rested = scheduler.now();
    }
  }
  group.set_deadline(spans_.context().deadline());
  co_await self->allocator().drain(group);
}

}  // namespace nessie::internal
