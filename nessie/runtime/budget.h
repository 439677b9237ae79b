#pragma once

#include <algorithm>
#include <cstddef>
#include <unordered_map>
#include <vector>

#include "format/common.h"

namespace nessie::internal {

class Channel;

/// A bound on the memory that all of a node's callers hold for one purpose.
struct Budget {
  std::size_t limit = 0;
  std::size_t used = 0;
};

/// One caller's part of a budget, which must outlive it. Without a budget it has no bound.
class Account {
 public:
  /// A caller may hold this much whatever the others do, so that small operations always go on.
  static constexpr std::size_t kAllowanceBytes = 64 * kKiB;

  Account() = default;
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;
  ~Account() { remove(held_); }

  /// Only once.
  void attach(Budget& budget) {
    budget_ = &budget;
    budget.used += held_;
  }

  [[nodiscard]] std::size_t held() const { return held_; }
  [[nodiscard]] bool has_room(std::size_t bytes) const {
    return held_ + bytes <= kAllowanceBytes || budget_ == nullptr ||
           budget_->used + bytes <= budget_->limit;
  }
  void add(std::size_t bytes) {
    held_ += bytes;
    if (budget_ != nullptr) budget_->used += bytes;
  }
  void remove(std::size_t bytes) {
    held_ -= bytes;
    if (budget_ != nullptr) budget_->used -= bytes;
  }

 private:
  Budget* budget_ = nullptr;
  std::size_t held_ = 0;
};

/// What the channels of a node's callers share. Replies have a budget of their own, because those
/// to a stopped caller cannot be taken back, and must not keep the others' puts out.
struct CallerBudgets {
  /// Each has room for the largest value that a node of this size can hold.
  explicit CallerBudgets(std::size_t memory_bytes)
      : requests{64 * kMiB + std::min(memory_bytes, kMaxValueBytes)}, replies(requests) {}

  Budget requests;
  Budget replies;
  /// The channels that are in the middle of a long message, and when each last received a part.
  std::unordered_map<Channel*, Time> unfinished;
  /// Spares the next long message its allocations.
  std::vector<std::byte> spare_parts;
};

inline Error buffers_full() {
  return {Errc::kWouldBlock,
          "the node's buffers for requests are full; send fewer large values at once"};
}

/// Whether one more value may be queued for a caller that has yet to take its replies.
[[nodiscard]] inline bool has_room_for_reply(const Account& replies, std::size_t bytes) {
  constexpr std::size_t kMaxUnsentBytes = 64 * kMiB;
  return replies.held() <= kMaxUnsentBytes && replies.has_room(bytes);
}

}  // namespace nessie::internal
