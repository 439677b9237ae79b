#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "rocketbufs/rbmq_records.h"
#include "rocketbufs/runtime.h"

// Durable queue groups, which share the records of a stored topic among any number of members.
//
// `address` is that of any broker of the cluster. A call that takes no timeout waits for up to
// `Options::block_timeout`.

namespace rbmq {

/// What a group is given when it is created. Those who join it later change nothing.
struct QueueGroupOptions {
  StartPosition from = StartPosition::earliest();
  /// A record that has failed this often goes to the dead-letter topic. With 0 none ever does.
  /// At most 10,000.
  std::uint32_t max_deliveries = 5;
  /// It is created when it is first needed. By default it is TOPIC-dead-letters.
  std::string dead_letter_topic{};
};

struct QueueMemberOptions {
  /// How many records it may hold unacknowledged, from 1 to 4,096.
  std::size_t prefetch = 64;
  /// A member that holds records, and neither settles one nor calls `extend` for this long, loses
  /// them to the others. It also loses one that it leaves open for this long after it has settled a
  /// later one. With 0 there is no limit.
  Duration ack_timeout = std::chrono::seconds(30);
  /// How long to keep trying while the group has no coordinator that it can reach.
  Duration reconnect_for = std::chrono::seconds(60);
  /// For the group, if this member is the one to create it.
  QueueGroupOptions group{};
};

/// A record that a member has been dealt.
struct QueueDelivery : StoredRecord {
  /// Names this delivery to the member that received it.
  std::uint64_t ticket = 0;
  /// If this is 0, no member has had the record before. Otherwise one may have handled it.
  std::uint32_t earlier_deliveries = 0;

  [[nodiscard]] bool redelivered() const { return earlier_deliveries > 0; }
};

/// A member of a durable queue group. It follows the group through restarts and failovers.
///
/// One thread at a time may call `receive`, `flush` and `leave`. Any thread may make the other
/// calls, even meanwhile. It keeps one thread of its own, which serves the connection between
/// calls. After `fork` it belongs to the parent, and the child's calls fail with kInvalidArgument.
class ROCKET_EXPORT QueueMember {
 public:
  /// Joins a group, and creates it if need be. Errors: kInvalidArgument, kDenied, kNotFound (the
  /// topic is not stored), kLimit, kTimeout, and those of `TopicAdmin::connect`.
  [[nodiscard]] static Result<QueueMember> join(std::string_view address, std::string_view topic,
                                                std::string_view group,
                                                const QueueMemberOptions& member = {},
                                                const rocketbufs::Options& options = {});
  QueueMember(QueueMember&&) noexcept = default;
  QueueMember& operator=(QueueMember&&) noexcept = default;
  /// Calls `leave` with `Options::linger`. During an exception it counts as a crash instead.
  ~QueueMember() = default;

  /// Waits for the next record, whose bytes are valid until the next `receive`. Errors: kTimeout,
  /// kWouldBlock (after `interrupt`); and for good kClosed (it has left), kNotFound (the topic or
  /// the group was deleted), or why the brokers are gone.
  [[nodiscard]] Result<QueueDelivery> receive(Duration timeout);

  // These three never wait. The first two do nothing for a ticket that either has been given.

  /// Finishes a record, in any order. It still counts after a timeout or a failover.
  void acknowledge(std::uint64_t ticket);
  /// Gives a record back as failed, to be delivered again after `delay`.
  void hand_back(std::uint64_t ticket, Duration delay = {});
  /// Restarts the `ack_timeout` of all that it holds.
  void extend();

  /// Returns once every acknowledgement and hand-back so far is committed. An acknowledged record
  /// is then never dealt again. Errors: kTimeout, and the final ones of `receive` but kClosed.
  [[nodiscard]] Result<void> flush(Duration timeout);
  /// Gives back all that it has not settled, which counts as no failure, and then does as `flush`.
  [[nodiscard]] Result<void> leave(Duration timeout);
  /// Makes the present or the next `receive` return, if it would have to wait.
  void interrupt();

 private:
  class ROCKET_HIDDEN Impl;
  explicit QueueMember(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

/// Makes a group before its first member comes. One that exists is left as it is.
/// Errors: those of `QueueMember::join`.
[[nodiscard]] ROCKET_EXPORT Result<void> create_queue_group(
    std::string_view address, std::string_view topic, std::string_view group,
    const QueueGroupOptions& settings = {}, const rocketbufs::Options& options = {});

/// Ends a group, and returns how many records it had not finished. The topic keeps them.
/// Errors: kDenied, kNotFound, kExists (it has a member, or such records and `discard` is false),
/// kTimeout, and those of `TopicAdmin::connect`.
[[nodiscard]] ROCKET_EXPORT Result<std::uint64_t> delete_queue_group(
    std::string_view address, std::string_view topic, std::string_view group, bool discard,
    const rocketbufs::Options& options = {});

}  // namespace rbmq
