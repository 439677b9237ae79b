#pragma once

#include <deque>

#include "rbmq/groups/group_position.h"
#include "rbmq/groups/state_topic.h"
#include "rbmq/kafka/membership.h"
#include "security/admission.h"

namespace rbmq::internal::kafka {

/// How far a group has read in one partition.
struct Committed {
  TopicId topic_id = 0;  ///< It does not count for a later topic of the same name.
  Offset offset = 0;
  Epoch epoch = -1;
  Millis time = -1;
  std::string metadata;
};

/// A consumer group whose coordinator is this broker.
struct Group {
  Group(Worker& worker, rocketnet::internal::ByteBudget& memory, Membership::Store store)
      : members(worker, memory, std::move(store)), charge(memory) {}

  /// Null unless there is one, and it is for that `topic_id`.
  [[nodiscard]] const Committed* committed(Text topic, TopicId topic_id,
                                           PartitionIndex partition) const;

  Text name;
  PartitionIndex shard = 0;  ///< Its partition of `kOffsetsTopic`.
  Membership members;
  /// Only those that are committed in the log, by topic and partition.
  std::map<std::string, std::map<PartitionIndex, Committed>, std::less<>> offsets;
  bool has_members_record = false;
  Millis last_written = 0;
  rocketnet::internal::ByteBudget::Charge charge;
};

/// Holds the consumer groups of the partitions of `kOffsetsTopic` that this broker leads, and
/// keeps them there. It belongs to the node's worker. A `Group` may be gone after any poll.
class Coordinator final : private groups::StateTopic::Owner {
 public:
  /// About what one more offset of a group takes, apart from its metadata.
  static constexpr std::size_t kOffsetBytes = 128;

  Coordinator(Worker& worker, replication::Node& node, std::size_t max_bytes);

  [[nodiscard]] groups::StateTopic& topic() { return *topic_; }
  [[nodiscard]] const rocketnet::internal::ByteBudget& memory() const { return memory_; }

  /// Null if there is no such group. Errors: those of `StateTopic::partition_of`.
  [[nodiscard]] Outcome<Group*> find(Text name);
  /// Adds the group if there is none. `release` must follow. Errors: also kGroupMaxSizeReached.
  [[nodiscard]] Outcome<Group*> open(Text name);
  /// Forgets the group if nothing of it is stored, and nobody is in it.
  void release(Group& group);
  /// Whether so much more may be kept. It logs why not.
  [[nodiscard]] bool has_room(std::size_t bytes);

  /// Stores some records of one group, all or none. They take effect once they are committed, even
  /// if the result is dropped. Errors: those of `StateTopic::write`.
  [[nodiscard]] Pending write(PartitionIndex shard, std::vector<GroupRecord> records,
                              std::function<void(Code)> done);
  /// Whether so much waits to be committed that clients should add no more.
  [[nodiscard]] bool is_backlogged() const { return writing_bytes_ > 32 * kMiB; }
  /// Deletes all that is stored of a group.
  [[nodiscard]] Pending erase(const Group& group, std::function<void(Code)> done);

  void for_each(const std::function<void(const Group&)>& visit) const;
  [[nodiscard]] std::vector<groups::GroupPosition> positions() const;
  void add_metrics(rocketnet::Metrics& metrics) const;

  /// Deletes what is stale at the time of day `now`. A timer runs it while there are groups.
  void sweep(Millis now);

 private:
  struct Write {
    std::vector<GroupRecord> records;
    Completion<Code> done{};
    Pending pending{};
  };

  struct Shard {
    std::map<std::string, Group, std::less<>> groups;
    std::deque<Write> writes;
    bool is_loaded = false;
    bool is_unreadable = false;
  };

  void load(PartitionIndex partition, const StoredRecord& record) override;
  void loaded(PartitionIndex partition) override;
  void unload(PartitionIndex partition) override;

  Group& add(PartitionIndex shard, Text name);
  /// Returns false if the record cannot be read.
  [[nodiscard]] bool apply(PartitionIndex shard, Bytes key_bytes, std::optional<Bytes> value_bytes);
  void on_written(PartitionIndex shard, const Outcome<void>& written);
  /// Deletes any number of keys, in as many writes as that takes.
  [[nodiscard]] Pending erase_keys(PartitionIndex shard, const std::vector<GroupKey>& keys,
                                   std::function<void(Code)> done);
  /// The id of the topic that has that name now, or 0.
  [[nodiscard]] TopicId id_of(Text topic) const;

  Worker& worker_;
  replication::Node& node_;
  rocketnet::internal::ByteBudget memory_;
  rocketnet::internal::ThrottledLog log_;
  std::map<PartitionIndex, Shard> shards_;
  std::size_t writing_bytes_ = 0;
  rocketnet::Timer sweeper_;
  std::unique_ptr<groups::StateTopic> topic_;
};

}  // namespace rbmq::internal::kafka
