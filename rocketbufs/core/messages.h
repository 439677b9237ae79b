#pragma once

#include <cstdint>
#include <vector>

#include "core/common.h"

// RocketBufs' wire protocol. Each RocketNet message holds a header and then a body.
// docs/rocketbufs-internals.md describes the exchanges.

namespace rocketbufs::internal {

inline constexpr std::uint32_t kProtocolMagic = 0x46554252;  // "RBUF"
inline constexpr std::uint32_t kProtocolVersion = 1;

/// The limit on unacknowledged control bytes in one direction.
inline constexpr std::size_t kControlWindowBytes = 4 * kMiB;
/// Returns a control message's cost against the window. The overhead bounds empty ones too.
constexpr std::size_t control_cost(std::size_t bytes) { return bytes + 64; }

enum class MessageType : std::uint32_t {
  kHello = 1,
  // From an rIn.
  kSubscribe = 2,
  kUnsubscribe = 3,
  kRingGrant = 4,
  kCredit = 5,
  kControlToOut = 6,
  kControlToInAck = 7,  ///< Its buffer id holds the cost of the messages that were read.
  // From an rOut.
  kUnsubscribeAck = 8,  ///< Nothing more will be written to the subscription's ring.
  kRingRequest = 9,
  kDeliveries = 10,  ///< The sizes of the deliveries just written.
  kGap = 11,
  kCreditRequest = 12,
  kControlToIn = 13,
  kControlToOutAck = 14,
};

struct MessageHeader {
  MessageType type;
  bid_t bid;
};

struct HelloBody {
  std::uint32_t magic = kProtocolMagic;
  std::uint32_t version = kProtocolVersion;
  /// A random number from the caller, by which a process can tell that it has both ends.
  std::uint64_t pair_id = 0;
};

/// The sender's request for a ring. It has released its old one; a `min_bytes` of 0 asks for none.
struct RingRequest {
  std::uint64_t min_bytes;
  std::uint64_t preferred_bytes;
  std::uint32_t overwrite;
  std::uint32_t unused = 0;
};

/// The receiver's grant of an empty ring. Stream positions continue from the previous ring.
struct RingGrant {
  std::uint64_t offset;
  std::uint64_t bytes;

  std::uint32_t key;
  std::uint32_t claim_key;
  std::uint32_t elastic;
  std::uint32_t unused = 0;
};

// The other bodies: kCredit and kUnsubscribe carry the `StreamPosition` consumed so far, kGap the
// amount lost, and kCreditRequest the delivery up to which credit is wanted at once.

static_assert(sizeof(MessageHeader) == 8 && sizeof(HelloBody) == 16 && sizeof(RingRequest) == 24 &&
              sizeof(RingGrant) == 32 && sizeof(StreamPosition) == 16);

/// The run-length flag in a list of sizes: the next word is how many deliveries have this size.
inline constexpr std::uint32_t kRunFlag = 1U << 31;

inline void append_sizes(std::vector<std::uint32_t>& words, std::uint32_t size,
                         std::uint32_t count) {
  words.push_back(count == 1 ? size : size | kRunFlag);
  if (count > 1) words.push_back(count);
}

/// Calls `on_run(size, count)` for each run. Returns false if that does, or the list is malformed.
template <class OnRun>
bool read_sizes(Bytes list, const OnRun& on_run) {
  while (const auto word = take<std::uint32_t>(list)) {
    const auto count = (*word & kRunFlag) != 0 ? take<std::uint32_t>(list) : 1U;
    if (!count || !on_run(*word & ~kRunFlag, *count)) return false;
  }
  return list.empty();
}

}  // namespace rocketbufs::internal
