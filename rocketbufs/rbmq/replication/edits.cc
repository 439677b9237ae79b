#include "rbmq/replication/edits.h"

#include <fmt/core.h>

#include <tuple>

#include "rocketnet/log.h"

namespace rbmq::internal::replication {
namespace {

using rocketnet::quote;
using Assignment = std::vector<std::vector<BrokerId>>;

constexpr std::size_t kMaxTopicNameBytes = 249;
constexpr std::size_t kMaxConfigBytes = 16 * kKiB;

std::vector<BrokerId> staying_brokers(const ClusterState& state) {
  std::vector<BrokerId> ids;
  for (const auto& [id, broker] : state.metadata().brokers) {
    if (stays(broker)) ids.push_back(id);
  }
  return ids;
}

Outcome<const TopicInfo*> topic_to_change(const Draft& draft, const std::string& name) {
  const auto& topics = draft.state().metadata().topics;
  const auto found = topics.find(name);
  if (found == topics.end()) return refuse(no_such_topic(name));
  if (!found->second.is_internal) return &found->second;
  return refuse(
      Code::kInvalidTopic,
      fmt::format("topic {} holds the state of groups, and is not to be changed", quote(name)));
}

Outcome<void> check_settings(const ConfigMap& settings) {
  std::size_t bytes = 0;
  for (const auto& [name, value] : settings) bytes += name.size() + value.size();
  if (bytes > kMaxConfigBytes)
    return refuse(Code::kInvalidConfig, "a topic's settings may take at most 16 KiB");
  return log::parse_topic_config(settings).map([](const log::TopicConfig&) {});
}

Outcome<void> check_partition_limits(const Draft& draft, std::size_t total, std::size_t added) {
  if (total > kMaxTopicPartitions) {
    return refuse(Code::kPolicyViolation,
                  fmt::format("a topic may have at most {} partitions", kMaxTopicPartitions));
  }
  if (static_cast<std::size_t>(draft.loads().partitions) + added <= kMaxPartitions) return {};
  return refuse(Code::kPolicyViolation,
                fmt::format("all topics together may have at most {} partitions; delete some",
                            kMaxPartitions));
}

Outcome<void> check_replica_count(const ClusterState& state, std::int64_t replicas) {
  const std::size_t brokers = staying_brokers(state).size();
  if (replicas < 1 || replicas > static_cast<std::int64_t>(kMaxReplicas)) {
    return refuse(Code::kInvalidReplicationFactor,
                  fmt::format("a partition may have from 1 to {} replicas", kMaxReplicas));
  }
  if (static_cast<std::size_t>(replicas) <= brokers) return {};
  return refuse(Code::kInvalidReplicationFactor,
                fmt::format("{} replicas need as many brokers, and the cluster has {}; ask for "
                            "fewer, or start more",
                            replicas, brokers));
}

Outcome<void> check_assignment(const ClusterState& state, const Assignment& assignment,
                               std::size_t replicas) {
  for (const std::vector<BrokerId>& brokers : assignment) {
    if (brokers.empty() || brokers.size() > kMaxReplicas || brokers.size() != replicas) {
      return refuse(Code::kInvalidReplicaAssignment,
                    fmt::format("every partition of a topic needs the same number of replicas, "
                                "from 1 to {}",
                                kMaxReplicas));
    }
    for (const BrokerId id : brokers) {
      const BrokerInfo* const broker = state.broker(id);
      if (broker != nullptr && stays(*broker) && std::ranges::count(brokers, id) == 1) continue;
      return refuse(Code::kInvalidReplicaAssignment,
                    fmt::format("broker {} is unknown, is leaving, or is named twice for one "
                                "partition",
                                id));
    }
  }
  return {};
}

/// The logs are all empty, so any of them may be in sync and lead.
PartitionInfo new_partition(const ClusterState& state, const std::vector<BrokerId>& replicas) {
  PartitionInfo partition{replicas, replicas, replicas.front()};
  std::erase_if(partition.in_sync, [&](BrokerId id) { return !state.is_alive(id); });
  if (!partition.in_sync.empty()) partition.leader = partition.in_sync.front();
  if (partition.in_sync.size() < majority(partition)) partition.in_sync = replicas;
  return partition;
}

/// Leaders take turns, starting with the broker that has fewest. Followers go where the fewest
/// replicas are, and ties are broken in a way that shares one broker's partitions among the others.
void place_partitions(Draft& draft, const TopicInfo& topic, std::size_t count,
                      std::size_t replicas) {
  const ClusterState& state = draft.state();
  const auto load_of = [&](BrokerId id) {
    const auto found = draft.loads().of.find(id);
    return found == draft.loads().of.end() ? Loads::Load() : found->second;
  };
  std::vector<BrokerId> order = staying_brokers(state);
  std::ranges::sort(order, {}, [&](BrokerId id) {
    return std::tuple(!state.is_alive(id), load_of(id).preferred, load_of(id).replicas, id);
  });
  const auto alive = static_cast<std::size_t>(std::max<std::ptrdiff_t>(
      std::ranges::count_if(order, [&](BrokerId id) { return state.is_alive(id); }), 1));
  std::vector<std::tuple<bool, std::int64_t, std::size_t, BrokerId>> others;
  for (std::size_t made = 0; made < count; ++made) {
    std::vector<BrokerId> chosen{order[made % alive]};
    const auto turn = static_cast<std::size_t>(load_of(chosen.front()).preferred);
    others.clear();
    for (std::size_t step = 1; step < order.size(); ++step) {
      const BrokerId id = order[(made % alive + step) % order.size()];
      others.emplace_back(!state.is_alive(id), load_of(id).replicas,
                          (step + turn) % (order.size() - 1), id);
    }
    std::ranges::sort(others);
    for (std::size_t i = 0; i + 1 < replicas; ++i) chosen.push_back(std::get<3>(others[i]));
    // The first follower is the first to take over, so the followers take turns at that.
    if (replicas > 2) {
      std::ranges::sort(chosen.begin() + 1, chosen.end());
      const auto first = static_cast<std::ptrdiff_t>(1 + turn % (replicas - 1));
      std::rotate(chosen.begin() + 1, chosen.begin() + first, chosen.end());
    }
    draft.set_partition({topic.id, static_cast<PartitionIndex>(topic.partitions.size() + made)},
                        topic.placement, new_partition(state, chosen));
  }
}

void assign_partitions(Draft& draft, const TopicInfo& topic, const Assignment& assignment) {
  auto index = static_cast<PartitionIndex>(topic.partitions.size());
  for (const std::vector<BrokerId>& brokers : assignment)
    draft.set_partition({topic.id, index++}, topic.placement,
                        new_partition(draft.state(), brokers));
}

Outcome<void> check_new_name(const ClusterState& state, const TopicRequest& request) {
  if (Outcome<void> valid = check_stored_topic_name(request.name); !valid) return valid;
  if (state.metadata().topics.contains(request.name)) {
    return refuse(Code::kTopicAlreadyExists,
                  fmt::format("topic {} exists already", quote(request.name)));
  }
  if (request.is_internal || !is_internal_topic(request.name)) return {};
  return refuse(Code::kInvalidTopic,
                fmt::format("the name {} is kept for the state of groups", quote(request.name)));
}

}  // namespace

Outcome<void> check_stored_topic_name(std::string_view name) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
           c == '-' || c == '_';
  };
  if (!name.empty() && name.size() <= kMaxTopicNameBytes && name != "." && name != ".." &&
      std::ranges::all_of(name, is_plain)) {
    return {};
  }
  return refuse(
      Code::kInvalidTopic,
      fmt::format("{} cannot name a stored topic; use from 1 to {} letters, digits, dots, "
                  "hyphens and underscores, other than \".\" and \"..\"",
                  quote(name.substr(0, kMaxTopicNameBytes + 1)), kMaxTopicNameBytes));
}

