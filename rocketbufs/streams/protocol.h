#pragma once

#include <optional>
#include <string>

#include "core/common.h"
#include "rocketbufs/rocketbufs.h"
#include "rocketbufs/streams.h"
#include "rocketnet/log.h"

// The protocol between nodes, carried in RocketBufs' control messages. The downstream node
// connects, and acknowledges each message with an empty one.

namespace rs::internal {

using rocketbufs::bid_t;
using rocketbufs::Connection;
using rocketnet::Clock;
using rocketnet::fail;
using rocketnet::format_size;
using rocketnet::log;
using rocketnet::LogLevel;
using rocketnet::quote;
using rocketnet::internal::ByteBudget;
using rocketnet::internal::encode;
using rocketnet::internal::take;

/// The start of a downstream node's connection tag. Its name follows.
inline constexpr std::string_view kTagPrefix = "rocketstreams/2 ";
/// What a refusal names for a node that may read nothing at all.
inline constexpr std::string_view kAnyStream = "any stream";
/// The limit on relaying, which stops a stream from circling among relays that follow one another.
inline constexpr std::uint16_t kMaxHops = 16;

enum class Opcode : std::uint16_t {
  kOffer = 1,     ///< `amount` is the ring's size. The stream's name follows.
  kWithdraw = 2,  ///< `amount` is how many chunks there were, since the message may overtake them.
  kRouteOn = 3,
  kRouteOff = 4,
};

struct ControlMessage {
  Opcode opcode = Opcode::kOffer;
  std::uint16_t hops = 0;  ///< Relays between the stream's creator and the receiver.
  bid_t bid = 0;
  RsId stream = 0;
  std::uint64_t amount = 0;
};
static_assert(sizeof(ControlMessage) == 24);

struct StreamOffer {
  ControlMessage message{};
  std::string name{};
};

inline Result<void> check_name(std::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameBytes && name.find('\0') == std::string_view::npos) {
    return {};
  }
  return fail(Errc::kInvalidArgument, "a name must have 1 to 200 bytes, none of them zero");
}

inline rocketbufs::buf_segment segment_of(const RsChunk& chunk, bid_t bid) {
  return rocketbufs::internal::make_segment(bid, chunk.position,
                                            {static_cast<std::byte*>(chunk.data), chunk.size});
}

}  // namespace rs::internal
