#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nessie/scheme.h"
#include "rocketnet/result.h"

namespace nessie {

/// What a client has done. The last four come from RocketNet's counters, and cover only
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
  std::uint64_t network_operations = 0;  ///< Reads, writes, atomics and sends.
  std::uint64_t network_atomics = 0;
  std::uint64_t network_bytes = 0;  ///< Read, written and sent; replies to requests too.
};

/// What a node holds, and what it has done since it started.
struct NodeStatistics {
  std::uint64_t keys = 0;  ///< The hashed keys whose home it is.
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
  std::uint64_t lost = 0;     ///< Keys whose values it gave up because nodes had died.

  // Without etcd, the losses that `Client::accept_loss` has yet to accept.
  std::uint64_t lost_keys = 0;  ///< Its keys whose values went with other nodes.
  std::uint64_t wiped = 0;      ///< 1 if it has lost keys, and so takes any unknown one for lost.

  // Its share of the ordered tables.
  std::uint64_t table_keys = 0;  ///< With those that have expired in the last moments.
  std::uint64_t tree_bytes = 0;  ///< The part of `used_bytes` that keeps them in order.
  std::uint64_t meganodes = 0;
  std::uint64_t meganode_splits = 0;
  std::uint64_t meganode_merges = 0;
  std::uint64_t moved_keys = 0;  ///< Those that it has passed from one meganode to another.
};

/// One scheme, at one node or over the whole store.
struct SchemeStatus {
  Scheme scheme{};
  bool is_default = false;
  /// How many more nodes, whichever they are, may fail now without the loss of a value.
  unsigned tolerance = 0;
  std::uint64_t keys = 0;
  std::uint64_t value_bytes = 0;
  std::uint64_t redundant_bytes = 0;  ///< Memory for copies, parities and the record of keys.
  std::uint64_t unrestored_keys = 0;  ///< Their values have yet to be repaired.
  std::uint64_t unrestored_bytes = 0;
  std::uint64_t restored_bytes = 0;  ///< Since the node took its role.
  std::uint64_t lost_keys = 0;       ///< They answer kLost until they are written or erased.
  /// Data nodes that took over and found no record of the scheme's keys, because every node that
  /// would have had one was lost too. Keys that they do not know answer kLost until `accept_loss`.
  std::uint64_t wiped_homes = 0;
};

enum class NodeRole : std::uint8_t { kData, kRedundant, kSpare };

enum class NodeState : std::uint8_t {
  kReady,
  kRecovering,   ///< A new data node that does not serve yet.
  kRepairing,    ///< It serves, and is restoring values or being sent copies and parities.
  kCutOff,       ///< It has not heard from etcd in time, and serves nothing.
  kUnreachable,  ///< Other nodes cannot reach it at its address.
  kStopping,     ///< It has been asked to stop, and stays while data needs it.
};

struct NodeStatus {
  std::string address;
  rocketnet::Result<NodeStatistics> statistics;  ///< Or why the node is unavailable.

  // The rest says something only in a store with etcd.
  NodeRole role = NodeRole::kData;
  unsigned number = 0;  ///< Among the nodes of that role.
  NodeState state = NodeState::kReady;
  std::uint64_t epoch = 0;  ///< Rises whenever one of the store's roles changes hands.
  std::vector<SchemeStatus> schemes{};
};

/// How far a store with etcd has got with `Client::resize` or `Client::retire`.
struct ResizeStatus {
  unsigned data_nodes = 0;        ///< Those that serve now.
  unsigned target = 0;            ///< Those that it is to have, or 0 if no change is under way.
  std::uint64_t keys = 0;         ///< Of the data nodes that answered.
  std::uint64_t copied_keys = 0;  ///< It starts again from 0 if a node fails.
  std::string waiting_for{};      ///< Why nothing is being copied, if that is so.
  std::string failure{};          ///< Why the last change was given up, if it was.
};

}  // namespace nessie
