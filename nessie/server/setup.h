#pragma once

#include <string>
#include <vector>

#include "nessie/node.h"
#include "protocol/description.h"

// Turns a node's options into what it runs with.

namespace nessie::internal {

/// Refuses the options that mean nothing with etcd, or without it. Errors: kInvalidArgument.
[[nodiscard]] Result<void> check_membership_options(const NodeOptions& options, bool with_etcd);

/// How many shards a node needs, since a slot can point only so far into one.
[[nodiscard]] unsigned count_shards(std::size_t memory_bytes);

/// The layout of each of a node's `shards`. Errors: kInvalidArgument.
[[nodiscard]] Result<Layout> plan_layout(const NodeOptions& options, unsigned shards);

/// Describes a new incarnation that listens on `listening`. The caller fills in its number.
[[nodiscard]] NodeInfo new_node_info(const NodeOptions& options, const Layout& layout,
                                     const std::vector<std::string>& listening, std::uint64_t seed);

/// Errors: those of `Region::create`.
[[nodiscard]] Result<rocketnet::Region> create_region(const NodeOptions& options,
                                                      const Layout& layout,
                                                      const std::string& atomic_domain);

}  // namespace nessie::internal
