#pragma once

#include <memory>

#include "rbmq/groups/group_position.h"
#include "rbmq/native/client.h"
#include "rbmq/replication/node.h"

namespace rbmq::internal::groups {

/// Coordinates the durable queue groups that fall to this broker, and serves their members.
class QueueService : public LinkService, public GroupSource {
 public:
  /// `node` must outlive it. `self` is how this broker's own clients reach it.
  [[nodiscard]] static std::unique_ptr<QueueService> open(Worker& worker, replication::Node& node,
                                                          native::ClientSetup self);
};

}  // namespace rbmq::internal::groups
