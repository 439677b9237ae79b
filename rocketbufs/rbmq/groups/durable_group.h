#pragma once

#include <optional>

#include "rbmq/groups/queue_context.h"
#include "rbmq/groups/queue_records.h"
#include "rbmq/groups/state_topic.h"
#include "rocketnet/events.h"
#include "rocketnet/log.h"

namespace rbmq::internal::groups {

/// The state of one queue group, and the writes that store it. This is all that an idle group
/// costs. One write is open at a time, and the next holds all that has changed meanwhile.
class DurableGroup {
 public:
  /// Counts its writes since it was loaded or made.
  using Version = std::uint64_t;

  DurableGroup(QueueContext& context, StateTopic& topic, PartitionIndex home, StoredGroup stored);

  [[nodiscard]] const GroupInfo& info() const { return info_; }
  [[nodiscard]] AckState& acks() { return acks_; }
  [[nodiscard]] const AckState& acks() const { return acks_; }
  /// Its partition of the state topic.
  [[nodiscard]] PartitionIndex home() const { return home_; }
  /// How many more records may be unfinished.
  [[nodiscard]] std::size_t room() const;
  /// Writes a line that names the group.
  void log(rocketnet::LogLevel level, std::string_view what) const;

  // These return the version that will hold every change so far, which is one of the two after
  // `saved`. A write that fails is tried again, for as long as the group lives.
  Version save();
  /// Stores the info too.
  Version save(GroupInfo::Phase phase);
  /// Removes the group from the state topic. Nothing may change afterwards.
  Version erase();

  [[nodiscard]] Version saved() const { return saved_; }
  [[nodiscard]] bool is_saving() const { return saved_ < wanted_; }
  /// Notified when `saved` has risen. An observer may destroy the group.
  [[nodiscard]] Signal& committed() { return committed_; }

 private:
  void write();
  void on_written(const Outcome<void>& outcome);

  QueueContext& context_;
  StateTopic& topic_;
  const PartitionIndex home_;
  GroupInfo info_;
  AckState acks_;
  ByteBudget::Charge unfinished_;

  bool info_changed_ = false;
  bool erasing_ = false;
  bool has_warned_ = false;
  Version saved_ = 0;
  Version wanted_ = 0;
  std::optional<GroupWriter> open_write_;
  Pending writing_;
  SharedDeferred task_;
  rocketnet::Timer retry_;
  Signal committed_;
};

}  // namespace rbmq::internal::groups
