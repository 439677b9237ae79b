#pragma once

#include "base/byte_budget.h"
#include "base/check.h"
#include "base/codec.h"
#include "base/queue.h"
#include "base/scoped.h"
#include "core/fork_support.h"
#include "rocketbufs/types.h"

namespace rocketbufs::internal {

using rocketnet::Clock;
using rocketnet::deadline_after;
using rocketnet::fail;
using rocketnet::format_size;
using rocketnet::internal::ByteBudget;
using rocketnet::internal::ByteQueue;
using rocketnet::internal::encode;
using rocketnet::internal::Queue;
using rocketnet::internal::Scoped;
using rocketnet::internal::take;

/// A position between two deliveries of a stream, as the deliveries and the bytes before it.
struct StreamPosition {
  std::uint64_t seq = 0;
  std::uint64_t byte = 0;
};

inline buf_segment make_segment(bid_t bid, std::uint64_t position, MutableBytes bytes) {
  return {.vecs = {{bytes.data(), bytes.size()}, {}},
          .vec_count = 1,
          .bid = bid,
          .position = position,
          .problem = ""};
}

inline buf_segment failed_segment(Errc code, rocketnet::Literal literal) {
  return {.code = code, .problem = literal};
}

inline Result<void> check_ring_size(RingSize size) {
  if (size.bytes > 0 && size.bytes <= kMaxRingBytes) return {};
  return fail(Errc::kInvalidArgument, "a ring's size must be between 1 byte and 1 GiB");
}

}  // namespace rocketbufs::internal
