#pragma once

#include <cstdint>

#include "common/protocol.h"

namespace libception {

/// What the page cache holds of one file.
class Residency {
 public:
  virtual ~Residency() = default;

  /// What it takes to learn that something is not cached.
  enum class Sight {
    kClear,
    kCostly,  ///< A seek.
    kNone,    ///< Everything is said not to be.
  };
  [[nodiscard]] virtual Sight sight() = 0;

  /// How far `range` is cached without a gap, from its beginning.
  [[nodiscard]] virtual std::uint64_t cached_up_to(Range range) = 0;

  [[nodiscard]] bool free_to_ask() { return sight() == Sight::kClear; }
};

}  // namespace libception
