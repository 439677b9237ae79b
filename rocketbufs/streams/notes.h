#pragma once

#include <optional>
#include <string>

#include "base/codec.h"
#include "rocketbufs/rocketbufs.h"
#include "rocketbufs/streams.h"
#include "rocketnet/log.h"

// What nodes tell one another, in RocketBufs' control messages. The node downstream calls, and
// answers each note with an empty message.

namespace rs::internal {

using rocketbufs::bid_t;
using rocketbufs::Connection;
using rocketnet::Clock;
using rocketnet::fail;
using rocketnet::format_size;
using rocketnet::log;
using rocketnet::LogLevel;
using rocketnet::quote;
using rocketnet::internal::encode;
using rocketnet::internal::take;

/// The caller's tag is this and then its node's name.
inline constexpr std::string_view kTagPrefix = "rocketstreams/2 ";
/// Ends the wandering of a stream among relays that follow one another in a circle.
inline constexpr std::uint16_t kMaxHops = 16;

enum class Verb : std::uint16_t {
  kOffer = 1,     ///< `amount` is the ring's size. The stream's name follows.
  kWithdraw = 2,  ///< `amount` is how many chunks there were, since the note may overtake them.
  kRouteOn = 3,
  kRouteOff = 4,
};

struct Note {
  Verb verb = Verb::kOffer;
  std::uint16_t hops = 0;  ///< Relays between the stream's creator and the receiver.
  bid_t bid = 0;
  RsId stream = 0;
  std::uint64_t amount = 0;
};
static_assert(sizeof(Note) == 24);

struct Offer {
  Note note{};
  std::string name{};
};

inline Result<void> check_name(std::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameBytes && name.find('\0') == std::string_view::npos) {
    return {};
  }
  return fail(Errc::kInvalidArgument, "a name must have 1 to 200 bytes, none of them zero");
}

inline rocketbufs::buf_segment segment_of(const RsChunk& chunk, bid_t bid) {
  return {.vecs = {{chunk.data, chunk.size}, {}},
          .vec_count = 1,
          .bid = bid,
          .position = chunk.position};
}

}  // namespace rs::internal
