#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <utility>

namespace rocketnet::internal {

/// A bound on the memory that many owners hold together. It only counts: each user decides whether
/// to refuse, wait or evict when there is no room. Any thread may use it.
class ByteBudget {
 public:
  /// One owner's part of a budget, which it gives back when destroyed. One thread at a time uses
  /// it.
  class Charge {
   public:
    /// A charge against no budget, which always has room.
    Charge() = default;
    /// `budget` must outlive the charge. The first `allowance` bytes are not counted against it, so
    /// a small owner is never refused and touches nothing shared.
    explicit Charge(ByteBudget& budget, std::size_t allowance = 0)
        : budget_(&budget), allowance_(allowance) {}
    Charge(Charge&& other) noexcept
        : budget_(other.budget_),
          allowance_(other.allowance_),
          bytes_(std::exchange(other.bytes_, 0)) {}
    Charge& operator=(Charge&& other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(allowance_, other.allowance_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Charge() { resize(0); }

    /// What the owner holds, the allowance included.
    [[nodiscard]] std::size_t bytes() const { return bytes_; }
    [[nodiscard]] bool exceeds_allowance() const { return bytes_ > allowance_; }
    [[nodiscard]] bool has_room(std::size_t more_bytes) const {
      const std::size_t growth = counted(bytes_ + more_bytes) - counted(bytes_);
      return growth == 0 || growth <= budget_->left();
    }

    // These always succeed, and may take the budget past its limit.
    void add(std::size_t bytes) { resize(bytes_ + bytes); }
    void remove(std::size_t bytes) { resize(bytes_ - bytes); }
    void resize(std::size_t bytes) {
      const std::size_t change = counted(bytes) - counted(std::exchange(bytes_, bytes));
      if (change != 0) budget_->used_ += change;  // A decrease wraps around.
    }

    /// Returns false, and changes nothing, if the budget has no room for an increase.
    [[nodiscard]] bool try_resize(std::size_t bytes) {
      if (counted(bytes) <= counted(bytes_)) {
        resize(bytes);
        return true;
      }
      const std::size_t growth = counted(bytes) - counted(bytes_);
      std::size_t used = budget_->used_;
      do {
        if (used + growth > budget_->limit_) return false;
      } while (!budget_->used_.compare_exchange_weak(used, used + growth));
      bytes_ = bytes;
      return true;
    }

   private:
    [[nodiscard]] std::size_t counted(std::size_t bytes) const {
      return budget_ == nullptr ? 0 : bytes - std::min(bytes, allowance_);
    }

    ByteBudget* budget_ = nullptr;
    std::size_t allowance_ = 0;
    std::size_t bytes_ = 0;
  };

  explicit ByteBudget(std::size_t limit_bytes) : limit_(limit_bytes) {}

  [[nodiscard]] std::size_t limit() const { return limit_; }
  [[nodiscard]] std::size_t used() const { return used_; }
  [[nodiscard]] std::size_t left() const { return limit_ - std::min(limit_, used()); }

 private:
  const std::size_t limit_;
  std::atomic<std::size_t> used_ = 0;
};

}  // namespace rocketnet::internal
