#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "rbmq/log/log_store.h"
#include "rbmq/replication/metadata.h"

// The metadata is a numbered series of changes, each a text. Every broker applies them in order.
// docs/rbmq-replication.md describes the format.

namespace rbmq::internal::replication {

using log::PartitionKey;
class Words;

inline constexpr std::size_t kDefaultReplicas = 3;
inline constexpr std::size_t kMaxReplicas = 9;
inline constexpr std::size_t kMaxTopicPartitions = 10'000;
inline constexpr std::size_t kMaxPartitions = 200'000;

struct HashPartitionKey {
  std::size_t operator()(const PartitionKey& key) const noexcept {
    return key.topic + static_cast<std::uint32_t>(key.index);
  }
};

[[nodiscard]] inline bool has(const std::vector<BrokerId>& brokers, BrokerId broker) {
  return std::ranges::find(brokers, broker) != brokers.end();
}
/// The replicas that are not leaving. The first is the preferred leader.
[[nodiscard]] std::vector<BrokerId> staying(const PartitionInfo& partition);
/// A majority of those.
[[nodiscard]] inline std::size_t majority(const PartitionInfo& partition) {
  return (partition.replicas.size() - partition.leaving.size()) / 2 + 1;
}
/// Whether it may be given replicas.
[[nodiscard]] inline bool stays(const BrokerInfo& broker) {
  return !broker.retiring && !broker.replaced;
}

/// Counts of partitions, kept up with each change so that nothing has to walk them all.
struct Loads {
  struct Load {
    std::int64_t held = 0;      ///< Also the replicas that are leaving.
    std::int64_t replicas = 0;  ///< Only those that stay.
    std::int64_t preferred = 0;
  };

  /// `sign` is 1 to add the partition, and -1 to take it away.
  void count(const PartitionInfo& partition, Placement placement, int sign);

  std::map<BrokerId, Load> of;
  std::int64_t partitions = 0;
  std::int64_t moving = 0;
  std::int64_t growable = 0;  ///< They have the default placement, and too few replicas.
};

/// What some changes have concerned.
struct Touched {
  std::vector<PartitionKey> partitions;  ///< Perhaps more than once.
  bool brokers = false;
  bool everything = false;
};

/// Whether the text is a snapshot, and not a change.
[[nodiscard]] bool is_snapshot(std::string_view text);

/// The metadata after some change, with its indexes.
class ClusterState {
 public:
  struct Topic {
    const std::string* name = nullptr;
    TopicInfo* info = nullptr;
    /// It is another object after each change of the settings.
    std::shared_ptr<const log::TopicConfig> config{};
  };

  ClusterState() = default;
  ClusterState(ClusterState&&) = default;
  ClusterState& operator=(ClusterState&&) = default;

  /// Applies the next change, or a snapshot, and ignores a change that it has had.
  /// Errors: kUnsupported (a later format), kLost (malformed or out of turn; it may have been
  /// applied in part).
  [[nodiscard]] Result<void> apply(std::string_view text, Touched& touched);
  [[nodiscard]] std::string snapshot() const;

  [[nodiscard]] std::uint64_t sequence() const { return sequence_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const Loads& loads() const { return loads_; }
  /// No broker has had this id, or a later one.
  [[nodiscard]] BrokerId next_broker() const { return next_broker_; }

  // Each of these three is null if there is none.
  [[nodiscard]] const BrokerInfo* broker(BrokerId id) const;
  [[nodiscard]] const Topic* topic(TopicId id) const;
  [[nodiscard]] const PartitionInfo* partition(PartitionKey key) const;
  [[nodiscard]] bool is_alive(BrokerId id) const { return broker(id) && broker(id)->alive; }
  /// Only the latest deletions are remembered.
  [[nodiscard]] bool was_deleted(TopicId id) const { return deleted_.contains(id); }
  [[nodiscard]] bool is_valid(const PartitionInfo& partition) const;

  /// For what no change records: whether it is alive, and the endpoints of one that is alone.
  [[nodiscard]] BrokerInfo& edit_broker(BrokerId id) { return metadata_.brokers.at(id); }

 private:
  [[nodiscard]] Result<void> apply_lines(std::string_view lines, Touched& touched);
  [[nodiscard]] bool apply_line(Words& words, Topic*& current, Touched& touched);
  [[nodiscard]] bool apply_broker(Words& words, Touched& touched);
  [[nodiscard]] Topic* apply_topic(Words& words, Touched& touched);
  [[nodiscard]] bool apply_partition(Words& words, TopicInfo& owner, Touched& touched);
  void apply_deletion(TopicId id, Touched& touched);

  std::uint64_t sequence_ = 0;
  BrokerId next_broker_ = 1;
  Metadata metadata_;
  std::unordered_map<TopicId, Topic> topics_;
  Loads loads_;
  std::deque<TopicId> deletions_;
  std::unordered_set<TopicId> deleted_;
};

/// The next change, while it is being written. `state` does not show what has been added.
class Draft {
 public:
  /// `nonce` tells it from an equal change that another broker makes.
  Draft(const ClusterState& state, std::uint64_t nonce);

  [[nodiscard]] const ClusterState& state() const { return state_; }
  /// These do show it.
  [[nodiscard]] const Loads& loads() const { return loads_; }
  [[nodiscard]] std::uint64_t sequence() const { return state_.sequence() + 1; }
  [[nodiscard]] bool empty() const { return text_.size() == header_bytes_; }
  /// The rest is left for the next change. One more topic still fits in a request to etcd.
  [[nodiscard]] bool full() const { return text_.size() >= 384 * kKiB; }
  [[nodiscard]] const std::string& text() const { return text_; }

  /// Notes that it changes a subject: a topic's name, or `kBrokers`. Whoever would decide on that
  /// subject must wait for the next draft.
  void claim(const std::string& subject) { claimed_.insert(subject); }
  [[nodiscard]] bool is_claimed(const std::string& subject) const {
    return claimed_.contains(subject);
  }
  static constexpr const char* kBrokers = "/brokers";
  [[nodiscard]] bool has_set(PartitionKey key) const { return partitions_.contains(key); }

  void found_cluster(std::string_view id);
  void set_broker(BrokerId id, const BrokerInfo& broker);
  /// It must hold no replica.
  void forget_broker(BrokerId id);
  /// Creates a topic or changes its settings. Its `partitions` are ignored.
  void set_topic(std::string_view name, const TopicInfo& topic);
  void delete_topic(TopicId id);
  /// The partition exists, or is its topic's next.
  void set_partition(PartitionKey key, Placement placement, const PartitionInfo& partition);

 private:
  const ClusterState& state_;
  Loads loads_;
  std::string text_;
  std::size_t header_bytes_;
  TopicId current_ = 0;
  std::set<std::string> claimed_;
  std::unordered_set<PartitionKey, HashPartitionKey> partitions_;
};

}  // namespace rbmq::internal::replication
