#pragma once

#include <functional>
#include <string>

#include "rbmq/admin/protocol.h"
#include "rbmq/groups/group_position.h"
#include "rbmq/replication/node.h"

namespace rbmq::internal::admin {

/// Describes topics, with what each broker knows of them. It belongs to the node's worker. Where a
/// call takes a topic, an empty name stands for all.
class Surveyor {
 public:
  /// All that it is given must outlive it and its calls. `consumer_groups` may be null.
  Surveyor(Worker& worker, replication::Node& node, rocketnet::NetworkOptions network,
           const groups::GroupSource& queue_groups, const groups::GroupSource* consumer_groups)
      : worker_(worker),
        node_(node),
        network_(std::move(network)),
        queue_groups_(queue_groups),
        consumer_groups_(consumer_groups) {}

  /// What the metadata says, with no extents and no groups.
  [[nodiscard]] ClusterDescription outline(std::string_view topic) const;
  [[nodiscard]] Share own_share(std::string_view topic) const;

  /// Asks the other brokers for their shares, for up to a second. With `only_own_groups`, it leaves
  /// out the groups that they coordinate. `done` runs in a later poll.
  [[nodiscard]] Pending describe(std::string topic, bool only_own_groups,
                                 std::function<void(ClusterDescription)> done) const;

 private:
  class Survey;

  Worker& worker_;
  replication::Node& node_;
  const rocketnet::NetworkOptions network_;
  const groups::GroupSource& queue_groups_;
  const groups::GroupSource* const consumer_groups_;
};

/// Adds the figures of the partitions that `self` leads, and of every group in `cluster`.
void add_topic_metrics(rocketnet::Metrics& metrics, const ClusterDescription& cluster,
                       BrokerId self);

}  // namespace rbmq::internal::admin
