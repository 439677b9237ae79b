#pragma once

#include <string>
#include <vector>

#include "rbmq/common/outcome.h"
#include "rocketbufs/rbmq_topics.h"

// The requests that manage stored topics. A caller has one open at a time, and each payload is
// JSON.

namespace rbmq::internal::admin {

enum class MessageType : std::uint16_t {
  kCreate = 1,
  kRemove = 2,
  kList = 3,
  kDescribe = 4,
  kRetire = 5,
  kDescribeShare = 6,  ///< From another broker. Answered with a `Share`.
  kDone = 7,
  kRefused = 8,  ///< The head is a `Code`, and the payload its message.
};

inline constexpr std::size_t kMaxRequestBytes = 64 * kKiB;
inline constexpr std::size_t kMaxReplyBytes = 256 * kMiB;

/// Each type of request uses the fields that it needs.
struct Request {
  std::string topic{};
  std::int32_t partitions = -1;
  std::int32_t replicas = -1;
  ConfigMap config{};
  BrokerId broker = kNoBroker;
};

/// What only one broker knows: the partitions that it leads, and the groups that it coordinates.
struct Share {
  struct Partition {
    std::string topic;
    PartitionIndex index = 0;
    PartitionExtent extent;
  };
  struct Group {
    std::string topic;
    GroupDescription progress;
    std::uint64_t finished_beyond = 0;
  };

  std::vector<Partition> partitions;
  std::vector<Group> groups;
};

/// For `Request`, `Share` and `ClusterDescription`.
template <class T>
[[nodiscard]] std::string pack(const T& value);
/// Errors: kInvalidRequest.
template <class T>
[[nodiscard]] Outcome<T> unpack(Bytes payload);

/// The payload of a kDone, or the refusal of any other reply.
[[nodiscard]] Outcome<Bytes> read_reply(std::uint16_t type, Bytes head, Bytes payload);

}  // namespace rbmq::internal::admin
