#pragma once

#include <cstdint>
#include <string>

#include "rocketnet/result.h"

namespace nessie {

/// What a client has done. The last three come from RocketNet's counters, and cover only
/// connections that cross a network.
struct ClientStatistics {
  std::uint64_t operations = 0;
  std::uint64_t requests = 0;  ///< Operations that were sent to a node to run.
  std::uint64_t retries = 0;
  std::uint64_t cache_hits = 0;
  std::uint64_t late_reads = 0;  ///< Reads that outlasted the grace period and were confirmed.
  std::uint64_t migrations = 0;
  std::uint64_t repairs = 0;  ///< Other clients' migrations that were finished or undone.
  std::uint64_t network_batches = 0;
  std::uint64_t network_atomics = 0;
  std::uint64_t network_bytes = 0;  ///< Read, written and sent; replies to requests too.
};

/// What a node holds, and what it has done since it started.
struct NodeStatistics {
  std::uint64_t keys = 0;  ///< Those whose home it is, with expired ones not yet swept.
  std::uint64_t slots = 0;
  std::uint64_t memory_bytes = 0;
  std::uint64_t entries = 0;     ///< Values in its memory, with replaced ones not yet recycled.
  std::uint64_t used_bytes = 0;  ///< What those take, with all their overhead.
  std::uint64_t leased_bytes = 0;
  std::uint64_t sessions = 0;  ///< Its own and other nodes' included.
  std::uint64_t requests = 0;
  std::uint64_t swept = 0;  ///< Unreachable entries taken back.
  std::uint64_t compacted = 0;
  std::uint64_t expired = 0;
  std::uint64_t evicted = 0;  ///< For lack of memory.
  std::uint64_t lost = 0;     ///< Keys it dropped because their values' node had died.
};

struct NodeStatus {
  std::string address;
  rocketnet::Result<NodeStatistics> statistics;  ///< Or why the node is unavailable.
};

}  // namespace nessie
