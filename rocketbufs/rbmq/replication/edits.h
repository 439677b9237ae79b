#pragma once

#include "rbmq/replication/cluster_state.h"
#include "rbmq/replication/node.h"

// The changes that users and joining brokers ask for. Each checks its request against the draft's
// state, and adds nothing if it fails. The errors are those of `Node`'s calls.

namespace rbmq::internal::replication {

/// `random` becomes the topic's id.
[[nodiscard]] Outcome<void> draft_creation(Draft& draft, const TopicRequest& request,
                                           std::uint64_t random);
/// `id` is 0 for whichever topic has the name.
[[nodiscard]] Outcome<void> draft_deletion(Draft& draft, const std::string& name, TopicId id = 0);
[[nodiscard]] Outcome<void> draft_partitions(Draft& draft, const TopicRequest& request);
[[nodiscard]] Outcome<void> draft_config(Draft& draft, const std::string& name,
                                         const std::function<Outcome<void>(ConfigMap&)>& edit,
                                         bool validate_only);
[[nodiscard]] Outcome<void> draft_retirement(Draft& draft, BrokerId id);

/// Registers a broker that has started, as a new one if `id` is kNoBroker. It founds the cluster,
/// with an id made from `random`, if there is none.
void draft_registration(Draft& draft, BrokerId id, BrokerInfo broker, std::uint64_t random);

[[nodiscard]] Refusal no_such_topic(std::string_view name);

}  // namespace rbmq::internal::replication
