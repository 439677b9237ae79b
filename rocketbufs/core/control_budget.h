#pragma once

#include <algorithm>
#include <atomic>

#include "core/common.h"

namespace rocketbufs::internal {

/// The memory that a runtime's connections share for messages that are unsent or unread. Each has
/// a window of its own, but many full windows would add up. Any thread may use it.
struct ControlBudget {
  /// A connection counts in whole steps, so that one that holds little touches nothing shared.
  static constexpr std::size_t kStepBytes = 64 * kKiB;

  explicit ControlBudget(std::size_t memory_budget)
      : max_steps(std::max(memory_budget / 4, 16 * kMiB) / kStepBytes) {}

  const std::size_t max_steps;
  std::atomic<std::size_t> steps = 0;
};

}  // namespace rocketbufs::internal
