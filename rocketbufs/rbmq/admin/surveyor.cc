#include "rbmq/admin/surveyor.h"

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "rbmq/admin/caller.h"

namespace rbmq::internal::admin {
namespace {

constexpr Duration kShareTimeout = std::chrono::seconds(1);

/// The metadata goes on naming a dead leader for as long as nobody can take over from it.
std::optional<BrokerId> live_leader(const replication::Metadata& metadata,
                                    const replication::PartitionInfo& partition) {
  const auto broker = metadata.brokers.find(partition.leader);
  if (broker == metadata.brokers.end() || !broker->second.alive) return std::nullopt;
  return partition.leader;
}

TopicDescription outline_of(const replication::Metadata& metadata, const std::string& name,
                            const replication::TopicInfo& info) {
  TopicDescription topic{name, info.is_internal, {info.config.begin(), info.config.end()}, {}, {}};
  for (const replication::PartitionInfo& partition : info.partitions) {
    topic.partitions.push_back({live_leader(metadata, partition), partition.epoch,
                                partition.replicas, partition.in_sync, std::nullopt});
  }
  return topic;
}

std::string kafka_address_of(const replication::Endpoints& endpoints) {
  const std::string& host = endpoints.kafka_host;
  if (host.empty()) return {};
  return fmt::format("{}:{}", host.find(':') == std::string::npos ? host : "[" + host + "]",
                     endpoints.kafka_port);
}

/// Null unless `cluster` has that partition. Another broker may have seen a later state.
TopicDescription* topic_with(ClusterDescription& cluster, const std::string& name,
                             std::size_t partition) {
  const auto found = std::ranges::lower_bound(cluster.topics, name, {}, &TopicDescription::name);
  const bool is_there =
      found != cluster.topics.end() && found->name == name && partition < found->partitions.size();
  return is_there ? &*found : nullptr;
}

std::uint64_t lag_of(const Share::Group& group, const PartitionExtent& extent) {
  const Offset from = std::max(group.progress.offset, extent.start_offset);
  const auto behind = static_cast<std::uint64_t>(std::max(extent.end_offset, from) - from);
  return behind - std::min(behind, group.finished_beyond);
}

void add_shares(ClusterDescription& cluster, const Share& all) {
  for (const Share::Partition& partition : all.partitions) {
    if (auto* const topic = topic_with(cluster, partition.topic, partition.index))
      topic->partitions[partition.index].extent = partition.extent;
  }
  for (const Share::Group& group : all.groups) {
    auto* const topic = topic_with(cluster, group.topic, group.progress.partition);
    if (topic == nullptr) continue;
    GroupDescription& progress = topic->groups.emplace_back(group.progress);
    if (const auto& extent = topic->partitions[progress.partition].extent)
      progress.lag = lag_of(group, *extent);
  }
  for (TopicDescription& topic : cluster.topics) {
    const auto key = [](const GroupDescription& group) {
      return std::tie(group.name, group.is_queue, group.partition);
    };
    // Two brokers may both report a group while it moves.
    std::ranges::sort(topic.groups, {}, key);
    const auto is_same = [&](const auto& a, const auto& b) { return key(a) == key(b); };
    topic.groups.erase(std::unique(topic.groups.begin(), topic.groups.end(), is_same),
                       topic.groups.end());
  }
}

}  // namespace

class Surveyor::Survey {
 public:
  Survey(const Surveyor& surveyor, std::string topic, bool only_own_groups,
         std::function<void(ClusterDescription)> done)
      : surveyor_(surveyor),
        topic_(std::move(topic)),
        only_own_groups_(only_own_groups),
        done_(std::move(done)),
        all_(surveyor.own_share(topic_)),
        finisher_(surveyor.worker_, [this] { finish(); }) {
    const replication::Node& node = surveyor.node_;
    for (const auto& [id, broker] : node.metadata().brokers) {
      if (id == node.id() || (only_own_groups && all_.groups.empty())) continue;
      silent_.push_back(id);
      if (broker.alive) ask(id, broker.endpoints.address);
    }
    if (open_calls_ == 0) finisher_.start({});
  }

