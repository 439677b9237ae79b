#pragma once

#include <cstdint>

#include "common/protocol.h"

namespace libception {

using FetchId = std::uint64_t;  ///< Never 0.

enum class Urgency {
  kSmall,   ///< Somebody waits for a few pages.
  kNeeded,  ///< Somebody waits for the start of a window.
  kEarly,   ///< A stream is expected to want it soon.
};

/// One read from the disk into the page cache.
struct Fetch {
  FetchId id = 0;
  Range range;
  Urgency urgency = Urgency::kNeeded;
};

}  // namespace libception
