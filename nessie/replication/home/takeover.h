#pragma once

#include "replication/home/donor.h"
#include "replication/home/loss_tracker.h"

namespace nessie::internal {

/// Makes a node the home of its shard: shuts its predecessor out of the followers, brings them to
/// the same point of the log, and fills `index` with the keys that they hold, values unrestored.
/// A disk takes part like one more follower, and gives the values that it has.
/// It waits for as long as a follower is neither answering nor replaced.
/// Errors: kProtocol or kLimit, if the keys cannot be entered.
Task<Result<void>> take_over(NodeContext& context, HashIndex& index, MutationLog& log,
                             Replicator& replicator, LossTracker& loss_tracker, Donor& donor);

}  // namespace nessie::internal
