#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/byte_budget.h"
#include "base/queue.h"
#include "core/fork_support.h"
#include "rocketbufs/rbmq.h"

// RBMQ's protocol between clients and the broker, carried in RocketBufs' control messages.

namespace rbmq::internal {

using rocketbufs::bid_t;
using rocketbufs::internal::fail_inherited;
using rocketbufs::internal::ForkDetector;
using rocketbufs::internal::make_fork_safe;
using rocketnet::fail;
using rocketnet::internal::ByteBudget;

inline constexpr std::string_view kPublisherTag = "rbmq/2 publisher";
inline constexpr std::string_view kSubscriberTag = "rbmq/2 subscriber";
inline constexpr std::string_view kAdminTag = "rbmq/2 observer";

/// The header of each delivery from a queue. The topic's name follows, then any details of a stored
/// record, and then the payload. One with no topic only reports missed messages.
struct Envelope {
  std::uint64_t missed = 0;  ///< Messages dropped just before this one.
  std::uint32_t ticket = 0;  ///< What a group's member acknowledges.
  std::uint16_t topic_bytes = 0;
  std::uint8_t redelivered = 0;
  std::uint8_t has_details = 0;  ///< Only for a subscription that asked for them.
};
static_assert(sizeof(Envelope) == 16);

/// From this value up, `Envelope::missed` means that their number is unknown.
inline constexpr std::uint64_t kUnknownGap = std::uint64_t{1} << 63;
/// The bit that marks the tickets of a durable group's records.
inline constexpr std::uint32_t kDurableTicket = 1U << 31;
inline constexpr std::size_t kMaxDetailBytes = 2 * rocketbufs::kMiB;

inline constexpr auto kQueueRingSize = rocketbufs::RingSize::elastic(
    sizeof(Envelope) + kMaxTopicBytes + kMaxDetailBytes + kMaxMessageBytes);
inline constexpr auto kRingSize = rocketbufs::RingSize::elastic(kMaxMessageBytes);

/// The limits on a client's open requests, and on its unread bytes before notices are dropped.
/// Together they keep the replies within RocketBufs' window for control messages.
inline constexpr std::size_t kMaxOpenRequests = 8192;
inline constexpr std::size_t kMaxUnreadNoticeBytes = rocketbufs::kMiB;

/// The number of topics up to which a publisher keeps idle ones open.
inline constexpr std::size_t kFewTopics = 16;

enum class Opcode : std::uint32_t {
  // From a publisher, which chooses its own topics' ids.
  kOpenTopic = 1,         ///< Makes buffer `bid` the topic named in the text.
  kAwaitSubscribers = 2,  ///< Answered when `bid` has `value` subscribers.
  kCancel = 3,       ///< Ends the kAwaitSubscribers whose request id is `value`. It has no reply.
  kCloseTopic = 15,  ///< Closes `bid`, all of whose messages are confirmed. It has no reply.
  // From a subscriber, which uses the broker's ids.
  kJoinTopic = 4,  ///< Answered with the `bid` of the topic named in the text.
  /// A barrier: its reply shows that all before it is applied. Publishers use it too. With a text,
  /// it only asks whether that topic is stored, and the reply's `bid` is 1 if so.
  kSync = 5,
  kLeave = 6,  ///< Undoes one kJoinTopic or kJoinQueue. It has no reply.
  /// Answered with the `bid` of the queue that a `QueueRequest` describes, and a `value` of 1 if it
  /// is a durable group's.
  kJoinQueue = 11,
  kAcknowledge = 12,  ///< Acknowledges the ticket `value` of `bid`. It has no reply.
  kKeepAlive = 16,    ///< It has no reply.
  kDrain = 17,        ///< Asks the broker to send what is queued, and then close the connection.
  // From an admin client.
  /// Answered with the totals, after a kReportEntry for each entry. A `value` of 1 in the reply
  /// means that the totals are withheld.
  kReport = 13,
  kCreateGroup = 18,  ///< The text is as for kJoinQueue.
  kDeleteGroup = 19,  ///< Likewise. A `value` of 1 discards its messages; the reply counts them.
  // From the broker.
  kWelcome = 7,  ///< `bid` and `value` are random, and identify this run of the broker.
  kDone = 8,
  kRefused = 9,  ///< `value` is an `Errc` and the text its message. A `bid` of 1 means retry soon.
  kPeerLost = 10,  ///< A client at the other end of `bid` died. The error is as in kRefused.
  kReportEntry = 14,
  kSuspend = 20,  ///< A full group refuses the publisher's `bid`. The error is as in kRefused.
  kResume = 21,   ///< Undoes every kSuspend.
  kReleaseTopics = 22,  ///< Asks a publisher to close its unused topics, to make room.
};

struct ControlMessage {
  Opcode opcode;
  std::uint32_t request_id = 0;  ///< A reply repeats its request's id. 0 expects no reply.
  bid_t bid = 0;
  std::uint32_t value = 0;
  std::string text{};

  [[nodiscard]] static ControlMessage of_error(Opcode opcode, const Error& error);
  [[nodiscard]] Error error() const;
};

[[nodiscard]] std::string to_bytes(const ControlMessage& message);
[[nodiscard]] std::optional<ControlMessage> parse_control_message(Bytes bytes);

/// A subscription that needs a queue. In its message, `bid` is the prefetch, `value` is
/// `when_slow`, and the text is the pattern, the group and `ack_timeout` in milliseconds, separated
/// by spaces. The word `records` or `announce` may follow.
struct QueueRequest {
  std::string pattern;
  SubscribeOptions options;
  bool only_announces = false;  ///< It is for `Subscriber::announce`.

  /// Checks the pattern and options. Errors: kInvalidArgument.
  [[nodiscard]] Result<void> check() const;
  [[nodiscard]] ControlMessage to_message(Opcode opcode = Opcode::kJoinQueue) const;
  [[nodiscard]] static Result<QueueRequest> parse(const ControlMessage& message);
};

struct QueuedMessage {
  Envelope envelope;
  std::string_view topic;
  Bytes bytes;
  Bytes details{};  ///< Of a stored record, from `write_details`.

  [[nodiscard]] std::size_t size() const {
    return sizeof envelope + topic.size() + details.size() + bytes.size();
  }
  /// Encodes the message into `to`, which has room for `size()` bytes.
  void write(std::byte* to) const;
  /// Decodes the message that fills `delivery`.
  [[nodiscard]] static std::optional<QueuedMessage> parse(Bytes delivery);
};

/// Encodes a record's key, headers, time and place in `buffer`, which it empties first.
[[nodiscard]] Bytes write_details(const StoredRecord& record,
                                  rocketnet::internal::ByteQueue& buffer);
/// Decodes a message that has details. The record points into it and into `headers`.
[[nodiscard]] std::optional<StoredRecord> read_details(const QueuedMessage& message,
                                                       std::vector<Header>& headers);

/// Encodes a report for sending. The last message is the reply.
[[nodiscard]] std::vector<ControlMessage> to_messages(const Broker::Report& report);
/// Decodes one message of a report. Returns false if it is malformed.
[[nodiscard]] bool add_to_report(Broker::Report& report, const ControlMessage& message);

}  // namespace rbmq::internal
