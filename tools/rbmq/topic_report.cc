#include "rbmq/topic_report.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

using rocketnet::internal::printable;

template <class T>
nlohmann::json or_null(const std::optional<T>& value) {
  return value ? nlohmann::json(*value) : nlohmann::json();
}

template <class T>
std::string or_word(const std::optional<T>& value, std::string_view word) {
  return value ? std::to_string(*value) : std::string(word);
}

nlohmann::json topic_as_json(const TopicDescription& topic) {
  nlohmann::json all{{"name", topic.name},
                     {"settings", topic.settings},
                     {"partitions", nlohmann::json::array()},
                     {"groups", nlohmann::json::array()}};
  for (const PartitionDescription& partition : topic.partitions) {
    const auto& extent = partition.extent;
    all["partitions"].push_back(
        {{"partition", all["partitions"].size()},
         {"leader", or_null(partition.leader)},
         {"epoch", partition.epoch},
         {"replicas", partition.replicas},
         {"in_sync", partition.in_sync},
         {"start_offset", extent ? nlohmann::json(extent->start_offset) : nlohmann::json()},
         {"end_offset", extent ? nlohmann::json(extent->end_offset) : nlohmann::json()},
         {"bytes", extent ? nlohmann::json(extent->bytes) : nlohmann::json()}});
  }
  for (const GroupDescription& group : topic.groups) {
    all["groups"].push_back({{"name", group.name},
                             {"kind", group.is_queue ? "queue" : "consumer"},
                             {"members", group.members},
                             {"partition", group.partition},
                             {"offset", group.offset},
                             {"lag", or_null(group.lag)}});
  }
  return all;
}

std::string topic_as_text(const TopicDescription& topic) {
  constexpr std::string_view kPartitionRow =
      "  {:>9}  {:>6}  {:<10}  {:<10}  {:>12}  {:>12}  {:>10}\n";
  constexpr std::string_view kGroupRow = "  {:>9}  {:>12}  {:>12}  {:>7}  {}\n";
  std::string text = "\ntopic " + printable(topic.name);
  for (const auto& [name, value] : topic.settings) text += printable("  " + name + "=" + value);
  text += "\n" + fmt::format(kPartitionRow, "partition", "leader", "replicas", "in sync", "start",
                             "end", "size");
  std::size_t index = 0;
  for (const PartitionDescription& partition : topic.partitions) {
    const auto& extent = partition.extent;
    text += fmt::format(kPartitionRow, index++, or_word(partition.leader, "none"),
                        fmt::to_string(fmt::join(partition.replicas, ",")),
                        fmt::to_string(fmt::join(partition.in_sync, ",")),
                        extent ? std::to_string(extent->start_offset) : "?",
                        extent ? std::to_string(extent->end_offset) : "?",
                        extent ? rocketnet::format_size(extent->bytes) : "?");
  }
  if (!topic.groups.empty())
    text += "\n" + fmt::format(kGroupRow, "partition", "offset", "lag", "members", "group");
  for (const GroupDescription& group : topic.groups) {
    text += fmt::format(kGroupRow, group.partition, group.offset, or_word(group.lag, "?"),
                        group.members,
                        rocketnet::quote(group.name) + (group.is_queue ? " (queue)" : ""));
  }
  return text;
}

}  // namespace

std::string cluster_as_text(const ClusterDescription& cluster) {
  constexpr std::string_view kRow = "{:>6}  {:<14}  {:>8}  {:>7}  {}\n";
  std::string text = fmt::format(kRow, "broker", "state", "replicas", "leaders", "addresses");
  for (const BrokerDescription& broker : cluster.brokers) {
    const std::string kafka = broker.kafka_address.empty() ? "" : " Kafka " + broker.kafka_address;
    text += fmt::format(
        kRow, broker.id,
        fmt::format("{}{}", broker.alive ? "up" : "down", broker.retiring ? ", retiring" : ""),
        broker.replicas, broker.leaders,
        rocketnet::internal::trim(printable(broker.address + kafka)));
  }
  for (const TopicDescription& topic : cluster.topics) text += topic_as_text(topic);
  return text;
}

std::string cluster_as_json(const ClusterDescription& cluster) {
  nlohmann::json all{{"cluster_id", cluster.id},
                     {"brokers", nlohmann::json::array()},
                     {"topics", nlohmann::json::array()},
                     {"silent_brokers", cluster.silent_brokers}};
  for (const BrokerDescription& broker : cluster.brokers) {
    all["brokers"].push_back({{"id", broker.id},
                              {"address", broker.address},
                              {"kafka_address", broker.kafka_address},
                              {"alive", broker.alive},
                              {"retiring", broker.retiring},
                              {"replicas", broker.replicas},
                              {"leaders", broker.leaders}});
  }
  for (const TopicDescription& topic : cluster.topics)
    all["topics"].push_back(topic_as_json(topic));
  return all.dump(2) + "\n";
}

}  // namespace rbmq::tool