 private:
  void ask(BrokerId id, const std::string& address) {
    ++open_calls_;
    callers_.emplace_back(surveyor_.worker_, address, surveyor_.network_, Duration::zero())
        .call(MessageType::kDescribeShare, {.topic = topic_}, kShareTimeout,
              [this, id](const Result<Bytes>& payload) {
                if (payload) take_share(id, *payload);
                if (--open_calls_ == 0) finish();
              });
  }

  void take_share(BrokerId id, Bytes payload) {
    Outcome<Share> share = unpack<Share>(payload);
    if (!share) return;
    std::erase(silent_, id);
    std::ranges::move(share->partitions, std::back_inserter(all_.partitions));
    if (!only_own_groups_) std::ranges::move(share->groups, std::back_inserter(all_.groups));
  }

  void finish() {
    ClusterDescription cluster = surveyor_.outline(topic_);
    add_shares(cluster, all_);
    cluster.silent_brokers = silent_;
    std::exchange(done_, nullptr)(std::move(cluster));
  }

  const Surveyor& surveyor_;
  const std::string topic_;
  const bool only_own_groups_;
  std::function<void(ClusterDescription)> done_;
  Share all_;
  std::vector<BrokerId> silent_;
  std::size_t open_calls_ = 0;
  std::list<Caller> callers_;
  rocketnet::Timer finisher_;
};

ClusterDescription Surveyor::outline(std::string_view topic) const {
  const replication::Metadata& metadata = node_.metadata();
  ClusterDescription cluster{metadata.cluster_id, {}, {}, {}};
  std::map<BrokerId, std::size_t> replicas;
  std::map<BrokerId, std::size_t> leaders;
  for (const auto& [name, info] : metadata.topics) {
    for (const replication::PartitionInfo& partition : info.partitions) {
      ++leaders[live_leader(metadata, partition).value_or(kNoBroker)];
      for (const BrokerId broker : partition.replicas) ++replicas[broker];
    }
    if (topic.empty() || name == topic) cluster.topics.push_back(outline_of(metadata, name, info));
  }
  for (const auto& [id, broker] : metadata.brokers) {
    cluster.brokers.push_back({id, broker.endpoints.address, kafka_address_of(broker.endpoints),
                               broker.alive, broker.retiring, replicas[id], leaders[id]});
  }
  return cluster;
}

Share Surveyor::own_share(std::string_view topic) const {
  Share share;
  for (const auto& [name, info] : node_.metadata().topics) {
    if (!topic.empty() && name != topic) continue;
    for (PartitionIndex index = 0; index < std::ssize(info.partitions); ++index) {
      if (info.partitions[index].leader != node_.id()) continue;
      const auto leader = node_.leader(name, index).value_or(nullptr);
      if (!leader) continue;
      share.partitions.push_back(
          {name, index, {leader->start_offset(), leader->committed(), leader->size_bytes()}});
    }
  }
  for (const groups::GroupSource* const source : {&queue_groups_, consumer_groups_}) {
    if (source == nullptr) continue;
    for (groups::GroupPosition& position : source->positions()) {
      if (!topic.empty() && position.topic != topic) continue;
      share.groups.push_back({std::move(position.topic),
                              {std::move(position.group),
                               source == &queue_groups_,
                               position.members,
                               static_cast<std::uint32_t>(position.partition),
                               position.offset,
                               {}},
                              position.finished_beyond});
    }
  }
  return share;
}

Pending Surveyor::describe(std::string topic, bool only_own_groups,
                           std::function<void(ClusterDescription)> done) const {
  return std::make_shared<Survey>(*this, std::move(topic), only_own_groups, std::move(done));
}

}  // namespace rbmq::internal::admin
