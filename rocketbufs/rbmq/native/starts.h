#pragma once

#include "rbmq/native/client.h"

// Where a consumer's options make it start.

namespace rbmq::internal::native {

/// Checks them against a topic with so many partitions. Errors: kNotFound, kInvalidArgument.
[[nodiscard]] Result<void> check_starts(const ConsumerEngine::Options& options,
                                        std::string_view topic, std::size_t partitions);

[[nodiscard]] StartPosition start_of(const ConsumerEngine::Options& options,
                                     std::uint32_t partition);

}  // namespace rbmq::internal::native
