#include "core/ring_store.h"

#include <fmt/core.h>

#include "core/sizing.h"

namespace rocketbufs::internal {

Result<Ring> make_mirrored_ring(std::size_t bytes) {
  return rocketnet::Region::create(bytes, {.mirrored = true}).map([](rocketnet::Region region) {
    const std::size_t size = region.size();
    return Ring{.region = std::move(region), .bytes = size};
  });
}

std::size_t RingStore::largest_ring_within(std::size_t budget_bytes) {
  std::size_t largest = 0;
  for (std::size_t bytes = size_class(1); bytes <= kMaxRingBytes; bytes = size_class(bytes + 1)) {
    const bool fits = bytes <= kLargestSliceBytes
                          ? 2 * bytes <= budget_bytes
                          : bytes <= Budget::share(budget_bytes, Budget::Purpose::kLargeDelivery);
    if (fits) largest = bytes;
  }
  return largest;
}

Result<SharedRing> RingStore::replace(SharedRing held, std::size_t need, std::size_t wish,
                                      Job* waiter) {
  need = size_class(need);
  wish = std::max(need, size_class(wish));
  const auto purpose = need <= kLargestSliceBytes ? Budget::Purpose::kSmallDelivery
                                                  : Budget::Purpose::kLargeDelivery;
  if (need > largest_ring_within(budget_->total())) {
    return fail(Errc::kNoMemory,
                fmt::format("a ring of {} does not fit in the memory budget; raise {}",
                            format_size(need), budget_->name()));
  }
  // When others wait, a large ring goes to the back of the line.
  if (held && (held->bytes < need || held->bytes > wish ||
               (held->bytes > kLargestSliceBytes && budget_->is_short()))) {
    held.reset();
  }
  if (held && held->bytes == wish) return held;
  if (wish > need) {
    if (auto larger = make(wish, Budget::Purpose::kSpeed, nullptr); larger) return larger;
  }
  return held ? held : make(need, purpose, waiter);
}

SharedRing RingStore::make(std::size_t bytes, Budget::Purpose purpose, Job* waiter) {
  if (bytes <= kLargestSliceBytes) return cut_slice(bytes, purpose, waiter);
  Budget::Charge charge = budget_->charge({bytes, bytes, purpose}, waiter);
  if (!charge.lease) return nullptr;
  auto ring = make_mirrored_ring(bytes);
  if (!ring) {
    budget_->note_failure(ring.error(), purpose, waiter);
    return nullptr;
  }
  ring->lease = std::move(charge.lease);
  return std::make_shared<const Ring>(std::move(*ring));
}

SharedRing RingStore::cut_slice(std::size_t bytes, Budget::Purpose purpose, Job* waiter) {
  const std::size_t slice_bytes = 2 * bytes;
  const std::lock_guard lock(mutex_);
  auto& slabs = slabs_[bytes];
  std::erase_if(slabs, [](const auto& slab) { return slab.expired(); });

  std::shared_ptr<Slab> slab;
  std::size_t slab_bytes = 0;  // As much again as there is, so that regions stay few.
  for (auto it = slabs.rbegin(); it != slabs.rend() && !slab; ++it) {
    const auto candidate = it->lock();
    if (candidate && !candidate->free_offsets.empty()) slab = candidate;
    if (candidate) slab_bytes += candidate->region.size();
  }
  if (!slab) {
    const std::size_t most =
        std::bit_floor(std::clamp(slab_bytes, slice_bytes, budget_->largest_slab_bytes()));
    const bool is_exempt = slabs.empty() && purpose != Budget::Purpose::kSpeed;
    Budget::Charge charge = budget_->charge({slice_bytes, most, purpose, is_exempt}, waiter);
    if (!charge.lease) return nullptr;
    slab_bytes = charge.bytes;
    auto region = rocketnet::Region::create(slab_bytes);
    if (!region) {
      budget_->note_failure(region.error(), purpose, waiter);
      return nullptr;
    }
    slab = std::make_shared<Slab>(Slab{std::move(*region), std::move(charge), {}});
    for (std::size_t at = 0; at < slab_bytes; at += slice_bytes) slab->free_offsets.push_back(at);
    slabs.push_back(slab);
  }

  const std::size_t offset = slab->free_offsets.back();
  slab->free_offsets.pop_back();
  const auto give_back = [store = shared_from_this(), slab, offset](void*) {
    const std::lock_guard held(store->mutex_);
    slab->free_offsets.push_back(offset);
  };
  return std::make_shared<const Ring>(Ring{.region = slab->region,
                                           .offset = offset,
                                           .bytes = bytes,
                                           .mirrored = false,
                                           .lease = {slab.get(), give_back}});
}

}  // namespace rocketbufs::internal
