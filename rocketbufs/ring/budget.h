#pragma once

#include <array>
#include <list>
#include <memory>
#include <mutex>

#include "common.h"
#include "runtime/loop.h"

namespace rocketbufs::internal {

/// The memory that a runtime's elastic rings share. Any thread may use it.
///
/// Speed may take only half of it and large deliveries seven eighths, so that neither can shut out
/// the small rings of everyone else.
class Budget : public std::enable_shared_from_this<Budget> {
 public:
  enum class Purpose { kSmallDelivery, kLargeDelivery, kSpeed };

  /// Gives its bytes back when the last copy goes.
  using Charge = std::shared_ptr<void>;

  /// `name`, a literal, tells the user what to raise.
  Budget(std::size_t bytes, const char* name);

  /// Null if there is no room now. A `waiter` then keeps a place in line, first come first served,
  /// and is scheduled when it is worth asking again.
  [[nodiscard]] Charge charge(std::size_t bytes, Purpose purpose, Job* waiter);
  void leave_line(const Job& waiter);

  /// The most that can ever be charged for `purpose`.
  [[nodiscard]] std::size_t ceiling(Purpose purpose) const;
  /// Whether a delivery is waiting for memory, or just was.
  [[nodiscard]] bool is_short() const;
  [[nodiscard]] std::size_t used() const;
  [[nodiscard]] const char* name() const { return name_; }

 private:
  using Line = std::list<std::shared_ptr<Job>>;

  void refund(std::size_t bytes);
  void call_next();

  const std::size_t total_;
  const char* const name_;
  mutable std::mutex mutex_;
  std::size_t used_ = 0;
  /// Each charge is a region, and so takes one of the process's descriptors.
  std::size_t large_regions_ = 0;
  std::size_t most_large_regions_ = 0;
  std::array<Line, 2> lines_;  ///< By purpose. Nobody waits for speed.
  Clock::time_point short_until_{};
};

}  // namespace rocketbufs::internal
