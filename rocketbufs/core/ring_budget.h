#pragma once

#include <array>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/common.h"
#include "core/worker_loop.h"

namespace rocketbufs::internal {

/// The limit on the memory and descriptors that a runtime's elastic rings share. Each region takes
/// one descriptor, and regions may use a quarter of the process's. Any thread may use it.
///
/// Growing a ring for speed may use only half of either limit, and large deliveries seven eighths,
/// so that neither can starve everyone else's small rings.
class RingBudget : public std::enable_shared_from_this<RingBudget> {
 public:
  enum class Purpose { kSmallDelivery, kLargeDelivery, kGrowth };

  /// A request for one region.
  struct Request {
    std::size_t min_bytes;
    /// The preferred size, `min_bytes` times a power of 2. It is halved until as much stays free.
    std::size_t max_bytes;
    Purpose purpose;
    /// Whether the region is exempt from the descriptor limit. Every connection may have a few such
    /// regions, so that busy connections cannot starve a new one.
    bool is_exempt = false;
  };

  struct Charge {
    std::size_t bytes = 0;
    std::shared_ptr<void> lease{};  ///< Refunds the bytes when its last copy is destroyed.
  };

  /// `name` is a literal that tells the user which setting to raise.
  RingBudget(std::size_t bytes, const char* name);

  /// Reserves memory, or returns an empty charge if there is none now. A `waiter` then joins a FIFO
  /// queue, and is scheduled when it should try again.
  [[nodiscard]] Charge charge(const Request& request, LoopJob* waiter);
  void cancel_wait(const LoopJob& waiter);
  /// Records that the system refused a region: logs it at a limited rate, refuses charges for a
  /// moment, and queues `waiter`.
  void record_failure(const Error& why, Purpose purpose, LoopJob* waiter);

  /// Returns the most of `total` that can ever be charged for `purpose`.
  [[nodiscard]] static std::size_t limit_for(std::size_t total, Purpose purpose);
  [[nodiscard]] std::size_t total() const { return total_; }
  /// Returns a slab size at which the memory runs out before the descriptors do.
  [[nodiscard]] std::size_t largest_slab_bytes() const;
  /// Whether a delivery is waiting for memory, or just was.
  [[nodiscard]] bool is_under_pressure() const;
  /// Returns how long the first waiter of a queue has been first.
  [[nodiscard]] Duration longest_wait() const;
  [[nodiscard]] std::size_t used() const;
  [[nodiscard]] const char* name() const { return name_; }

 private:
  struct WaitQueue {
    using Jobs = std::list<std::shared_ptr<LoopJob>>;

    Jobs jobs;
    std::unordered_map<const LoopJob*, Jobs::iterator> positions;
    Clock::time_point head_since{};
  };

  [[nodiscard]] bool admit_or_enqueue(Purpose purpose, LoopJob* waiter, bool fits);
  void refund(std::size_t bytes, std::size_t regions);
  void wake_next_waiters();

  const std::size_t total_;
  const char* const name_;
  const std::size_t max_regions_;
  mutable std::mutex mutex_;
  std::size_t used_ = 0;
  std::size_t regions_ = 0;
  std::array<WaitQueue, 2> wait_queues_;  ///< By purpose. Growth never waits.
  Clock::time_point pressure_until_{};
  Clock::time_point refuse_until_{};
  Clock::time_point next_warning_{};
};

}  // namespace rocketbufs::internal
