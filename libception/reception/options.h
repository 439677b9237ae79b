#pragma once

#include <cstdint>

#include "libception/reception.h"

namespace libception {

/// Returns `options.memory`, or its default on this host.
[[nodiscard]] std::uint64_t memory_limit(const Options& options);

}  // namespace libception
