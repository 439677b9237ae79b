#pragma once

#include <string>
#include <string_view>

#include "rocketbufs/rbmq_records.h"

// Parsers of the flags that several commands have. Errors: kInvalidArgument.

namespace rbmq::tool {

[[nodiscard]] Result<std::string> parse_group_name(std::string_view text);
/// What stands between a key and its value. `\t` is a tab.
[[nodiscard]] Result<std::string> parse_separator(std::string_view text);
/// Reads earliest, latest, an offset, a time in ISO 8601, or a time ago such as 10m.
[[nodiscard]] Result<StartPosition> parse_start(std::string_view text);

}  // namespace rbmq::tool
