#pragma once

#include <cstddef>
#include <cstdint>

#include "rocketnet/rpc.h"

namespace rocketnet::internal {

enum class RpcKind : std::uint32_t { kRequest = 1, kReply = 2, kFailure = 3 };

/// Begins each message. The body follows: for kFailure, the error's text.
struct RpcHeader {
  std::uint64_t id;  ///< Chosen by the caller, and repeated in the answer.
  RpcKind kind;
  std::uint32_t number;  ///< A request's method, or a failure's `Errc`.
};
static_assert(sizeof(RpcHeader) == kMaxSendBytes - kMaxRpcBytes);

/// No two open calls of one caller share a slot, so both ends find a call without a search, and a
/// caller with too many is caught reusing one.
constexpr std::size_t slot_of(std::uint64_t id) { return id % kMaxOpenCalls; }

}  // namespace rocketnet::internal
