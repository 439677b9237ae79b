#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "rocketbufs/rbmq_records.h"
#include "rocketnet/worker.h"

// The names that all the parts of stored topics share.

namespace rbmq::internal {

using rocketnet::fail;
using rocketnet::kGiB;
using rocketnet::kKiB;
using rocketnet::kMiB;
using rocketnet::Worker;
using Time = rocketnet::Clock::time_point;

/// Counts a partition's leaders. It is -1 where there is none.
using Epoch = std::int32_t;
/// Names a broker together with its data directory. It is -1 where there is none.
using BrokerId = std::int32_t;
/// Random, and never 0. It tells a topic from an earlier one of the same name.
using TopicId = std::uint64_t;
using PartitionIndex = std::int32_t;
/// Milliseconds since 1970, or -1 where there are none.
using Millis = std::int64_t;

/// The settings that a topic overrides, under Kafka's names, such as `retention.ms`.
using ConfigMap = std::map<std::string, std::string, std::less<>>;

inline constexpr BrokerId kNoBroker = -1;

/// The topics that hold the state of Kafka's consumer groups, and of queue groups.
inline constexpr std::string_view kOffsetsTopic = "__consumer_offsets";
inline constexpr std::string_view kQueueStateTopic = "__queue_groups";

[[nodiscard]] constexpr bool is_internal_topic(std::string_view name) {
  return name == kOffsetsTopic || name == kQueueStateTopic;
}

/// The time of day. A simulated worker's follows its simulated clock.
[[nodiscard]] Millis time_of_day(const Worker& worker);

}  // namespace rbmq::internal
