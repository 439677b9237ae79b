#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

namespace rbmq::internal {

/// Memory that many owners share, and that none waits for. Any thread may use it.
class ByteBudget {
 public:
  /// One owner's part, which it gives back when destroyed. The budget must outlive it.
  class Charge {
   public:
    Charge() = default;
    Charge(Charge&& other) noexcept
        : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
    Charge& operator=(Charge&& other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Charge() {
      if (bytes_ > 0) budget_->used_ -= bytes_;
    }

    /// False, with nothing changed, if `budget` has no room for the increase.
    [[nodiscard]] bool resize(ByteBudget& budget, std::size_t bytes) {
      if (bytes == bytes_) return true;
      budget_ = &budget;
      std::size_t used = budget.used_;
      do {
        if (used - bytes_ + bytes > budget.total_) return false;
      } while (!budget.used_.compare_exchange_weak(used, used - bytes_ + bytes));
      bytes_ = bytes;
      return true;
    }

   private:
    ByteBudget* budget_ = nullptr;
    std::size_t bytes_ = 0;
  };

  explicit ByteBudget(std::size_t total_bytes) : total_(total_bytes) {}

  [[nodiscard]] std::size_t used() const { return used_; }
  [[nodiscard]] std::size_t left() const { return total_ - used_; }

 private:
  const std::size_t total_;
  std::atomic<std::size_t> used_ = 0;
};

}  // namespace rbmq::internal
