#include "rbmq/kafka/context.h"

namespace rbmq::internal::kafka {

Context::Context(Worker& home, replication::Node& joined, const PortOptions& options,
                 const rocketnet::Secret& secret)
    : worker(home),
      node(joined),
      creates_topics(options.creates_topics),
      coordinator(home, joined, options.max_group_bytes),
      sasl(secret, home),
      call_memory(options.network.max_buffered_bytes.value_or(rocketnet::kDefaultMaxBufferedBytes) /
                  4) {}

Outcome<std::shared_ptr<replication::Leader>> Context::leader(Text topic, PartitionIndex partition,
                                                              Epoch epoch) const {
  auto found = node.leader(topic, partition);
  if (!found || epoch < 0 || epoch == (*found)->epoch()) return found;
  return refuse({epoch < (*found)->epoch() ? Code::kFencedLeaderEpoch : Code::kUnknownLeaderEpoch});
}

const replication::TopicInfo* Context::topic(Text name) const {
  const auto found = node.metadata().topics.find(name);
  return found == node.metadata().topics.end() ? nullptr : &found->second;
}

std::map<TopicId, Text> Context::topic_names() const {
  std::map<TopicId, Text> names;
  for (const auto& [name, info] : node.metadata().topics) names.emplace(info.id, name);
  return names;
}

}  // namespace rbmq::internal::kafka
