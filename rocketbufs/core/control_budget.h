#pragma once

#include <algorithm>
#include <atomic>

#include "core/common.h"

namespace rocketbufs::internal {

/// The limit on the memory that a runtime's connections hold in unsent or unread messages. Each has
/// its own window, but many full windows would add up. Any thread may use it.
struct ControlBudget {
  /// The unit of charging. It is large so that a connection with little queued touches nothing
  /// shared.
  static constexpr std::size_t kStepBytes = 64 * kKiB;

  explicit ControlBudget(std::size_t memory_budget)
      : max_steps(std::max(memory_budget / 4, 16 * kMiB) / kStepBytes) {}

  const std::size_t max_steps;
  std::atomic<std::size_t> steps = 0;
};

}  // namespace rocketbufs::internal
