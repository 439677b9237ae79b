#pragma once

#include "base/environment.h"
#include "rbmq/replication/peers.h"

namespace rbmq::internal::replication {

class Term;

/// Before a session that has failed is opened again, or a question is asked again.
inline constexpr Duration kRetryInterval = std::chrono::milliseconds(500);

/// What the replicas of one broker share, and their way to ask for its attention. No call here
/// calls a replica back before it returns.
class Host {
 public:
  Host(Worker& home, const ClusterState& cluster, Duration lease_time)
      : worker(home), state(cluster), lease(lease_time) {}
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  virtual ~Host() = default;

  [[nodiscard]] virtual Peer& peer(BrokerId broker) = 0;
  /// Has `Replica::review` called then.
  virtual void review_at(PartitionKey key, Time when) = 0;
  /// Has `Replica::wish` asked for each change to the metadata, until it has none.
  virtual void propose(PartitionKey key) = 0;
  /// Has the term's observers notified.
  virtual void announce(std::shared_ptr<Term> term) = 0;
  /// Has the node's observers notified.
  virtual void announce_leaders() = 0;
  /// Called once by each replica that may have lost records.
  virtual void on_loss_settled() = 0;

  /// False, except in a simulation that shows what the safeguard is for.
  [[nodiscard]] bool removes(std::string_view safeguard) const {
    return rocketnet::internal::is_removed(worker.environment(), safeguard);
  }

  Worker& worker;
  const ClusterState& state;
  const Duration lease;
  BrokerId id = kNoBroker;
  bool draining = false;
  bool reads_metadata = true;  ///< Its last attempt to read the changes succeeded.
  std::uint64_t last_session = 0;

  // For the metrics.
  std::uint64_t terms_begun = 0;
  std::uint64_t truncations = 0;
  std::uint64_t mends = 0;
};

/// The next review of one partition. It costs nothing while none is wanted.
class Alarm {
 public:
  Alarm(Host& host, PartitionKey key) : host_(host), key_(key) {}

  /// Asks for a review no later than `when`.
  void set(Time when) {
    if (when >= due_) return;
    due_ = when;
    host_.review_at(key_, when);
  }
  /// Begins a review, which must ask again for whatever is not due yet.
  void clear_if_due(Time now) {
    if (now >= due_) due_ = Time::max();
  }

 private:
  Host& host_;
  const PartitionKey key_;
  Time due_ = Time::max();
};

/// The fewest replicas that the in-sync set may be shrunk to.
[[nodiscard]] inline std::size_t fewest_in_sync(const Host& host, const PartitionInfo& partition,
                                                const log::TopicConfig& config) {
  if (host.removes("majority")) return 1;
  const std::size_t replicas = partition.replicas.size() - partition.leaving.size();
  return std::max(majority(partition), std::min<std::size_t>(config.min_in_sync, replicas));
}

}  // namespace rbmq::internal::replication
