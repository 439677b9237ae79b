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
  bool replaced = false;        ///< A broker with another data directory has taken its address.
  bool given_up = false;        ///< It was retired while it was down, so no election waits for it.
  std::uint64_t directory = 0;  ///< Random, and kept in its data directory.
  std::uint64_t incarnation = 0;  ///< Random, and new at each start.
};

struct PartitionInfo {
  std::vector<BrokerId> replicas{};
  std::vector<BrokerId> in_sync{};
  BrokerId leader = kNoBroker;
  Epoch epoch = 0;
  /// Those of `replicas` that go once the others are in sync.
  std::vector<BrokerId> leaving{};
  /// The last epoch whose leader was allowed to lack committed records, or -1.
  Epoch lossy_epoch = -1;
  friend bool operator==(const PartitionInfo&, const PartitionInfo&) = default;
};

/// What the creator of a topic asked of its replicas.
enum class Placement : std::uint8_t {
  kDefault,   ///< Nothing, so they become three once there are three brokers.
  kCounted,   ///< Their number.
  kAssigned,  ///< Their brokers, so they move only off one that leaves.
};

struct TopicInfo {
  TopicId id = 0;
  ConfigMap config{};
  bool is_internal = false;  ///< It holds the state of groups, and no client may write to it.
  std::vector<PartitionInfo> partitions{};
  Placement placement = Placement::kDefault;
};

struct Metadata {
  std::string cluster_id;  ///< Random, and printable.
  std::map<BrokerId, BrokerInfo> brokers;
  std::map<std::string, TopicInfo, std::less<>> topics;
};

/// Checks a stored topic's name against Kafka's rules. Errors: kInvalidTopic.
[[nodiscard]] Outcome<void> check_stored_topic_name(std::string_view name);

}  // namespace rbmq::internal::replication
