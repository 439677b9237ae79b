#pragma once

#include <map>
#include <memory>

#include "rbmq/groups/dispatcher.h"
#include "rbmq/groups/group_position.h"

namespace rbmq::internal::groups {

/// A queue group at its coordinator.
struct CoordinatedGroup {
  CoordinatedGroup(QueueContext& context, StateTopic& topic, PartitionIndex home,
                   StoredGroup stored)
      : durable(context, topic, home, std::move(stored)) {}

  [[nodiscard]] std::size_t members() const { return dispatcher ? dispatcher->members() : 0; }
  [[nodiscard]] bool is_erased() const { return erased_by != 0 && durable.saved() >= erased_by; }

  DurableGroup durable;
  DurableGroup::Version created_by = 0;
  DurableGroup::Version erased_by = 0;  ///< 0 unless it is being deleted.
  std::optional<Observer> erasure_observer;
  Time not_before{};                       ///< As the dispatcher's.
  std::unique_ptr<Dispatcher> dispatcher;  ///< Null while it is idle.
  /// Tells its callers to let go of it and of its dispatcher, for the reason `eviction`.
  Signal evicted;
  Refusal eviction;
};

/// The queue groups that this broker coordinates: it loads, makes, activates and deletes them.
class GroupTable final : private StateTopic::Owner {
 public:
  explicit GroupTable(QueueContext& context);

  [[nodiscard]] Pending find_coordinator(const QueueRequest& request,
                                         std::function<void(Outcome<BrokerId>)> done);
  /// Null if there is no such group. Errors: those of `StateTopic::partition_of` and
  /// `GroupLoader::groups`; kCoordinatorLoadInProgress (it is being deleted).
  [[nodiscard]] Outcome<CoordinatedGroup*> find(const QueueRequest& request);
  /// Commits a write that changes nothing, where `find` has just succeeded. That shows that no
  /// other broker had taken over by then. Errors: those of `StateTopic::write`.
  [[nodiscard]] Pending confirm_term(const QueueRequest& request,
                                     std::function<void(Outcome<void>)> done);
  /// Makes a group that `find` has just not found, of a topic that exists. `starts` is by
  /// partition. Errors: kPolicyViolation.
  [[nodiscard]] Outcome<CoordinatedGroup*> create(const QueueRequest& request,
                                                  const std::vector<Offset>& starts);
  /// Gives it a dispatcher, unless it has one. Errors: kPolicyViolation.
  [[nodiscard]] Outcome<void> activate(CoordinatedGroup& group);
  /// Evicts its callers now, and again when it is erased, just before it is destroyed.
  void erase(CoordinatedGroup& group);

  /// Stops dealing, and stores exactly where each group is. Errors: kWouldBlock.
  [[nodiscard]] Result<void> drain();
  [[nodiscard]] bool is_draining() const { return drain_step_ != DrainStep::kNone; }
  [[nodiscard]] std::vector<GroupPosition> positions() const;
  void add_metrics(rocketnet::Metrics& metrics) const;

 private:
  enum class DrainStep : std::uint8_t { kNone, kHalted, kStopped };

  void load(PartitionIndex partition, const StoredRecord& record) override;
  void loaded(PartitionIndex partition) override;
  void unload(PartitionIndex partition) override;

  void evict(CoordinatedGroup& group, const Refusal& why);
  [[nodiscard]] const replication::TopicInfo* topic_of(const GroupInfo& info) const;
  void erase_orphans();

  QueueContext& context_;
  const std::unique_ptr<StateTopic> state_;
  std::map<PartitionIndex, GroupLoader> loaders_;
  std::map<PartitionIndex, Refusal> unreadable_;
  /// By topic and name. A key is not used again until the erasure of its group is committed.
  std::map<std::string, CoordinatedGroup> groups_;
  std::size_t active_ = 0;
  DrainStep drain_step_ = DrainStep::kNone;
  Observer metadata_observer_;
};

}  // namespace rbmq::internal::groups
