#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/budget.h"
#include "core/ring.h"

namespace rocketbufs::internal {

/// A ring of at least `bytes`, outside any budget.
[[nodiscard]] Result<Ring> make_mirrored_ring(std::size_t bytes);

/// Makes the elastic rings of one owner. Any thread may use it.
///
/// A region costs a descriptor and mappings, of which a process has few, so small rings are cut
/// from slabs. Peers can reach a whole slab, so each connection has a store of its own.
class RingStore : public std::enable_shared_from_this<RingStore> {
 public:
  explicit RingStore(std::shared_ptr<Budget> budget) : budget_(std::move(budget)) {}

  /// A ring of `wish` bytes if memory is plentiful, else of `need`; null if even that must wait,
  /// as `Budget::charge` describes. `held`, the owner's drained ring, is reused if it is as good.
  /// The owner first drops other references to it. Nothing announces the end of a shortage of
  /// descriptors, so an owner that waits also asks again at each sweep. Errors: kNoMemory.
  [[nodiscard]] Result<SharedRing> replace(SharedRing held, std::size_t need, std::size_t wish,
                                           Job* waiter);

  [[nodiscard]] static std::size_t largest_ring_within(std::size_t budget_bytes);

  [[nodiscard]] Budget& budget() const { return *budget_; }

 private:
  struct Slab {
    rocketnet::Region region;
    Budget::Charge charge;
    std::vector<std::size_t> free_offsets;
  };

  [[nodiscard]] SharedRing make(std::size_t bytes, Budget::Purpose purpose, Job* waiter);
  [[nodiscard]] SharedRing cut_slice(std::size_t bytes, Budget::Purpose purpose, Job* waiter);

  std::shared_ptr<Budget> budget_;
  std::mutex mutex_;
  /// By ring size. The slices keep their slabs alive.
  std::map<std::size_t, std::vector<std::weak_ptr<Slab>>> slabs_;
};

}  // namespace rocketbufs::internal
