#pragma once

#include <cstdint>
#include <string_view>

#include "rocketnet/units.h"

namespace rocketnet::internal {

/// What a simulation gives a worker in place of the kernel's clock, entropy and sleep.
///
/// A real worker has none, and pays one predictable branch for each reading of the clock. An
/// environment must outlive its workers and their timers, and all of them belong to one thread.
class Environment {
 public:
  virtual ~Environment() = default;

  [[nodiscard]] virtual Clock::time_point now() const = 0;
  [[nodiscard]] virtual std::uint64_t random_seed() = 0;

  /// The worker has nothing to do until `deadline`, unless it is woken. This may return early.
  virtual void wait_until(Clock::time_point deadline) = 0;
  /// The worker must be polled again no later than `when`.
  virtual void wake_by(Clock::time_point when) = 0;

  /// Whether the simulation has removed a safeguard, to show that its checks notice the loss.
  [[nodiscard]] virtual bool removes(std::string_view safeguard) const = 0;
};

/// False unless `environment` is a simulation's, and that has removed `safeguard`.
[[nodiscard]] inline bool is_removed(const Environment* environment, std::string_view safeguard) {
  return environment != nullptr && environment->removes(safeguard);
}

/// The time of a worker that has this environment, or none.
[[nodiscard]] inline Clock::time_point now_in(const Environment* environment) {
  return environment == nullptr ? Clock::now() : environment->now();
}

/// `now` plus `timeout`, saturating, so that `Duration::max()` is a valid timeout.
[[nodiscard]] inline Clock::time_point saturating_add(Clock::time_point now, Duration timeout) {
  return timeout >= Clock::time_point::max() - now ? Clock::time_point::max() : now + timeout;
}

}  // namespace rocketnet::internal
