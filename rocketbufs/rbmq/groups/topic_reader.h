#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "rbmq/groups/durable_group.h"

namespace rbmq::internal::groups {

/// Gives, by partition, the offset at which a reader would start `from`. `done` runs in a later
/// poll. Errors: kOffsetOutOfRange, kLeaderNotAvailable.
[[nodiscard]] Pending find_offsets(QueueContext& context, std::string topic, StartPosition from,
                                   std::function<void(Outcome<std::vector<Offset>>)> done);

/// A group's `ConsumerEngine`, which is opened when it is needed, and again after a failure.
class TopicReader {
 public:
  /// `task` is scheduled whenever there may be more to do.
  TopicReader(QueueContext& context, const DurableGroup& group, SharedDeferred& task);

  /// Null while there is none. It closes one that has failed.
  [[nodiscard]] native::ConsumerEngine* engine();
  /// False while there is one, and for a moment after a failure.
  [[nodiscard]] bool can_open() const { return !engine_ && !pause_.running(); }
  native::ConsumerEngine& open(const native::ConsumerEngine::Options& options);
  void close() { engine_.reset(); }
  /// Whether an engine has failed since the last call.
  [[nodiscard]] bool take_failure() { return std::exchange(has_failed_, false); }

 private:
  QueueContext& context_;
  const DurableGroup& group_;
  std::unique_ptr<native::ConsumerEngine> engine_;
  Observer observer_;
  rocketnet::Timer pause_;
  bool has_failed_ = false;
  Time next_warning_{};
};

}  // namespace rbmq::internal::groups
