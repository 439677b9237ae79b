#include <algorithm>
#include <set>

#include "rbmq/admin/surveyor.h"

namespace rbmq::internal::admin {
namespace {

void add_partition(rocketnet::Metrics& metrics, const std::string& topic, std::size_t index,
                   const PartitionDescription& partition) {
  const std::string number = std::to_string(index);
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    metrics.gauge(name, help, static_cast<double>(value),
                  {{"topic", topic}, {"partition", number}});
  };
  add("rbmq_partition_leader", "The id of this broker, for each partition that it leads",
      partition.leader.value());
  add("rbmq_partition_replicas", "A partition's replicas", partition.replicas.size());
  add("rbmq_partition_in_sync_replicas", "Those that are in sync", partition.in_sync.size());
  if (!partition.extent) return;
  add("rbmq_partition_bytes", "The size of the leader's log", partition.extent->bytes);
  add("rbmq_partition_start_offset", "The oldest offset that is kept",
      partition.extent->start_offset);
  add("rbmq_partition_end_offset", "The offset after the last committed record",
      partition.extent->end_offset);
}

}  // namespace

void add_topic_metrics(rocketnet::Metrics& metrics, const ClusterDescription& cluster,
                       BrokerId self) {
  // A dead broker stays in an in-sync set that would otherwise be less than a majority.
  std::set<BrokerId> alive;
  for (const BrokerDescription& broker : cluster.brokers) {
    if (broker.alive) alive.insert(broker.id);
  }
  const auto is_alive = [&](BrokerId broker) { return alive.contains(broker); };
  double leaderless = 0;
  double under_replicated = 0;
  for (const TopicDescription& topic : cluster.topics) {
    for (std::size_t index = 0; index < topic.partitions.size(); ++index) {
      const PartitionDescription& partition = topic.partitions[index];
      leaderless += partition.leader ? 0 : 1;
      const auto in_sync = std::ranges::count_if(partition.in_sync, is_alive);
      under_replicated += in_sync < std::ssize(partition.replicas) ? 1 : 0;
      if (partition.leader == self) add_partition(metrics, topic.name, index, partition);
    }
    for (const GroupDescription& group : topic.groups) {
      if (!group.lag) continue;
      metrics.gauge("rbmq_group_lag", "Offsets that a group has yet to finish",
                    static_cast<double>(*group.lag),
                    {{"topic", topic.name},
                     {"partition", std::to_string(group.partition)},
                     {"group", group.name},
                     {"kind", group.is_queue ? "queue" : "consumer"}});
    }
  }
  metrics.gauge("rbmq_stored_topics", "Stored topics in the cluster, internal ones included",
                static_cast<double>(cluster.topics.size()));
  metrics.gauge("rbmq_leaderless_partitions", "Partitions of the cluster that have no leader",
                leaderless);
  metrics.gauge("rbmq_under_replicated_partitions",
                "Partitions of the cluster with a replica that is down or not in sync",
                under_replicated);
}

}  // namespace rbmq::internal::admin
