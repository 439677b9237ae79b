#pragma once

#include <array>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/common.h"
#include "core/loop.h"

namespace rocketbufs::internal {

/// The memory that a runtime's elastic rings share, and the descriptors: each region takes one,
/// and they may have a quarter of the process's. Any thread may use it.
///
/// Speed may take only half of either and large deliveries seven eighths, so that neither can shut
/// out the small rings of everyone else.
class Budget : public std::enable_shared_from_this<Budget> {
 public:
  enum class Purpose { kSmallDelivery, kLargeDelivery, kSpeed };

  /// One region.
  struct Request {
    std::size_t least_bytes;
    /// `least_bytes` times a power of 2. It is halved until it leaves as much room again.
    std::size_t most_bytes;
    Purpose purpose;
    /// Takes no descriptor from the quarter. Every connection may have a few such regions, so that
    /// busy ones cannot keep a newcomer out.
    bool is_exempt = false;
  };

  struct Charge {
    std::size_t bytes = 0;
    std::shared_ptr<void> lease{};  ///< Gives the bytes back when the last copy goes.
  };

  /// `name`, a literal, tells the user what to raise.
  Budget(std::size_t bytes, const char* name);

  /// Empty if there is no room now. A `waiter` then keeps a place in line, first come first served,
  /// and is scheduled when it is worth asking again.
  [[nodiscard]] Charge charge(const Request& request, Job* waiter);
  void leave_line(const Job& waiter);
  /// The system has refused a region. Logs that now and then, and refuses charges for a moment.
  /// A `waiter` is put in line.
  void note_failure(const Error& why, Purpose purpose, Job* waiter);

  /// The most of `total` that can ever be charged for `purpose`.
  [[nodiscard]] static std::size_t share(std::size_t total, Purpose purpose);
  [[nodiscard]] std::size_t total() const { return total_; }
  /// A size of slab at which the memory runs out before the descriptors do.
  [[nodiscard]] std::size_t largest_slab_bytes() const;
  /// Whether a delivery is waiting for memory, or just was.
  [[nodiscard]] bool is_short() const;
  /// How long the head of a line has been there.
  [[nodiscard]] Duration longest_wait() const;
  [[nodiscard]] std::size_t used() const;
  [[nodiscard]] const char* name() const { return name_; }

 private:
  struct Line {
    using Jobs = std::list<std::shared_ptr<Job>>;

    Jobs jobs;
    std::unordered_map<const Job*, Jobs::iterator> places;
    Clock::time_point head_since{};
  };

  [[nodiscard]] bool may_go(Purpose purpose, Job* waiter, bool fits);
  void refund(std::size_t bytes, std::size_t regions);
  void call_next();

  const std::size_t total_;
  const char* const name_;
  const std::size_t max_regions_;
  mutable std::mutex mutex_;
  std::size_t used_ = 0;
  std::size_t regions_ = 0;
  std::array<Line, 2> lines_;  ///< By purpose. Nobody waits for speed.
  Clock::time_point short_until_{};
  Clock::time_point closed_until_{};
  Clock::time_point quiet_until_{};
};

}  // namespace rocketbufs::internal
