#pragma once

#include <algorithm>
#include <string_view>

#include "rbmq/protocol.h"

// The costs of the broker's records against `routing_budget`, including RocketBufs' records behind
// them. Each is rounded up from what is allocated.

namespace rbmq::internal {

inline constexpr std::size_t kPublishedTopicCost = 3 * rocketbufs::kKiB;
inline constexpr std::size_t kPlainSubscriptionCost = 1280;
/// The cost of a topic's `PlainSender`, reserved with its first plain subscriber.
inline constexpr std::size_t kPlainSenderCost = 2560;
/// The cost of each pair of a publisher and a plain subscriber of one topic.
inline constexpr std::size_t kSpliceCost = 384;
/// The cost of a queue or a group's member, with the one small message that it may always hold.
inline constexpr std::size_t kQueueCost = 8 * rocketbufs::kKiB;
inline constexpr std::size_t kPrefetchSlotCost = 192;
inline constexpr std::size_t kRedisSubscriptionCost = 128;
/// What each subscription costs more in a broker with a data directory.
inline constexpr std::size_t kWatchCost = 512;

/// Returns the cost of a name's copies, and of a trie node for each of its parts.
inline std::size_t name_cost(std::string_view name) {
  return 3 * name.size() + 192 * (1 + static_cast<std::size_t>(std::ranges::count(name, '.')));
}

inline Error routing_budget_exhausted() {
  return {Errc::kLimit,
          "the broker has no memory for more topics or subscriptions; raise routing-budget"};
}

}  // namespace rbmq::internal
