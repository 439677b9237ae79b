#pragma once

#include <functional>
#include <memory>
#include <span>

#include "rbmq/replication/node.h"

namespace rbmq::internal::groups {

/// Keeps the state of groups in a compacted internal topic, which it creates when it is first
/// needed. A group belongs to one partition, whose leader is the group's coordinator and holds its
/// state in memory.
///
/// It belongs to the node's worker. Callbacks run in a later poll, never inside a call, and must
/// not destroy it.
class StateTopic {
 public:
  /// The most that one `write` may hold, by `max_record_bytes`.
  static constexpr std::size_t kMaxWriteBytes = 16 * kMiB;

  /// The state in memory.
  class Owner {
   public:
    virtual ~Owner() = default;

    /// This broker has begun to lead `partition`, and this is its next record. It is not called for
    /// those that `write` adds.
    virtual void load(PartitionIndex partition, const StoredRecord& record) = 0;
    /// That was all of them, and `partition_of` succeeds from now on.
    virtual void loaded(PartitionIndex partition) = 0;
    /// It no longer leads `partition`, or must load it again. All that it holds for it is stale.
    /// Its open writes have failed just before. It may come before `loaded`.
    virtual void unload(PartitionIndex partition) = 0;
  };

  /// `node` and `owner` must outlive it.
  [[nodiscard]] static std::unique_ptr<StateTopic> open(Worker& worker, replication::Node& node,
                                                        std::string name, Owner& owner);
  StateTopic() = default;
  StateTopic(const StateTopic&) = delete;
  StateTopic& operator=(const StateTopic&) = delete;
  virtual ~StateTopic() = default;

  /// Finds a group's coordinator, and waits a moment if the topic must be created first.
  /// Errors: kCoordinatorNotAvailable.
  [[nodiscard]] virtual Pending find_coordinator(std::string_view group,
                                                 std::function<void(Outcome<BrokerId>)> done) = 0;
  /// A group's partition, if this broker is its coordinator.
  /// Errors: kNotCoordinator, kCoordinatorLoadInProgress, kCoordinatorNotAvailable.
  [[nodiscard]] virtual Outcome<PartitionIndex> partition_of(std::string_view group) = 0;
  /// Whether some partition that this broker leads has yet to be loaded.
  [[nodiscard]] virtual bool loading() const = 0;

  /// Appends keyed records, all or none, and calls `done` once they are committed. Writes to one
  /// partition end in order. With no records, it waits for the earlier ones. If a write fails and
  /// may yet be committed, the partition is unloaded and loaded again. After any other failure
  /// it stays loaded, the records are not stored, and later writes may succeed.
  /// Errors: kNotCoordinator, kCoordinatorNotAvailable, kMessageTooLarge.
  [[nodiscard]] virtual Pending write(PartitionIndex partition, std::span<const Record> records,
                                      std::function<void(Outcome<void>)> done) = 0;
};

}  // namespace rbmq::internal::groups
