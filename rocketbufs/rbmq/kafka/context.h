#pragma once

#include <map>

#include "base/byte_budget.h"
#include "rbmq/kafka/coordinator.h"
#include "rbmq/kafka/port.h"
#include "rbmq/kafka/sasl.h"

namespace rbmq::internal::kafka {

/// What all the connections of a port share. It outlives them.
struct Context {
  Context(Worker& home, replication::Node& joined, const PortOptions& options,
          const rocketnet::Secret& secret);

  /// The leader of a partition, for a client that believes in `epoch`, or -1 if it does not say.
  /// Errors: those of `Node::leader`; kFencedLeaderEpoch, kUnknownLeaderEpoch.
  [[nodiscard]] Outcome<std::shared_ptr<replication::Leader>> leader(Text topic,
                                                                     PartitionIndex partition,
                                                                     Epoch epoch = -1) const;
  /// Null if there is none.
  [[nodiscard]] const replication::TopicInfo* topic(Text name) const;
  /// The topics' names by their ids. It takes time in proportion to their number.
  [[nodiscard]] std::map<TopicId, Text> topic_names() const;

  Worker& worker;
  replication::Node& node;
  const bool creates_topics;
  /// The port listens on every interface, and has been given no address to advertise.
  bool guesses_host = false;

  Coordinator coordinator;
  SaslServer sasl;
  /// The memory of the requests that wait for their answers.
  rocketnet::internal::ByteBudget call_memory;

  // Where one response at a time is encoded.
  ByteQueue encoded;
  std::vector<Codec::Gap> gaps;

  std::array<std::uint64_t, 128> requests{};  ///< By their keys.
  std::uint64_t refused_batches = 0;
};

/// Not every client tries again after kOffsetNotAvailable, and all do after what this makes of it.
[[nodiscard]] constexpr Code as_leadership_error(Code code) {
  return code == Code::kOffsetNotAvailable ? Code::kNotLeaderOrFollower : code;
}

}  // namespace rbmq::internal::kafka
