#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "rbmq/common/service.h"
#include "rbmq/log/partition_log.h"
#include "rbmq/replication/metadata.h"

namespace rocketnet::cluster {
class CoordinationStore;
}
namespace rocketnet::storage {
class FileSystem;
}

namespace rbmq::internal::replication {

/// One term of this broker as the leader of one partition. Once the term has ended, `status` fails
/// for good and the offsets stay as they were. So an append is committed if and only if the same
/// object's `committed` reaches its end.
///
/// It belongs to the node's worker, and may outlive the node. Callbacks and signals run in a later
/// poll, never inside the call that caused them.
class Leader {
 public:
  Leader() = default;
  Leader(const Leader&) = delete;
  Leader& operator=(const Leader&) = delete;
  virtual ~Leader() = default;

  /// Errors: kNotLeaderOrFollower, kUnknownTopicOrPartition (the topic was deleted).
  [[nodiscard]] virtual const Outcome<void>& status() const = 0;
  /// Fails while what has been appended cannot be committed, so that those who wait for that can be
  /// told. It may be committed later all the same. Errors: those of `status`; kStorageError,
  /// kNotEnoughReplicasAfterAppend.
  [[nodiscard]] virtual Outcome<void> can_commit() const = 0;
  /// Notified when `start_offset`, `committed`, `status` or `can_commit` has changed.
  [[nodiscard]] virtual Signal& changed() = 0;

  [[nodiscard]] virtual Epoch epoch() const = 0;
  [[nodiscard]] virtual Offset start_offset() const = 0;
  /// Every in-sync replica has the records before this. It is never less than an earlier leader's.
  [[nodiscard]] virtual Offset committed() const = 0;
  [[nodiscard]] virtual Offset end_offset() const = 0;
  [[nodiscard]] virtual std::uint64_t size_bytes() const = 0;
  [[nodiscard]] virtual const log::TopicConfig& config() const = 0;

  /// As `PartitionLog::append`. The caller heeds `Node::has_room`.
  /// Errors: also those of `status`, and kNotEnoughReplicas.
  [[nodiscard]] virtual Outcome<log::Appended> append(Bytes batch) = 0;

  // These are `PartitionLog`'s, with `committed` as the limit. A call that is open when the term
  // ends fails with `status`.
  [[nodiscard]] virtual std::optional<log::Slice> try_read(Offset from, std::size_t max_bytes) = 0;
  [[nodiscard]] virtual Pending read(Offset from, std::size_t max_bytes,
                                     std::function<void(Outcome<log::Slice>)> done) = 0;
  [[nodiscard]] virtual Pending find_time(Millis time,
                                          std::function<void(log::PartitionLog::Found)> done) = 0;
  [[nodiscard]] virtual log::EpochEnd end_of_epoch(Epoch epoch) const = 0;

  /// Deletes the records before `offset` on every in-sync replica, and gives the new start.
  /// Errors: those of `status`; kOffsetOutOfRange (it is past `committed`), kRequestTimedOut.
  [[nodiscard]] virtual Pending delete_before(Offset offset,
                                              std::function<void(Outcome<Offset>)> done) = 0;
};

struct TopicRequest {
  std::string name;
  std::int32_t partitions = -1;  ///< -1 for the default, which is 1.
  std::int32_t replicas = -1;    ///< -1 for the default: 3, or as many as there are brokers.
  /// Each partition's brokers, in place of those two.
  std::vector<std::vector<BrokerId>> assignment{};
  ConfigMap config{};
  bool is_internal = false;
  bool validate_only = false;
};

struct NodeOptions {
  rocketnet::storage::FileSystem* file_system = nullptr;  ///< It must outlive the node.
  std::string data_dir{};
  std::optional<Duration> sync_interval{};  ///< As `log::StoreOptions`'s.
  Endpoints endpoints{};
  rocketnet::NetworkOptions network{};  ///< For calling other brokers.
  std::string cluster_name = "rbmq";
  std::chrono::seconds lease{2};
};

/// A broker's part in keeping stored topics: its data directory, its replicas, and its view of the
/// cluster. It takes the connections of other brokers. `drain` hands over what it leads, and then
/// closes its logs; its errors other than kWouldBlock are final.
///
/// It belongs to its worker, which drives it. Callbacks and signals run in a later poll, never
/// inside the call that caused them, and every call ends within a time limit.
class Node : public LinkService {
 public:
  /// Locks and recovers the data directory, which blocks. Without a `store`, the broker is alone
  /// and keeps its metadata there too. Errors: kInvalidArgument, kExists (in use), kLost (damaged),
  /// kUnsupported (of a later format), and those of `FileSystem`.
  [[nodiscard]] static Result<std::unique_ptr<Node>> open(
      Worker& worker, const NodeOptions& options,
      std::unique_ptr<rocketnet::cluster::CoordinationStore> store);

