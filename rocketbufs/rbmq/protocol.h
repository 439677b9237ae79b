#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/inherited.h"
#include "rocketbufs/rbmq.h"

// What clients and the broker say to each other in control messages.

namespace rbmq::internal {

using rocketbufs::bid_t;
using rocketbufs::internal::abandon_if_inherited;
using rocketbufs::internal::fail_inherited;
using rocketbufs::internal::ForkDetector;
using rocketnet::fail;

inline constexpr std::string_view kPublisherTag = "rbmq/2 publisher";
inline constexpr std::string_view kSubscriberTag = "rbmq/2 subscriber";
inline constexpr std::string_view kObserverTag = "rbmq/2 observer";

/// Starts each delivery from a queue. The topic's name follows, and then the message. One
/// with no topic only tells of messages that were dropped.
struct Envelope {
  std::uint64_t missed = 0;  ///< Messages dropped just before this one.
  std::uint32_t ticket = 0;  ///< What a group's member acknowledges.
  std::uint16_t topic_bytes = 0;
  std::uint16_t redelivered = 0;
};
static_assert(sizeof(Envelope) == 16);

inline constexpr auto kQueueRingSize =
    rocketbufs::RingSize::elastic(sizeof(Envelope) + kMaxTopicBytes + kMaxMessageBytes);
inline constexpr auto kRingSize = rocketbufs::RingSize::elastic(kMaxMessageBytes);

/// A client has no more questions open, and the broker leaves out news once so much is unread.
/// Together they keep the answers within RocketBufs' window for control messages.
inline constexpr std::size_t kMaxOpenQuestions = 8192;
inline constexpr std::size_t kMaxUnreadNewsBytes = rocketbufs::kMiB;

/// A publisher with no more topics than this keeps them open while they are quiet.
inline constexpr std::size_t kFewTopics = 16;

enum class Verb : std::uint32_t {
  // From a publisher, which numbers its own topics.
  kOpen = 1,    ///< Buffer `bid` is the topic named in the text.
  kAwait = 2,   ///< Answer when `bid` has `value` subscribers.
  kCancel = 3,  ///< Answer the kAwait whose request is `value` now. Not answered itself.
  kClose = 15,  ///< Undoes the kOpen of `bid`, all of whose messages are confirmed. Not answered.
  // From a subscriber, which uses the broker's numbers.
  kJoin = 4,    ///< Answer with the `bid` of the topic named in the text.
  kSync = 5,    ///< Answer, which shows that all said before is in force. Publishers use it too.
  kLeave = 6,   ///< Undoes one kJoin or kQueue. Not answered.
  kQueue = 11,  ///< Answer with the `bid` of a queue, as `QueueRequest` describes it.
  kAcknowledge = 12,  ///< The ticket `value` of `bid`. Not answered.
  kKeepAlive = 16,    ///< Not answered.
  kDrain = 17,        ///< Send what is queued, and then close the connection.
  // From an observer.
  kReport = 13,       ///< Answer with the totals, after a kEntry for each entry.
  kCreateGroup = 18,  ///< The text is as for kQueue.
  kDeleteGroup = 19,  ///< Likewise; with a `value` of 1, messages and all. Answer with their count.
  // From the broker.
  kWelcome = 7,  ///< `bid` and `value` are random, and tell one run of a broker from another.
  kDone = 8,
  kRefused = 9,  ///< `value` is an `Errc`, and the text its message. If `bid` is 1, ask again soon.
  kPeerLost = 10,  ///< A client at the other end of `bid` died. The error is as in kRefused.
  kEntry = 14,
  kSuspend = 20,  ///< A full group refuses the publisher's `bid`. The error is as in kRefused.
  kResume = 21,   ///< Undoes every kSuspend.
  kCrowded = 22,  ///< There is no room for another topic, so close those that are not in use.
};

struct ControlMessage {
  Verb verb;
  std::uint32_t request = 0;  ///< An answer repeats its request's.
  bid_t bid = 0;
  std::uint32_t value = 0;
  std::string text{};

  [[nodiscard]] static ControlMessage of_error(Verb verb, const Error& error);
  [[nodiscard]] Error error() const;
};

[[nodiscard]] std::string to_bytes(const ControlMessage& note);
[[nodiscard]] std::optional<ControlMessage> parse_note(Bytes bytes);

/// A subscription that needs a queue. In its note, `bid` is the prefetch, `value` the choice, and
/// the text the pattern, the group and the milliseconds of `ack_timeout`, with spaces between.
struct QueueRequest {
  std::string pattern;
  SubscribeOptions options;

  /// Errors: kInvalidArgument.
  [[nodiscard]] Result<void> check() const;
  [[nodiscard]] ControlMessage note(Verb verb = Verb::kQueue) const;
  [[nodiscard]] static Result<QueueRequest> parse(const ControlMessage& note);
};

struct QueuedMessage {
  Envelope envelope;
  std::string_view topic;
  Bytes bytes;

  [[nodiscard]] std::size_t size() const { return sizeof envelope + topic.size() + bytes.size(); }
  /// `to` has room for `size()`.
  void write(std::byte* to) const;
  /// The one that fills `delivery`.
  [[nodiscard]] static std::optional<QueuedMessage> parse(Bytes delivery);
};

/// A report as the broker sends it. The last note is the answer.
[[nodiscard]] std::vector<ControlMessage> to_notes(const Broker::Report& report);
/// False if the note is malformed.
[[nodiscard]] bool add_to_report(Broker::Report& report, const ControlMessage& note);

}  // namespace rbmq::internal
