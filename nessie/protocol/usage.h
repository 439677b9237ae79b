#pragma once

#include <cstdint>

#include "protocol/requests.h"

// How a node hears of what its clients do without it.

namespace nessie::internal {

/// To a node: what the sender has used since its last such notice. The body is the hashes of keys
/// whose entries it has read or written there, for a node that evicts. It is only advice.
struct UsedNotice {
  static constexpr Method kMethod = Method::kUsed;
  static constexpr std::size_t kMaxHashes = 512;

  /// Free blocks that it has just leased, and is about to fill.
  std::uint32_t first_block = 0;
  std::uint32_t blocks = 0;
};

/// To a client: the node has taken one `UsedNotice`.
using UsedAckNotice = BareNotice<Method::kUsed>;

inline Error host_memory_short() {
  return {Errc::kNoMemory,
          "the node's host has no memory to spare, though the store is below its --memory; erase "
          "keys, free some of the host's memory, or raise the limit of the node's cgroup"};
}

}  // namespace nessie::internal
