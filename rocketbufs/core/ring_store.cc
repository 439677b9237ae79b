#include "core/ring_store.h"

#include <fmt/core.h>

#include "core/ring_sizer.h"

namespace rocketbufs::internal {

Result<Ring> make_mirrored_ring(std::size_t bytes, bool relaxed_ordering) {
  const rocketnet::RegionOptions options{.mirrored = true, .relaxed_ordering = relaxed_ordering};
  return rocketnet::Region::create(bytes, options).map([](rocketnet::Region region) {
    const std::size_t size = region.size();
    return Ring{.region = std::move(region), .bytes = size};
  });
}

std::size_t RingStore::largest_ring_within(std::size_t budget_bytes) {
  std::size_t largest = 0;
  for (std::size_t bytes = size_class(1); bytes <= kMaxRingBytes; bytes = size_class(bytes + 1)) {
    const bool fits =
        bytes <= kLargestSliceBytes
            ? 2 * bytes <= budget_bytes
            : bytes <= RingBudget::limit_for(budget_bytes, RingBudget::Purpose::kLargeDelivery);
    if (fits) largest = bytes;
  }
  return largest;
}

Result<SharedRing> RingStore::replace(SharedRing held, std::size_t min_bytes,
                                      std::size_t preferred_bytes, LoopJob* waiter) {
  min_bytes = size_class(min_bytes);
  preferred_bytes = std::max(min_bytes, size_class(preferred_bytes));
  const auto purpose = min_bytes <= kLargestSliceBytes ? RingBudget::Purpose::kSmallDelivery
                                                       : RingBudget::Purpose::kLargeDelivery;
  if (min_bytes > largest_ring_within(budget_->total())) {
    return fail(Errc::kNoMemory,
                fmt::format("a ring of {} does not fit in the memory budget; raise {}",
                            format_size(min_bytes), budget_->name()));
  }
  // When others are waiting, a large ring is released and its owner queues behind them.
  if (held && (held->bytes < min_bytes || held->bytes > preferred_bytes ||
               (held->bytes > kLargestSliceBytes && budget_->is_under_pressure()))) {
    held.reset();
  }
  if (held && held->bytes == preferred_bytes) return held;
  if (preferred_bytes > min_bytes) {
    if (auto larger = make(preferred_bytes, RingBudget::Purpose::kGrowth, nullptr); larger)
      return larger;
  }
  return held ? held : make(min_bytes, purpose, waiter);
}

SharedRing RingStore::make(std::size_t bytes, RingBudget::Purpose purpose, LoopJob* waiter) {
  if (bytes <= kLargestSliceBytes) return cut_slice(bytes, purpose, waiter);
  RingBudget::Charge charge = budget_->charge({bytes, bytes, purpose}, waiter);
  if (!charge.lease) return nullptr;
  auto ring = make_mirrored_ring(bytes);
  if (!ring) {
    budget_->record_failure(ring.error(), purpose, waiter);
    return nullptr;
  }
  ring->lease = std::move(charge.lease);
  return std::make_shared<const Ring>(std::move(*ring));
}

SharedRing RingStore::cut_slice(std::size_t bytes, RingBudget::Purpose purpose, LoopJob* waiter) {
  const std::size_t slice_bytes = 2 * bytes;
  const std::lock_guard lock(mutex_);
  auto& slabs = slabs_[bytes];
  std::erase_if(slabs, [](const auto& slab) { return slab.expired(); });

  std::shared_ptr<Slab> slab;
  std::size_t slab_bytes = 0;  // A new slab doubles the total, so that regions stay few.
  for (auto it = slabs.rbegin(); it != slabs.rend() && !slab; ++it) {
    const auto candidate = it->lock();
    if (candidate && !candidate->free_offsets.empty()) slab = candidate;
    if (candidate) slab_bytes += candidate->region.size();
  }
  if (!slab) {
    const std::size_t most =
        std::bit_floor(std::clamp(slab_bytes, slice_bytes, budget_->largest_slab_bytes()));
    const bool is_exempt = slabs.empty() && purpose != RingBudget::Purpose::kGrowth;
    RingBudget::Charge charge = budget_->charge({slice_bytes, most, purpose, is_exempt}, waiter);
    if (!charge.lease) return nullptr;
    slab_bytes = charge.bytes;
    auto region = rocketnet::Region::create(slab_bytes, {.relaxed_ordering = true});
    if (!region) {
      budget_->record_failure(region.error(), purpose, waiter);
      return nullptr;
    }
    slab = std::make_shared<Slab>(Slab{std::move(*region), std::move(charge), {}});
    for (std::size_t at = 0; at < slab_bytes; at += slice_bytes) slab->free_offsets.push_back(at);
    slabs.push_back(slab);
  }

  const std::size_t offset = slab->free_offsets.back();
  slab->free_offsets.pop_back();
  const auto free_slice = [store = shared_from_this(), slab, offset](void*) {
    const std::lock_guard held(store->mutex_);
    slab->free_offsets.push_back(offset);
  };
  return std::make_shared<const Ring>(Ring{.region = slab->region,
                                           .offset = offset,
                                           .bytes = bytes,
                                           .mirrored = false,
                                           .lease = {slab.get(), free_slice}});
}

}  // namespace rocketbufs::internal
