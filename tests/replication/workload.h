#pragma once

#include <list>
#include <map>

#include "replication/simulated_cluster.h"

namespace rbmq::internal::replication::test {

/// Idempotent producers and readers of one topic, which use whichever broker says that it leads.
/// Everything that they are told is checked against all that they were told before.
class Workload {
 public:
  /// They take turns whenever the cluster's time runs.
  Workload(SimulatedCluster& cluster, std::string topic);
  ~Workload();

  /// While this is false, producers only send again what is not acknowledged.
  bool producing = true;
  /// Records that have been acknowledged, in all partitions.
  [[nodiscard]] std::size_t acknowledged() const { return acknowledged_; }
  /// Waits for that many more, in each partition.
  void await_progress(std::size_t records = 5, Duration timeout = 60s);
  /// Stops producing, and waits until all that was sent has been acknowledged.
  void settle();
  /// Settles, and reads each partition in full: every record must be there once, and in order.
  void verify();

 private:
  /// A client's hold on a leader.
  struct Attachment {
    Attachment()
        : on_end([this] {
            reading = {};
            broker = nullptr;
          }) {}

    SimulatedBroker* broker = nullptr;
    std::shared_ptr<Leader> leader;
    rocket::sim::Time heard_at{};
    Pending reading;
    Observer on_end;
  };
  struct Batch {
    std::vector<std::string> values;
    std::string bytes;
    std::optional<log::Appended> place{};
  };
  struct Producer : Attachment {
    std::int64_t id = 0;
    std::int32_t next_sequence = 0;
    std::deque<Batch> open;
  };
  struct Reader : Attachment {
    Offset position = 0;
  };
  struct Partition {
    PartitionIndex index = 0;
    std::list<Producer> producers;
    Reader reader;
    std::map<Offset, std::string> told;
    std::map<Epoch, Offset> committed_in;
    std::size_t acknowledged = 0;
  };

  void tick();
  [[nodiscard]] bool attach(Partition& partition, Attachment& client);
  void collect(Partition& partition, Producer& producer);
  void produce(Partition& partition, Producer& producer);
  [[nodiscard]] Batch next_batch(Producer& producer);
  void read(Partition& partition);
  void take(Partition& partition, const log::Slice& slice);
  void tell(Partition& partition, Offset offset, std::string_view value);
  void check_order(const Partition& partition);

  SimulatedCluster& cluster_;
  const std::string topic_;
  std::list<Partition> partitions_;
  std::size_t acknowledged_ = 0;
  std::string fault_;  ///< Callbacks must not throw, so this waits for the next turn.
};

}  // namespace rbmq::internal::replication::test
