#pragma once

#include <cstddef>

namespace rocketnet::internal {

/// A source of events that a reactor polls each turn while it is on the hot list: a link, or a
/// queue that links share.
class Pollable {
 public:
  virtual ~Pollable() = default;

  /// Handles a bounded amount of input, and returns how much.
  virtual std::size_t poll() { return 0; }
  /// Leaves the hot list, if nothing is waiting and a descriptor will announce what comes next.
  [[nodiscard]] virtual bool cool() = 0;
  /// Whether a reactor that never sleeps should try to `cool` it at this tick.
  [[nodiscard]] virtual bool idle() const = 0;
};

}  // namespace rocketnet::internal
