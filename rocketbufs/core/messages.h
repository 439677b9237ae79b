#pragma once

#include <cstdint>
#include <vector>

#include "core/common.h"

// What the two ends of a connection say to each other: a header and then a body, in one RocketNet
// message. docs/rocketbufs-internals.md tells how they fit together.

namespace rocketbufs::internal {

inline constexpr std::uint32_t kProtocolMagic = 0x46554252;  // "RBUF"
inline constexpr std::uint32_t kProtocolVersion = 1;

/// Control bytes that one direction may have sent and not had acknowledged.
inline constexpr std::size_t kControlWindowBytes = 4 * kMiB;
/// What a control message counts for, so that empty ones are bounded too.
constexpr std::size_t control_cost(std::size_t bytes) { return bytes + 64; }

enum class Say : std::uint32_t {
  kHello = 1,
  // From an rIn.
  kSubscribe = 2,
  kUnsubscribe = 3,
  kRing = 4,
  kCredit = 5,
  kControlToOut = 6,
  kControlToInRead = 7,  ///< In place of a buffer id, the cost of the messages read.
  // From an rOut.
  kEnded = 8,  ///< Nothing more will be written for the subscription that was given up.
  kWant = 9,
  kDeliveries = 10,  ///< The sizes of the deliveries just written.
  kGap = 11,
  kAsk = 12,
  kControlToIn = 13,
  kControlToOutRead = 14,
};

struct Header {
  Say say;
  bid_t bid;
};

struct HelloBody {
  std::uint32_t magic = kProtocolMagic;
  std::uint32_t version = kProtocolVersion;
  /// Chosen at random by the caller, so that a process can tell when it has both ends.
  std::uint64_t pair_id = 0;
};

/// The sender has stopped using its ring, if it had one. Unless `need` is 0, it awaits another.
struct WantBody {
  std::uint64_t need;
  std::uint64_t wish;
  std::uint32_t overwrite;
  std::uint32_t unused = 0;
};

/// An empty ring. Positions carry on from the last one.
struct RingBody {
  std::uint64_t offset;
  std::uint64_t bytes;

  std::uint32_t key;
  std::uint32_t claim_key;
  std::uint32_t elastic;
  std::uint32_t unused = 0;
};

// kCredit and kUnsubscribe carry the `StreamPosition` consumed so far, kGap a `StreamPosition` to
// add for what was lost, and kAsk the count of deliveries up to which credit is wanted without
// delay.

static_assert(sizeof(Header) == 8 && sizeof(HelloBody) == 16 && sizeof(WantBody) == 24 &&
              sizeof(RingBody) == 32 && sizeof(StreamPosition) == 16);

/// In a list of sizes, a word with this bit is followed by how many deliveries have that size.
inline constexpr std::uint32_t kRunFlag = 1U << 31;

inline void append_sizes(std::vector<std::uint32_t>& words, std::uint32_t size,
                         std::uint32_t count) {
  words.push_back(count == 1 ? size : size | kRunFlag);
  if (count > 1) words.push_back(count);
}

/// Calls `on_run(size, count)`. False if the list is malformed, or `on_run` says so.
template <class OnRun>
bool read_sizes(Bytes list, const OnRun& on_run) {
  while (const auto word = take<std::uint32_t>(list)) {
    const auto count = (*word & kRunFlag) != 0 ? take<std::uint32_t>(list) : 1U;
    if (!count || !on_run(*word & ~kRunFlag, *count)) return false;
  }
  return list.empty();
}

}  // namespace rocketbufs::internal