Refusal no_such_topic(std::string_view name) {
  return {Code::kUnknownTopicOrPartition,
          fmt::format("there is no stored topic {}; see `rbmq topic list`",
                      quote(name.substr(0, kMaxTopicNameBytes + 1)))};
}

Outcome<void> draft_creation(Draft& draft, const TopicRequest& request, std::uint64_t random) {
  const ClusterState& state = draft.state();
  if (Outcome<void> valid = check_new_name(state, request); !valid) return valid;
  TopicInfo topic{random | 1, request.config, request.is_internal};
  std::int64_t count = request.partitions == -1 ? 1 : request.partitions;
  std::int64_t replicas = request.replicas;
  Outcome<void> valid;
  if (!request.assignment.empty()) {
    if (request.partitions != -1 || request.replicas != -1) {
      return refuse(Code::kInvalidRequest,
                    "give either the numbers of partitions and replicas, or their brokers");
    }
    topic.placement = Placement::kAssigned;
    count = std::ssize(request.assignment);
    valid = check_assignment(state, request.assignment, request.assignment.front().size());
  } else {
    if (count < 1) return refuse(Code::kInvalidPartitions, "a topic needs at least one partition");
    topic.placement = replicas == -1 ? Placement::kDefault : Placement::kCounted;
    if (replicas == -1) {
      replicas = static_cast<std::int64_t>(
          std::clamp<std::size_t>(staying_brokers(state).size(), 1, kDefaultReplicas));
    }
    valid = check_replica_count(state, replicas);
  }
  if (valid) valid = check_partition_limits(draft, count, count);
  if (valid) valid = check_settings(request.config);
  if (!valid || request.validate_only) return valid;
  draft.set_topic(request.name, topic);
  if (request.assignment.empty()) {
    place_partitions(draft, topic, count, replicas);
  } else {
    assign_partitions(draft, topic, request.assignment);
  }
  return {};
}

