#pragma once

#include <memory>
#include <optional>

#include "rbmq/native/protocol.h"
#include "rbmq/replication/node.h"

namespace rbmq::internal::native {

/// The newest committed batches of one term of a partition, in a ring that consumers read with no
/// work by the broker. It copies them only while it has a reader. It belongs to the node's worker.
class Tail {
 public:
  /// Null if there is no room. `budget` and `copied_bytes`, which it adds to, must outlive it.
  [[nodiscard]] static std::shared_ptr<Tail> create(std::shared_ptr<replication::Leader> leader,
                                                    std::size_t bytes,
                                                    rocketnet::internal::ByteBudget& budget,
                                                    std::uint64_t& copied_bytes);

  [[nodiscard]] const rocketnet::Region& region() const { return region_; }
  [[nodiscard]] Epoch epoch() const { return leader_->epoch(); }
  [[nodiscard]] bool has_ended() const { return !leader_->status(); }
  [[nodiscard]] TailWord word() const { return {end_, readers_}; }

  /// Adds a reader, and returns a position from which the ring has `offset` and all after it. Empty
  /// if there is none, or if it would soon be overwritten.
  [[nodiscard]] std::optional<std::uint64_t> join(Offset offset);
  void leave();

  /// Notified when the word's `end` has moved.
  [[nodiscard]] Signal& grown() { return grown_; }
  [[nodiscard]] Signal& ended() { return ended_; }

 private:
  struct Mark {
    Offset offset = 0;
    std::uint64_t position = 0;
  };

  Tail(std::shared_ptr<replication::Leader> leader, rocketnet::Region region,
       rocketnet::internal::ByteBudget::Charge charge, std::uint64_t& copied_bytes);

  void on_leader_changed();
  void fill();
  void append(const log::Slice& slice);
  void restart();
  void raise_floor(std::uint64_t floor);
  void publish();

  const std::shared_ptr<replication::Leader> leader_;
  const rocketnet::Region region_;
  const std::size_t capacity_;
  const rocketnet::internal::ByteBudget::Charge charge_;
  std::uint64_t& copied_bytes_;
  std::uint64_t end_ = 0;
  Offset end_offset_;
  std::uint64_t readers_ = 0;
  /// Some of the batches in the newer half of the ring, oldest first.
  rocketnet::internal::Queue<Mark> marks_;
  Pending read_;
  Signal grown_;
  Signal ended_;
  Observer on_leader_;
};

}  // namespace rbmq::internal::native
