#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "nessie/statistics.h"

// The names under which `status --json` and the metrics both give a node's statistics.

namespace nessie::tool {

template <class Holder>
struct NamedMetric {
  const char* name;
  std::uint64_t Holder::*field;
  const char* help;
  bool is_counter = false;
};

inline constexpr auto kNodeMetrics = std::to_array<NamedMetric<NodeStatistics>>({
    {"keys", &NodeStatistics::keys, "Hashed keys whose home this node is"},
    {"slots", &NodeStatistics::slots, "Slots of the index"},
    {"memory_bytes", &NodeStatistics::memory_bytes, "Memory for keys and values"},
    {"entries", &NodeStatistics::entries, "Values held, with those not yet recycled"},
    {"used_bytes", &NodeStatistics::used_bytes, "Memory that those values take"},
    {"leased_bytes", &NodeStatistics::leased_bytes, "Memory leased to writers"},
    {"sessions", &NodeStatistics::sessions, "Sessions of clients and nodes"},
    {"requests", &NodeStatistics::requests, "Operations that the node ran for clients", true},
    {"swept", &NodeStatistics::swept, "Unreachable values taken back", true},
    {"compacted", &NodeStatistics::compacted, "Values moved to empty a block", true},
    {"expired", &NodeStatistics::expired, "Keys dropped at their expiry", true},
    {"evicted", &NodeStatistics::evicted, "Keys dropped for lack of memory", true},
    {"lost", &NodeStatistics::lost, "Keys whose values went with dead nodes", true},
    {"lost_keys", &NodeStatistics::lost_keys, "Keys that answer as lost"},
    {"wiped", &NodeStatistics::wiped, "1 while it calls every unknown key lost"},
    {"table_keys", &NodeStatistics::table_keys, "Keys of ordered tables"},
    {"tree_bytes", &NodeStatistics::tree_bytes, "Memory that keeps those in order"},
    {"meganodes", &NodeStatistics::meganodes, "Ranges of tables whose home this node is"},
    {"meganode_splits", &NodeStatistics::meganode_splits, "Meganodes that it split", true},
    {"meganode_merges", &NodeStatistics::meganode_merges, "Meganodes that it merged", true},
    {"moved_keys", &NodeStatistics::moved_keys, "Keys that it passed between meganodes", true},
});

inline constexpr auto kSchemeMetrics = std::to_array<NamedMetric<SchemeStatus>>({
    {"keys", &SchemeStatus::keys, "Keys under the scheme"},
    {"value_bytes", &SchemeStatus::value_bytes, "The length of their values"},
    {"redundant_bytes", &SchemeStatus::redundant_bytes, "Memory for copies, parities and keys"},
    {"unrestored_keys", &SchemeStatus::unrestored_keys, "Keys whose values await repair"},
    {"unrestored_bytes", &SchemeStatus::unrestored_bytes, "Bytes that await repair"},
    {"restored_bytes", &SchemeStatus::restored_bytes, "Bytes repaired in this role", true},
    {"lost_keys", &SchemeStatus::lost_keys, "Keys that answer as lost"},
    {"wiped_homes", &SchemeStatus::wiped_homes, "Data nodes that call every unknown key lost"},
});

/// In the order of the enumerations.
inline constexpr std::array kRoleNames{"data", "redundant", "spare"};
inline constexpr std::array kStateNames{"ready",   "recovering",  "repairing",
                                        "cut off", "unreachable", "stopping"};

inline std::string_view name_of(NodeRole role) {
  return kRoleNames.at(static_cast<unsigned>(role));
}
inline std::string_view name_of(NodeState state) {
  return kStateNames.at(static_cast<unsigned>(state));
}

}  // namespace nessie::tool
