#include "client/lease_allocator.h"

#include "client/node_connection.h"
#include "format/rules.h"

namespace nessie::internal {

Cell::Cell(NodeConnection& link, Lease& lease, CellAddress place, std::uint64_t stamp)
    : link_(&link), pin_(link.pin()), lease_(&lease), place_(place), stamp_(stamp) {
  ++lease.cells_out;
  ++lease.returned.filled;
}

Cell& Cell::operator=(Cell&& other) noexcept {
  reset();
  link_ = other.link_;
  pin_ = std::move(other.pin_);
  lease_ = std::exchange(other.lease_, nullptr);
  place_ = other.place_;
  stamp_ = other.stamp_;
  epoch_ = other.epoch_;
  return *this;
}

void Cell::release() {
  LeaseAllocator& allocator = link_->allocator();
  if (stamp_ != 0) allocator.retire(place_, stamp_);
  if (--lease_->cells_out == 0 && lease_->free_cells.empty())
    allocator.returning_.push_back(lease_);
  lease_ = nullptr;
  pin_ = {};
}

Cell LeaseAllocator::take(unsigned class_number) {
  if (free_lists_.empty() || free_lists_[class_number].cells == 0) return {};
  FreeList& list = free_lists_[class_number];
  Lease& lease = *list.leases.front();
  const CellAddress place = CellAddress::of(lease.block, class_number, lease.free_cells.back());
  lease.free_cells.pop_back();
  if (lease.free_cells.empty()) list.leases.pop();
  --list.cells;
  list.used = true;
  if (list.cells < list.wanted / 2 && !list.refilling) {
    context_.scheduler.spawn(refill(class_number));
  }
  return {link_, lease, place, context_.random.next()};
}

Task<Result<Cell>> LeaseAllocator::obtain(WaitGroup& group, unsigned class_number) {
  const Pin pin = link_.pin();
  free_lists_.resize(kSizeClasses.count);
  FreeList& list = free_lists_[class_number];
  const unsigned refusals = list.refusals;
  while (link_.takes_values()) {
    if (Cell cell = take(class_number)) co_return cell;
    if (size_class(class_number).blocks > link_.layout().open_blocks())
      co_return fail(memory_full());
    if (list.refusals != refusals) {
      co_return fail(list.host_is_short ? host_memory_short() : memory_full());
    }
    if (context_.scheduler.now() < list.denied_until) {
      co_return fail(Errc::kWouldBlock, "clients have leased all that they may");
    }
    if (group.overdue()) {
      co_return fail(Errc::kTimeout, "unavailable: no node made room for the value in time");
    }
    const Pin waiting(list.waiting);
    if (!list.refilling) context_.scheduler.spawn(refill(class_number));
    co_await group.wait_for(&list);
  }
  co_return fail(Errc::kPeerLost, "unavailable: the node that was to hold the value has gone");
}

void LeaseAllocator::return_leases(bool only_idle) {
  for (FreeList& list : free_lists_) {
    if ((std::exchange(list.used, false) && only_idle) || list.waiting > 0) continue;
    list.cells = list.wanted = 0;
    if (role_ != Role::kClient) list.cursor = 0;  // Compaction packs towards the start.
    while (!list.leases.empty()) {
      Lease* const lease = list.leases.pop();
      lease->free_cells.clear();
      if (lease->cells_out == 0) returning_.push_back(lease);
    }
  }
}

void LeaseAllocator::flush_returns() {
  if (unbatched_weight_ > 0) {
    // The margin covers a reader whose clock runs slower than ours.
    const Duration grace = link_.grace() + link_.grace() / 16;
    batches_.push({freed_count_ + retired_.size(), context_.scheduler.now() + grace});
    unbatched_weight_ = 0;
  }
  if (!sending_ && link_.open() && (!returning_.empty() || has_due())) {
    context_.scheduler.spawn(send_returns());
  }
}

bool LeaseAllocator::has_due() {
  while (!batches_.empty() && batches_.front().count == freed_count_) batches_.pop();
  return !batches_.empty() && batches_.front().due <= context_.scheduler.now();
}

Task<> LeaseAllocator::send_returns() {
  constexpr std::size_t kMaxAtomics = 512;
  const Pin pin = link_.pin();
  const Layout& layout = link_.layout();
  WaitGroup group(context_.scheduler, {});
  ignored_.resize(kMaxAtomics);
  sending_ = true;
  while (link_.open() && (!returning_.empty() || has_due())) {
    group.set_deadline(context_.deadline());
    std::size_t used = 0;
    std::int64_t blocks = 0;
    for (; !returning_.empty() && used + 1 < kMaxAtomics; returning_.pop_back()) {
      Lease& lease = *returning_.back();
      link_.swap(group, Layout::lease_offset(lease.block), lease.held.bits(), lease.returned.bits(),
                 ignored_[used++]);
      blocks += size_class(lease.held.class_number()).blocks;
      spare_leases_.push_back(&lease);
    }
    count_leases(group, -blocks, ignored_[used++]);
    for (; used + 2 <= kMaxAtomics && has_due(); ++freed_count_) {
      // Expecting the stamp makes a late or second retirement harmless.
      const Retired entry = retired_.pop();
      link_.swap(group, layout.side_offset(entry.place), entry.stamp, 0, ignored_[used++]);
      link_.add(group, Layout::freed_offset(entry.place.block), 1, ignored_[used++]);
    }
    co_await group.wait();
  }
  sending_ = false;
  context_.scheduler.notify(&sending_);
}

Task<> LeaseAllocator::drain(WaitGroup& group) {
  const Pin pin = link_.pin();
  const std::uint64_t goal = freed_count_ + retired_.size();
  for (flush_returns(); link_.open() && !group.overdue(); flush_returns()) {
    if (sending_) {
      co_await group.wait_for(&sending_);
    } else if (freed_count_ < goal) {
      co_await group.sleep(batches_.front().due - context_.scheduler.now());
    } else {
      break;
    }
  }
}

}  // namespace nessie::internal
