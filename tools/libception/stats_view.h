#pragma once

#include <string>

#include "libception/control.h"

namespace libception {

/// A line for each device.
[[nodiscard]] std::string as_table(const Stats& stats);

/// One line.
[[nodiscard]] std::string as_json(const Stats& stats);

}  // namespace libception
