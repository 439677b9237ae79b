#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rocketbufs/rbmq_records.h"
#include "rocketbufs/runtime.h"

namespace rbmq {

struct TopicOptions {
  std::uint32_t partitions = 1;
  /// 0 for the default: 3, or as many as there are brokers.
  std::uint32_t replicas = 0;
  /// Records are kept for ever, unless one of these two is set. The size is for each partition.
  std::optional<Duration> retain_for{};
  std::optional<std::uint64_t> retain_bytes{};
  /// Keeps only the last record of each key.
  bool compact = false;
  /// Further settings, under Kafka's names, such as `max.message.bytes`.
  std::map<std::string, std::string> settings{};
};

struct BrokerDescription {
  std::int32_t id = 0;
  std::string address;
  std::string kafka_address;  ///< Empty if it has no Kafka port.
  bool alive = false;
  bool retiring = false;
  std::size_t replicas = 0;  ///< Of how many partitions it holds one.
  std::size_t leaders = 0;
};

/// What only a partition's leader knows.
struct PartitionExtent {
  Offset start_offset = 0;
  Offset end_offset = 0;  ///< Of the committed records.
  std::uint64_t bytes = 0;
};

struct PartitionDescription {
  std::optional<std::int32_t> leader;
  std::int32_t epoch = 0;
  std::vector<std::int32_t> replicas;
  std::vector<std::int32_t> in_sync;
  std::optional<PartitionExtent> extent;  ///< Empty if no leader answered.
};

/// One group's progress in one partition.
struct GroupDescription {
  std::string name;
  bool is_queue = false;  ///< A queue group, and not a consumer group of Kafka's clients.
  std::uint32_t members = 0;
  std::uint32_t partition = 0;
  Offset offset = 0;  ///< It has finished every record before this.
  /// How many offsets it has yet to finish. Empty if the partition's leader did not answer.
  std::optional<std::uint64_t> lag;
};

struct TopicDescription {
  std::string name;
  bool is_internal = false;
  std::map<std::string, std::string> settings;  ///< Those that differ from the defaults.
  std::vector<PartitionDescription> partitions;
  std::vector<GroupDescription> groups;
};

struct ClusterDescription {
  std::string id;
  std::vector<BrokerDescription> brokers;
  std::vector<TopicDescription> topics;  ///< By name.
  /// The brokers that did not answer, whose groups and extents are missing.
  std::vector<std::int32_t> silent_brokers;
};

/// Manages the stored topics of a broker, or of the cluster that it belongs to.
///
/// One thread at a time may use it, in the process that made it. Each call waits for up to
/// `Options::block_timeout`. Errors of all: kDenied, kTimeout (it may have taken effect), or why
/// the broker is gone; the next call then connects again.
class ROCKET_EXPORT TopicAdmin {
 public:
  /// Errors: those of `rocketnet::Worker::connect`; kUnsupported (it has no data directory).
  [[nodiscard]] static Result<TopicAdmin> connect(std::string_view address,
                                                  const rocketbufs::Options& options = {});
  TopicAdmin(TopicAdmin&&) noexcept = default;
  TopicAdmin& operator=(TopicAdmin&&) noexcept = default;
  ~TopicAdmin() = default;

  /// A name has up to 249 letters, digits, dots, hyphens and underscores.
  /// Errors: kInvalidArgument, kExists, kLimit.
  [[nodiscard]] Result<void> create(std::string_view topic, const TopicOptions& options = {});
  /// Deletes a topic and all its records. Errors: kNotFound, kInvalidArgument (it is internal).
  [[nodiscard]] Result<void> remove(std::string_view topic);
  /// The brokers and the topics, with no extents and no groups. It asks no other broker.
  [[nodiscard]] Result<ClusterDescription> list();
  /// One topic in full, or all if `topic` is empty. Errors: kNotFound.
  [[nodiscard]] Result<ClusterDescription> describe(std::string_view topic = {});
  /// Starts to move a broker's replicas to the others. Once `list` no longer shows it, it can be
  /// stopped for good. Errors: kNotFound, kInvalidArgument (too few brokers would be left).
  [[nodiscard]] Result<void> retire(std::int32_t broker);

 private:
  class ROCKET_HIDDEN Impl;
  explicit TopicAdmin(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

}  // namespace rbmq
