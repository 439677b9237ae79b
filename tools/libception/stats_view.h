#pragma once

#include <string>

#include "libception/control.h"

namespace libception {

/// Formats the statistics as a table, with a line for each device.
[[nodiscard]] std::string as_table(const Stats& stats);

/// Formats them as one line of JSON.
[[nodiscard]] std::string as_json(const Stats& stats);

}  // namespace libception
