#pragma once

#include <cstdint>

#include "common/protocol.h"

namespace libception {

/// The interface for asking which parts of one file are in the page cache.
class Residency {
 public:
  virtual ~Residency() = default;

  /// The cost of learning that something is not cached.
  enum class ProbeCost {
    kFree,
    kSeek,
    kNone,  ///< Everything is reported as not cached.
  };
  [[nodiscard]] virtual ProbeCost probe_cost() = 0;

  /// Returns how far `range` is cached without a gap, from its beginning.
  [[nodiscard]] virtual std::uint64_t cached_up_to(Range range) = 0;

  [[nodiscard]] bool probe_is_free() { return probe_cost() == ProbeCost::kFree; }
};

}  // namespace libception
