#pragma once

#include <map>
#include <string>
#include <vector>

#include "rbmq/common/outcome.h"

// What the brokers of a cluster agree on, as one of them last saw it.

namespace rbmq::internal::replication {

/// How clients and other brokers reach a broker.
struct Endpoints {
  /// A RocketNet address, which may list alternatives. Empty if it has only a Kafka port.
  std::string address{};
  std::string kafka_host{};  ///< Empty if it has no Kafka port.
  std::uint16_t kafka_port = 0;
  friend bool operator==(const Endpoints&, const Endpoints&) = default;
};

struct BrokerInfo {
  Endpoints endpoints{};
  bool alive = false;
  bool retiring = false;
};

struct PartitionInfo {
  std::vector<BrokerId> replicas{};
  std::vector<BrokerId> in_sync{};
  BrokerId leader = kNoBroker;
  Epoch epoch = 0;
};

struct TopicInfo {
  TopicId id = 0;
  ConfigMap config{};
  bool is_internal = false;  ///< It holds the state of groups, and no client may write to it.
  std::vector<PartitionInfo> partitions{};
};

struct Metadata {
  std::string cluster_id;  ///< Random, and printable.
  std::map<BrokerId, BrokerInfo> brokers;
  std::map<std::string, TopicInfo, std::less<>> topics;
};

/// Checks a stored topic's name against Kafka's rules. Errors: kInvalidTopic.
[[nodiscard]] Outcome<void> check_stored_topic_name(std::string_view name);

}  // namespace rbmq::internal::replication
