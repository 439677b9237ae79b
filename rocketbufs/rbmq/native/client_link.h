#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "rbmq/common/authorizer.h"
#include "rbmq/native/protocol.h"
#include "rbmq/replication/node.h"

namespace rbmq::internal::native {

class Tail;

/// A topic, a partition, and the `Rights::identity` of its readers. A mapping cannot be taken back,
/// so a ring is shared only by readers that lose their right at the same moment. It then has no
/// reader left, and is never written again.
using TailKey = std::tuple<TopicId, std::uint32_t, std::uint64_t>;

/// What all of a broker's native clients share. It belongs to the node's worker.
struct ServiceContext {
  using ByteBudget = rocketnet::internal::ByteBudget;

  /// For the state of one client in one partition, of which there may be this many in all.
  static constexpr std::size_t kMaxAttempts = 500'000;

  Worker& worker;
  replication::Node& node;
  /// Has the service look for clients that hold `unsent` and do not read, and then notify `memory`.
  std::function<void()> on_short_of_memory;

  ByteBudget arriving{256 * kMiB};  ///< Producers' rings, and batches that have come in part.
  ByteBudget unsent{128 * kMiB};
  ByteBudget rings{128 * kMiB};
  ByteBudget attempts{kMaxAttempts};
  /// Those that wait for `unsent` observe it, and take their turns in order.
  Signal memory{};
  bool is_giving_turns = false;
  bool is_draining = false;
  std::map<TailKey, std::weak_ptr<Tail>> tails{};

  std::size_t uncommitted_batches = 0;
  std::size_t ring_readers = 0;
  std::uint64_t batches_appended = 0;
  std::uint64_t bytes_appended = 0;
  std::uint64_t batches_refused = 0;
  std::uint64_t bytes_pushed = 0;
  std::uint64_t bytes_to_rings = 0;
  std::uint64_t wakes = 0;
};

/// The broker's end of one client's connection, and the topic that it has opened.
class ClientLink {
 public:
  ClientLink(ServiceContext& context, rocketnet::Connection connection,
             MessageLink::Handler& handler);

  [[nodiscard]] ServiceContext& context() const { return context_; }
  [[nodiscard]] MessageLink& link() const { return *link_; }
  [[nodiscard]] Authorizer authorizer() const { return Authorizer::of(link_->connection()); }

  void open(std::string topic, TopicId id);
  [[nodiscard]] const std::string& topic() const { return topic_; }
  [[nodiscard]] TailKey tail_key(std::uint32_t partition) const;
  /// The topic, unless it has been deleted since it was opened.
  [[nodiscard]] const replication::TopicInfo* find_topic() const;
  [[nodiscard]] bool has_partition(std::uint32_t partition) const;
  /// The only way to a log. Errors: kTopicAuthorizationFailed, and those of `Node::leader`.
  [[nodiscard]] Outcome<std::shared_ptr<replication::Leader>> find_leader(
      Right needed, std::uint32_t partition) const;
  /// Counts the state for one more partition. Errors: kPolicyViolation.
  [[nodiscard]] Outcome<void> add_attempt();

  void send(Message type, const Head& head, Bytes payload = {},
            const std::shared_ptr<const void>& owner = nullptr);
  void send_refusal(std::uint32_t partition, std::uint32_t attempt, const Refusal& why);
  /// Counts a read from the disk with what is unsent.
  void set_reading(std::size_t bytes);
  void on_room();

  /// Whether it goes on asking though it does not read the answers.
  [[nodiscard]] bool is_flooding() const;
  /// Whether it has held a share of the budget and read nothing, for `time`.
  [[nodiscard]] bool has_held_memory_for(Duration time);

 private:
  void update_charge();

  ServiceContext& context_;
  std::string topic_;
  TopicId topic_id_ = 0;
  rocketnet::internal::ByteBudget::Charge attempts_;
  rocketnet::internal::ByteBudget::Charge unsent_;
  std::size_t reading_bytes_ = 0;
  std::size_t unsent_record_bytes_ = 0;
  std::size_t last_unsent_bytes_ = 0;
  std::optional<Time> full_since_;  ///< Or since it was last seen to have read.
  const std::unique_ptr<MessageLink> link_;
};

}  // namespace rbmq::internal::native