  /// Succeeds once `id` and `metadata` are known. Errors: kWouldBlock until then; others for good.
  [[nodiscard]] virtual const Result<void>& joined() const = 0;
  [[nodiscard]] virtual BrokerId id() const = 0;
  /// It lacks this broker itself once that has been retired.
  [[nodiscard]] virtual const Metadata& metadata() const = 0;
  /// Notified when `joined` or `metadata` has changed, or a term as a leader has begun or ended.
  [[nodiscard]] virtual Signal& changed() = 0;
  /// Fails while the disk is full or has failed, a log is damaged, or etcd is out of reach.
  [[nodiscard]] virtual Result<void> check_health() const = 0;

  /// Whether the other brokers have probably gone on without this one, so that `metadata` would
  /// mislead a client. It is false while etcd is merely down for all.
  [[nodiscard]] virtual bool is_out_of_date() const { return false; }

  /// Errors: kUnknownTopicOrPartition, kNotLeaderOrFollower, kOffsetNotAvailable (it has just begun
  /// to lead, and has yet to learn what is committed).
  [[nodiscard]] virtual Outcome<std::shared_ptr<Leader>> leader(std::string_view topic,
                                                                PartitionIndex partition) = 0;
  /// False while so much waits for the disk that producers should wait too.
  [[nodiscard]] virtual bool has_room() const = 0;
  /// Notified when `has_room` holds again.
  [[nodiscard]] virtual Signal& room() = 0;

  // Any broker takes these. After a success, this broker's `metadata` shows the change, and so does
  // that of every broker that it can reach. Errors of all: kRequestTimedOut (it may take effect),
  // kStorageError, kPolicyViolation (past a limit).
  using Done = std::function<void(Outcome<void>)>;

  /// Errors: kInvalidTopic, kTopicAlreadyExists, kInvalidPartitions, kInvalidReplicationFactor,
  /// kInvalidReplicaAssignment, kInvalidConfig.
  [[nodiscard]] virtual Pending create_topic(TopicRequest request, Done done) = 0;
  /// Errors of these four: kUnknownTopicOrPartition, kInvalidTopic (it is internal).
  [[nodiscard]] virtual Pending delete_topic(std::string name, Done done) = 0;
  /// The same, only if the topic of that name still has this id. Errors: also kUnknownTopicId.
  [[nodiscard]] virtual Pending delete_topic_if(std::string name, TopicId /*id*/, Done done) {
    return delete_topic(std::move(name), std::move(done));
  }
  /// `request.partitions` is the new total. An `assignment` is for the new partitions alone.
  [[nodiscard]] virtual Pending add_partitions(TopicRequest request, Done done) = 0;
  /// Runs `edit` on the latest settings, and again if those change first.
  [[nodiscard]] virtual Pending change_config(std::string name,
                                              std::function<Outcome<void>(ConfigMap&)> edit,
                                              bool validate_only, Done done) = 0;
  /// Starts to move a broker's replicas to the others. It leaves `metadata` once it has none.
  /// Errors: kBrokerIdNotRegistered, kInvalidReplicationFactor (too few would be left).
  [[nodiscard]] virtual Pending retire(BrokerId broker, Done done) = 0;
};

}  // namespace rbmq::internal::replication
