#pragma once

#include <optional>
#include <string_view>

#include "resp/redis_handler.h"
#include "rocketnet/rights.h"

namespace nessie::internal::redis {

struct MissingRight {
  rocketnet::Right right;
  std::string_view name;  ///< It borrows from the words.
};

/// The first right that `rights` lack for a command. SCAN, KEYS and INFO also filter their replies.
[[nodiscard]] std::optional<MissingRight> find_missing_right(const rocketnet::Rights& rights,
                                                             const Command& command, Words words);

}  // namespace nessie::internal::redis
