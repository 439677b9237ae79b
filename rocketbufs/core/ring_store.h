#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/ring.h"
#include "core/ring_budget.h"

namespace rocketbufs::internal {

/// Makes a ring of at least `bytes`, outside any budget. A ring in overwrite mode is checked
/// against its claim while it is being written, and so cannot have `relaxed_ordering`.
[[nodiscard]] Result<Ring> make_mirrored_ring(std::size_t bytes, bool relaxed_ordering = true);

/// The allocator of one owner's elastic rings. Any thread may use it.
///
/// A region costs a descriptor and mappings, which are scarce, so small rings are cut from slabs. A
/// peer can write to a whole slab, so each connection has its own store.
class RingStore : public std::enable_shared_from_this<RingStore> {
 public:
  explicit RingStore(std::shared_ptr<RingBudget> budget) : budget_(std::move(budget)) {}

  /// Returns a ring of `preferred_bytes` if memory is plentiful, else of `min_bytes`, or null if
  /// even that must wait (see `RingBudget::charge`). `held`, the only reference to the owner's
  /// drained ring, is reused if it is as good. Nothing signals that descriptors have been freed, so
  /// a waiting owner also retries at each tick. Errors: kNoMemory.
  [[nodiscard]] Result<SharedRing> replace(SharedRing held, std::size_t min_bytes,
                                           std::size_t preferred_bytes, LoopJob* waiter);

  [[nodiscard]] static std::size_t largest_ring_within(std::size_t budget_bytes);

  [[nodiscard]] RingBudget& budget() const { return *budget_; }

 private:
  struct Slab {
    rocketnet::Region region;
    RingBudget::Charge charge;
    std::vector<std::size_t> free_offsets;
  };

  [[nodiscard]] SharedRing make(std::size_t bytes, RingBudget::Purpose purpose, LoopJob* waiter);
  [[nodiscard]] SharedRing cut_slice(std::size_t bytes, RingBudget::Purpose purpose,
                                     LoopJob* waiter);

  std::shared_ptr<RingBudget> budget_;
  std::mutex mutex_;
  /// The slabs, by ring size. Their slices keep them alive.
  std::map<std::size_t, std::vector<std::weak_ptr<Slab>>> slabs_;
};

}  // namespace rocketbufs::internal
