// The requests about the offsets that consumer groups have committed.

#include "rbmq/kafka/requests.h"

namespace rbmq::internal::kafka {
namespace {

constexpr std::size_t kMaxOffsetMetadataBytes = 4096;

using PartitionResults = List<ByTopic<PartitionResult>>;

bool has_partition(const replication::TopicInfo* topic, PartitionIndex index) {
  return topic != nullptr && index >= 0 && index < std::ssize(topic->partitions);
}

/// The records of one request, which are stored all or none.
class OffsetChanges {
 public:
  /// The error of the partitions that wait for the records, and so also theirs if that takes too
  /// long.
  static constexpr Code kUnsettled = Code::kCoordinatorNotAvailable;

  [[nodiscard]] Code add(GroupRecord record) {
    bytes_ += record.bytes();
    if (!is_too_long()) records_.push_back(std::move(record));
    return kUnsettled;
  }
  [[nodiscard]] bool is_too_long() const { return bytes_ > groups::StateTopic::kMaxWriteBytes; }

  void store(Call& call, const Group& group, PartitionResults results) {
    const auto settle = [results](Code code) {
      if (code == Code::kMessageTooLarge) code = Code::kInvalidCommitOffsetSize;
      for (const auto& topic : results) {
        for (PartitionResult& result : topic.partitions) {
          if (result.error == kUnsettled) result.error = code;
        }
      }
    };
    if (is_too_long()) return settle(Code::kMessageTooLarge);
    if (records_.empty() || call.context().coordinator.is_backlogged()) return;
    call.hold(
        call.context().coordinator.write(group.shard, std::move(records_), call.then(settle)));
  }

