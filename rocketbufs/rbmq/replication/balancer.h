#pragma once

#include "rbmq/replication/cluster_state.h"

// Moves replicas off the brokers that leave, gives each of the others its share, and evens out the
// preferred leaders. It only says where replicas are to be: each partition's leader does the rest.

namespace rbmq::internal::replication {

/// False if `draft_balance` would add nothing. It does not walk the partitions.
[[nodiscard]] bool may_need_balance(const ClusterState& state);

/// Adds the next steps to `draft`, for the partitions that it does not change already.
void draft_balance(Draft& draft);

}  // namespace rbmq::internal::replication
