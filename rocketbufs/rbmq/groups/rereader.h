#pragma once

#include <map>
#include <set>

#include "rbmq/groups/topic_reader.h"

namespace rbmq::internal::groups {

/// Reads records again by their places, so that a group need not keep those that it may have to
/// deal again. It passes over each partition in order, and seeks only across long gaps.
class Rereader {
 public:
  /// Neither call may use the rereader.
  class Receiver {
   public:
    virtual ~Receiver() = default;
    /// Returns false if there is no room for it now.
    virtual bool on_reread(const StoredRecord& record) = 0;
    /// Retention or compaction has removed it.
    virtual void on_gone(Place place) = 0;
  };

  Rereader(QueueContext& context, const DurableGroup& group, SharedDeferred& task,
           Receiver& receiver)
      : reader_(context, group, task), receiver_(receiver) {}

  [[nodiscard]] bool empty() const { return wanted_.empty(); }
  [[nodiscard]] bool is_open() { return reader_.engine() != nullptr; }
  [[nodiscard]] bool take_failure() { return reader_.take_failure(); }

  void want(Place place);
  void forget(Place place) { wanted_.erase(place); }
  /// Gives the receiver what has arrived, and asks for the rest.
  void run();
  /// Called a few times a second while it is open. It finds the records that are gone with none
  /// after them, and closes an engine that has long been idle.
  void tick();

 private:
  /// One pass over a partition. What is wanted outside its range waits for the next.
  struct Pass {
    Offset next = 0;
    Offset last = 0;
    std::size_t skipped_bytes = 0;
  };

  void steer(native::ConsumerEngine& engine);
  [[nodiscard]] bool offer(const StoredRecord& record);
  void pass_over(std::uint32_t partition, Pass& pass, Offset offset);
  [[nodiscard]] std::optional<Offset> first_wanted(std::uint32_t partition, Offset from) const;

  TopicReader reader_;
  Receiver& receiver_;
  std::set<Place> wanted_;
  std::map<std::uint32_t, Pass> passes_;  ///< The other partitions are paused.
  std::set<std::uint32_t> to_steer_;
  unsigned idle_ticks_ = 0;
};

}  // namespace rbmq::internal::groups