 private:
  std::vector<GroupRecord> records_;
  std::size_t bytes_ = 0;
};

/// Errors: those of `Coordinator::open` and `Membership::check_commit`.
Outcome<Group*> group_to_commit_to(Coordinator& coordinator, const OffsetCommit::Request& request) {
  const bool is_member = request.generation >= 0;
  auto group = is_member ? coordinator.find(request.group) : coordinator.open(request.group);
  if (!group && group.error().code == Code::kGroupMaxSizeReached)
    return refuse({Code::kInvalidCommitOffsetSize});
  if (!group) return group;
  if (*group == nullptr) return refuse({Code::kIllegalGeneration});
  const Code code = (*group)->members.check_commit(request.member, request.generation);
  return code == Code::kNone ? group : refuse({code});
}

OffsetFetch::Position position_of(PartitionIndex index, const Committed* committed, Code error) {
  if (committed == nullptr) return {.index = index, .error = error};
  return {index, committed->offset, committed->epoch, committed->metadata};
}

void fetch_all_offsets(Call& call, const Group& group, OffsetFetch::Found& answer) {
  answer.topics = call.arena().list<ByTopic<OffsetFetch::Position>>(group.offsets.size());
  std::size_t topics = 0;
  for (const auto& [name, partitions] : group.offsets) {
    const replication::TopicInfo* const topic = call.context().topic(name);
    if (topic == nullptr || !call.authorizer().sees_topic(name)) continue;
    auto positions = call.arena().list<OffsetFetch::Position>(partitions.size());
    std::size_t count = 0;
    for (const auto& [index, committed] : partitions) {
      if (committed.topic_id == topic->id)
        positions[count++] = position_of(index, &committed, Code::kNone);
    }
    positions.truncate(count);
    if (count > 0) answer.topics[topics++] = {name, positions};
  }
  answer.topics.truncate(topics);
}

void fetch_offsets(Call& call, const OffsetFetch::Wanted& wanted, OffsetFetch::Found& answer) {
  answer.group = wanted.group;
  const auto found = call.check_sees_group(wanted.group).and_then([&] {
    return call.context().coordinator.find(wanted.group);
  });
  if (!found) answer.error = found.error().code;
  // The first version has only the partitions to carry an error.
  if (!found && call.version() >= 2) return;
  const Group* const group = found.value_or(nullptr);
  if (wanted.topics.is_null && group != nullptr) return fetch_all_offsets(call, *group, answer);
  answer.topics = call.mirror<OffsetFetch::Position>(wanted.topics);
  for (std::size_t t = 0; t < wanted.topics.size(); ++t) {
    const auto& [name, indexes] = wanted.topics[t];
    const bool is_hidden = found && !call.check_sees_topic(name);
    const Code error = is_hidden ? Code::kTopicAuthorizationFailed : answer.error;
    const replication::TopicInfo* const topic = is_hidden ? nullptr : call.context().topic(name);
    for (std::size_t p = 0; p < indexes.size(); ++p) {
      const Committed* const committed =
          group && topic ? group->committed(name, topic->id, indexes[p]) : nullptr;
      answer.topics[t].partitions[p] = position_of(indexes[p], committed, error);
    }
  }
}

}  // namespace

void serve(Call& call, const OffsetCommit::Request& request, OffsetCommit::Response& response) {
  Coordinator& coordinator = call.context().coordinator;
  const Outcome<void> may_commit = call.check_group(Right::kWrite, request.group);
  const auto group = may_commit.and_then([&] { return group_to_commit_to(coordinator, request); });
  const Millis now = time_of_day(call.context().worker);
  OffsetChanges changes;
  std::size_t growth = 0;
  const auto commit = [&](Text name, const replication::TopicInfo* topic,
                          const OffsetCommit::Position& position) {
    const Text metadata = position.metadata.value_or(Text());
    if (!has_partition(topic, position.index)) return Code::kUnknownTopicOrPartition;
    if (!group) return group.error().code;
    if (metadata.size() > kMaxOffsetMetadataBytes) return Code::kOffsetMetadataTooLarge;
    if (changes.is_too_long()) return Code::kInvalidCommitOffsetSize;
    // When memory is full, the groups that are at work go on.
    const Committed* const before = (*group)->committed(name, topic->id, position.index);
    if (before == nullptr || metadata.size() > before->metadata.size()) {
      growth += Coordinator::kOffsetBytes + metadata.size();
      if (!coordinator.has_room(growth)) return Code::kInvalidCommitOffsetSize;
    }
    return changes.add({encode_key({GroupKey::kOfOffset, request.group, name, position.index}),
                        encode_value(OffsetValue{position.offset, position.epoch, metadata, now,
                                                 to_uuid(topic->id)})});
  };
  response.topics = call.mirror<PartitionResult>(request.topics);
  for (std::size_t t = 0; t < request.topics.size(); ++t) {
    const auto& [name, positions] = request.topics[t];
    const replication::TopicInfo* const topic = call.context().topic(name);
    const Outcome<void> allowed = may_commit ? call.check_topic(Right::kRead, name) : may_commit;
    for (std::size_t p = 0; p < positions.size(); ++p) {
      response.topics[t].partitions[p] = {
          positions[p].index, allowed ? commit(name, topic, positions[p]) : allowed.error().code};
    }
  }
  if (!group) return;
  changes.store(call, **group, response.topics);
  coordinator.release(**group);
}

void serve(Call& call, const OffsetFetch::Request& request, OffsetFetch::Response& response) {
  if (call.version() < 8) fetch_offsets(call, request.only, response.only);
  const auto wanted =
      without_repeats(request.all, [](const OffsetFetch::Wanted& one) { return one.group; });
  response.all = call.arena().list<OffsetFetch::Found>(wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) fetch_offsets(call, wanted[i], response.all[i]);
  call.reply();
}

void serve(Call& call, const OffsetDelete::Request& request, OffsetDelete::Response& response) {
  const auto group = call.check_group(Right::kAdmin, request.group).and_then([&] {
    return call.context().coordinator.find(request.group);
  });
  if (!group || *group == nullptr) {
    response.error = group ? Code::kGroupIdNotFound : group.error().code;
    return;
  }
  const auto subscribed = (*group)->members.subscribed_topics();
  if (!subscribed) {
    response.error = Code::kNonEmptyGroup;
    return;
  }
  OffsetChanges changes;
  const auto erase = [&](Text name, PartitionIndex index) {
    if (!has_partition(call.context().topic(name), index)) return Code::kUnknownTopicOrPartition;
    if (subscribed->contains(name)) return Code::kGroupSubscribedToTopic;
    if (changes.is_too_long()) return Code::kInvalidCommitOffsetSize;
    return changes.add({encode_key({GroupKey::kOfOffset, request.group, name, index})});
  };
  response.topics = call.mirror<PartitionResult>(request.topics);
  for (std::size_t t = 0; t < request.topics.size(); ++t) {
    const auto& [name, indexes] = request.topics[t];
    const Outcome<void> allowed = call.check_sees_topic(name);
    for (std::size_t p = 0; p < indexes.size(); ++p) {
      response.topics[t].partitions[p] = {indexes[p],
                                          allowed ? erase(name, indexes[p]) : allowed.error().code};
    }
  }
  changes.store(call, **group, response.topics);
}

}  // namespace rbmq::internal::kafka
