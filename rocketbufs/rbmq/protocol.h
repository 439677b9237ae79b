#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "rocketbufs/rbmq.h"

// What clients and the broker say to each other in control messages.

namespace rbmq::internal {

using rocketbufs::bid_t;
using rocketnet::fail;

inline constexpr std::string_view kPublisherTag = "rbmq/1 publisher";
inline constexpr std::string_view kSubscriberTag = "rbmq/1 subscriber";
inline constexpr auto kRingSize = rocketbufs::RingSize::elastic(kMaxMessageBytes);

enum class Verb : std::uint32_t {
  // From a publisher, which numbers its own topics.
  kOpen = 1,    ///< Buffer `bid` is the topic named in the text.
  kAwait = 2,   ///< Answer when `bid` has `value` subscribers.
  kCancel = 3,  ///< Forget the kAwait whose request is `value`. Not answered.
  // From a subscriber, which uses the broker's numbers.
  kJoin = 4,   ///< Answer with the `bid` of the topic named in the text.
  kSync = 5,   ///< Answer, which shows that all said before is in force.
  kLeave = 6,  ///< Not answered.
  // From the broker.
  kWelcome = 7,
  kDone = 8,
  kRefused = 9,    ///< `value` is an `Errc`, and the text its message.
  kPeerLost = 10,  ///< A client at the other end of `bid` died. The error is as in kRefused.
};

struct Note {
  Verb verb;
  std::uint32_t request = 0;  ///< An answer repeats its request's.
  bid_t bid = 0;
  std::uint32_t value = 0;
  std::string text{};

  [[nodiscard]] static Note of_error(Verb verb, const Error& error);
  [[nodiscard]] Error error() const;
};

[[nodiscard]] std::string to_bytes(const Note& note);
[[nodiscard]] std::optional<Note> parse_note(Bytes bytes);

/// Errors: kInvalidArgument.
[[nodiscard]] Result<void> check_topic(std::string_view name);

/// Lets a map of strings be searched by `string_view`.
struct NameHash : std::hash<std::string_view> {
  using is_transparent = void;
};

}  // namespace rbmq::internal