Outcome<void> draft_deletion(Draft& draft, const std::string& name, TopicId id) {
  const Outcome<const TopicInfo*> found = topic_to_change(draft, name);
  if (!found) return refuse(found.error());
  if (id != 0 && (*found)->id != id)
    return refuse(Code::kUnknownTopicId,
                  fmt::format("topic {} has been created anew", quote(name)));
  draft.delete_topic((*found)->id);
  return {};
}

Outcome<void> draft_partitions(Draft& draft, const TopicRequest& request) {
  const Outcome<const TopicInfo*> found = topic_to_change(draft, request.name);
  if (!found) return refuse(found.error());
  const TopicInfo& topic = **found;
  if (request.partitions <= std::ssize(topic.partitions)) {
    return refuse(Code::kInvalidPartitions,
                  fmt::format("topic {} has {} partitions already, and can only get more",
                              quote(request.name), topic.partitions.size()));
  }
  const std::size_t added = request.partitions - topic.partitions.size();
  const std::size_t replicas = topic.partitions.empty() ? 1 : staying(topic.partitions[0]).size();
  if (!request.assignment.empty() && request.assignment.size() != added) {
    return refuse(Code::kInvalidReplicaAssignment,
                  fmt::format("name the brokers of each of the {} new partitions", added));
  }
  Outcome<void> valid =
      request.assignment.empty()
          ? check_replica_count(draft.state(), static_cast<std::int64_t>(replicas))
          : check_assignment(draft.state(), request.assignment, replicas);
  if (valid) valid = check_partition_limits(draft, request.partitions, added);
  if (!valid || request.validate_only) return valid;
  if (request.assignment.empty()) {
    place_partitions(draft, topic, added, replicas);
  } else {
    assign_partitions(draft, topic, request.assignment);
  }
  return {};
}

Outcome<void> draft_config(Draft& draft, const std::string& name,
                           const std::function<Outcome<void>(ConfigMap&)>& edit,
                           bool validate_only) {
  const Outcome<const TopicInfo*> found = topic_to_change(draft, name);
  if (!found) return refuse(found.error());
  const TopicInfo& old = **found;
  TopicInfo topic{old.id, old.config, old.is_internal, {}, old.placement};
  Outcome<void> valid = edit(topic.config);
  if (valid) valid = check_settings(topic.config);
  if (valid && !validate_only && topic.config != old.config) draft.set_topic(name, topic);
  return valid;
}

Outcome<void> draft_retirement(Draft& draft, BrokerId id) {
  const ClusterState& state = draft.state();
  if (state.broker(id) == nullptr) {
    return refuse(Code::kBrokerIdNotRegistered,
                  fmt::format("the cluster has no broker {}; see `rbmq topic list`", id));
  }
  std::vector<BrokerId> others = staying_brokers(state);
  std::erase(others, id);
  std::size_t needed = 1;
  for (const auto& [name, topic] : state.metadata().topics) {
    for (const PartitionInfo& partition : topic.partitions)
      needed = std::max(needed, partition.replicas.size() - partition.leaving.size());
  }
  if (others.size() < needed) {
    return refuse(Code::kInvalidReplicationFactor,
                  fmt::format("that would leave {} brokers, and {} are needed; start another first",
                              others.size(), needed));
  }
  BrokerInfo broker = *state.broker(id);
  broker.retiring = true;
  broker.given_up = !broker.alive;
  draft.set_broker(id, broker);
  return {};
}

void draft_registration(Draft& draft, BrokerId id, BrokerInfo broker, std::uint64_t random) {
  const ClusterState& state = draft.state();
  if (state.sequence() == 0) draft.found_cluster(fmt::format("{:016x}", random));
  const BrokerInfo* const old = state.broker(id);
  broker.retiring = old != nullptr && old->retiring;
  draft.claim(Draft::kBrokers);
  draft.set_broker(old != nullptr ? id : state.next_broker(), broker);
  // A known folder at another's address has only been moved, unless it comes back to its own.
  if (old != nullptr && !old->replaced) return;
  for (const auto& [other_id, other] : state.metadata().brokers) {
    if (other_id == id || other.endpoints.address != broker.endpoints.address) continue;
    BrokerInfo replaced = other;
    replaced.replaced = true;
    draft.set_broker(other_id, replaced);
  }
}

}  // namespace rbmq::internal::replication
