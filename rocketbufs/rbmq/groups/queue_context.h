#pragma once

#include "base/byte_budget.h"
#include "rbmq/native/client.h"
#include "rbmq/native/shared_deferred.h"
#include "rbmq/replication/node.h"

namespace rbmq::internal::groups {

using native::SharedDeferred;
using rocketnet::internal::ByteBudget;

// The limits of one group.
inline constexpr std::size_t kMaxUnfinished = 100'000;
/// It may have so many unfinished records, and buffer so many bytes, whatever the others take.
inline constexpr std::size_t kUnfinishedAllowance = 256;
inline constexpr std::size_t kBufferAllowanceBytes = 64 * kKiB;

// The limits of all the groups that one broker coordinates.
inline constexpr std::size_t kMaxGroups = 10'000;
inline constexpr std::size_t kMaxActiveGroups = 512;
inline constexpr std::size_t kMaxMembers = 10'000;
inline constexpr std::size_t kUnfinishedBudget = 1'000'000;
inline constexpr std::size_t kBufferBudgetBytes = 128 * kMiB;

/// How long a new coordinator lets the members of the old one come back, so that it does not deal
/// again what they have in hand or have acknowledged.
inline constexpr Duration kRejoinGrace = std::chrono::seconds(1);

/// What the queue groups of one broker share. It outlives them.
struct QueueContext {
  Worker& worker;
  replication::Node& node;
  const native::ClientSetup self;
  ByteBudget unfinished{kUnfinishedBudget};  ///< It counts records.
  ByteBudget buffers{kBufferBudgetBytes};

  struct Counters {
    std::uint64_t delivered = 0;
    std::uint64_t redelivered = 0;
    std::uint64_t acknowledged = 0;
    std::uint64_t handed_back = 0;
    std::uint64_t timeouts = 0;
    std::uint64_t dead_lettered = 0;
    std::uint64_t dead_letter_failures = 0;
    std::uint64_t expired = 0;
  } counters{};
};

}  // namespace rbmq::internal::groups
