#pragma once

#include <string_view>

#include "rbmq/common/types.h"
#include "rocketnet/metrics.h"

namespace rbmq::internal {

// The tags of the callers that stored topics serve. They use a `MessageLink`, and not RocketBufs.
inline constexpr std::string_view kStoredTagPrefix = "rbmq-stored/";
inline constexpr std::string_view kReplicaTag = "rbmq-stored/1 replica";
inline constexpr std::string_view kNativeTag = "rbmq-stored/1 client";
inline constexpr std::string_view kQueueTag = "rbmq-stored/1 queue";
inline constexpr std::string_view kTopicAdminTag = "rbmq-stored/1 admin";

/// One of the parts of a broker that serve stored topics. All of them run on one worker.
class Service {
 public:
  Service() = default;
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  virtual ~Service() = default;

  /// Takes no new work, and finishes what it has. It is called until it succeeds, and its error
  /// says what it waits for.
  [[nodiscard]] virtual Result<void> drain() { return {}; }
  virtual void add_metrics(rocketnet::Metrics& /*metrics*/) const {}
};

/// A service whose callers come through the broker's own addresses.
class LinkService : public Service {
 public:
  /// Takes a new connection that has this service's tag.
  virtual void accept(rocketnet::Connection connection) = 0;
};

}  // namespace rbmq::internal
