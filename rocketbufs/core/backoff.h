#pragma once

#include <algorithm>
#include <utility>

#include "base/random.h"
#include "rocketbufs/types.h"

namespace rocketbufs::internal {

/// Exponential backoff for reconnection. Each delay is random, from half its ceiling to all of it,
/// so that clients which lost a server together do not return together.
class Backoff {
 public:
  static constexpr Duration kFirst = std::chrono::milliseconds(50);
  static constexpr Duration kMax = std::chrono::seconds(1);

  [[nodiscard]] Duration next() {
    const Duration half = std::exchange(ceiling_, std::min(2 * ceiling_, kMax)) / 2;
    return half + Duration(rocketnet::internal::entropy() % half.count());
  }
  [[nodiscard]] Duration ceiling() const { return ceiling_; }

 private:
  Duration ceiling_ = kFirst;
};

}  // namespace rocketbufs::internal
