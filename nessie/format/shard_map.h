#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "format/common.h"
#include "nessie/statistics.h"

// What the nodes of a store with etcd tell clients about it. Clients never talk to etcd.

namespace nessie::internal {

/// Who holds each role.
struct ShardMap {
  struct Post {
    std::string address;      ///< Empty while the role is vacant.
    std::uint64_t since = 0;  ///< The epoch in which it last changed hands.
  };

  std::uint64_t store = 0;
  std::int64_t revision = 0;
  std::uint32_t data_nodes = 0;
  std::uint32_t roles = 0;
  std::vector<Post> posts;  ///< The data roles, the redundant ones, and then the spares.
};

[[nodiscard]] std::string encode_shard_map(const ShardMap& shard_map);
[[nodiscard]] std::optional<ShardMap> decode_shard_map(Bytes bytes);

/// The fields that add up over nodes.
inline constexpr std::array kSchemeCounts{&SchemeStatus::keys,
                                          &SchemeStatus::value_bytes,
                                          &SchemeStatus::redundant_bytes,
                                          &SchemeStatus::unrestored_keys,
                                          &SchemeStatus::unrestored_bytes,
                                          &SchemeStatus::restored_bytes,
                                          &SchemeStatus::lost_keys,
                                          &SchemeStatus::wiped_homes};

/// A node's answer to kStatus. It leaves out the address, and needs the statistics.
[[nodiscard]] std::string encode_report(const NodeStatus& status);
[[nodiscard]] std::optional<NodeStatus> decode_report(Bytes bytes);

}  // namespace nessie::internal
