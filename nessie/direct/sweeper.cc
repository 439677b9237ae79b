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

Sweeper::Sweeper(SpanProcessor& spans, LeaseOwners& lease_owners,
                 std::function<bool(std::uint64_t)> is_connected)
    : spans_(spans), lease_owners_(lease_owners), is_connected_(std::move(is_connected)) {}

Task<> Sweeper::watch_orphans() {
  WaitGroup group(spans_.context().scheduler, Time::max());
  for (;;) {
    co_await group.sleep(lease_owners_.orphans().empty() ? Duration::max() : kAskAgainAfter,
                         &lease_owners_);
    std::vector<std::uint32_t> owners;
    const std::vector<LeaseOwners::Orphan> orphans = lease_owners_.orphans();
    for (const LeaseOwners::Orphan& orphan : orphans) {
      bool revocable = orphan.settled;
      if (!revocable) revocable = co_await gone_everywhere(orphan.session);
      if (revocable) owners.push_back(orphan.owner);
    }
    NodeConnection* const self = spans_.self();
    if (self != nullptr && !owners.empty()) co_await revoke_leases(*self, std::move(owners));
  }
}

// A session's last compare-and-swap can land for as long as any node has its connection open.
Task<bool> Sweeper::gone_everywhere(std::uint64_t session) {
  if (is_connected_(session)) co_return false;
  Context& context = spans_.context();
  WaitGroup group(context.scheduler, context.deadline());
  for (unsigned node = 0; node < context.nodes(); ++node) {
    if (node == spans_.memory().number() || spans_.cluster().refuses(node)) continue;
    NodeConnection* const link = spans_.cluster().link(node);
    if (link == nullptr) co_return false;
    const IsPresentRequest request{session};
    const Result<IsPresentRequest::Reply> reply = co_await link->call(group, request);
    if (!reply || reply->present != 0) co_return false;
  }
  co_return true;
}

Task<> Sweeper::revoke_leases(NodeConnection& self, std::vector<std::uint32_t> owners) {
  const Pin pin = self.pin();
  const ShardMemory& memory = spans_.memory();
  std::ranges::sort(owners);
  std::vector<BlockClaim> claims;
  for (std::uint32_t block = 0, end = memory.reach(); block < end;) {
    const LeaseWord lease = memory.record(block).lease;
    const bool gone =
        std::ranges::binary_search(owners, lease.owner) || !lease_owners_.knows(lease.owner);
    if (lease.owner != 0 && gone) claims.push_back({block, lease});
    // Stepping over each span's tails leaves only those of a claim that was never completed.
    const SizeClass* const shape = memory.span_at(block, lease);
    block += shape != nullptr ? shape->blocks : 1;
  }

  WaitGroup group(spans_.context().scheduler, spans_.context().deadline());
  std::uint64_t blocks = 0;
  for (BlockClaim& claim : claims) {
    if (claim.before.is_head() && claim.before.held_by_client()) {
      blocks += size_class(claim.before.class_number()).blocks;
    }
    LeaseWord after;
    if (claim.before.is_head()) after = {claim.before.kind, 1, claim.before.filled, 0};
    self.swap(group, Layout::lease_offset(claim.block), claim.before.bits(), after.bits(),
              claim.found);
  }
  std::uint64_t ignored = 0;
  self.add(group, Layout::leased_count_offset(), -blocks, ignored);
  const bool answered = co_await group.wait();
  if (!answered) co_return;
  for (const std::uint32_t owner : owners) lease_owners_.forget(owner);
  audit_all();  // What it unlinked and never retired may be anywhere.
}

// A client that dies between changing a lease and counting the change leaves the count wrong. The
// swap fails if a client is at work meanwhile, and then the next pass tries again.
Task<> Sweeper::correct_leased_count() {
  const ShardMemory& memory = spans_.memory();
  NodeConnection* const self = spans_.self();
  const std::uint64_t claimed = memory.leased_count();
  if (self == nullptr || claimed == 0) co_return;
  std::uint64_t blocks = 0;
  for (std::uint32_t block = 0, end = memory.reach(); block < end; ++block) {
    const LeaseWord lease = memory.record(block).lease;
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

void Sweeper::audit_all() {
  needs_audit_.assign(spans_.memory().reach(), true);
  spans_.context().scheduler.notify(&needs_audit_);
}

Task<> Sweeper::sweep_for_ever() {
  WaitGroup group(spans_.context().scheduler, Time::max());
  for (;;) {
    co_await group.sleep(kBetweenPasses, &needs_audit_);
    co_await correct_leased_count();
    co_await sweep(true);
  }
}

Task<> Sweeper::sweep(bool paced) {
  NodeConnection* const self = spans_.self();
  if (self == nullptr) co_return;
  const Pin pin = self->pin();
  ShardMemory& memory = spans_.memory();
  Scheduler& scheduler = spans_.context().scheduler;
  WaitGroup group(scheduler, Time::max());
  Time rested = scheduler.now();
  std::vector<BlockClaim> claims;
  const std::uint32_t end = memory.reach();
  needs_audit_.resize(std::max<std::size_t>(needs_audit_.size(), end));
  for (std::uint32_t block = 0; block < end && self->open(); ++block) {
    const LeaseWord lease = memory.record(block).lease;
    if (!lease.is_head()) needs_audit_[block] = false;
    if (!lease.is_head() || (!needs_audit_[block] && lease.expiring == 0)) continue;
    claims.assign(1, {block, lease});
    co_await spans_.lease(*self, claims);
    if (claims.empty()) continue;  // It stays a suspect until its leaseholder lets go.

    const bool audit = needs_audit_[block];
    const std::uint64_t expired = memory.counts.expired;
    needs_audit_[block] = false;
    const bool complete =
        co_await spans_.process(*self, claims, audit ? EntryAction::kAudit : EntryAction::kExpire);
    if (audit && !complete) needs_audit_[block] = true;
    co_await spans_.release(*self, claims);

    if (scheduler.now() - rested >= kSlice) {
      const bool found_work = audit || memory.counts.expired != expired;
      const Duration rest = found_work ? kRestAfterAudits : kRestAfterExpiries;
      co_await group.sleep(paced ? rest : Duration(), &needs_audit_);
      rested = scheduler.now();
    }
  }
  group.set_deadline(spans_.context().deadline());
  co_await self->allocator().drain(group);
}

}  // namespace nessie::internal
