#pragma once

#include <string>
#include <vector>

#include "nessie/node.h"
#include "protocol/description.h"

// Turns a node's options into what it runs with.

namespace nessie::internal {

/// Refuses the options that mean nothing with etcd, or without it. Errors: kInvalidArgument.
[[nodiscard]] Result<void> check_membership_options(const NodeOptions& options, bool with_etcd);

/// Errors: kInvalidArgument.
[[nodiscard]] Result<Layout> plan_layout(const NodeOptions& options);

/// Describes a new incarnation that listens on `listening`. The caller fills in its number.
[[nodiscard]] NodeInfo new_node_info(const NodeOptions& options, const Layout& layout,
                                     const std::vector<std::string>& listening, std::uint64_t seed);

/// Errors: those of `Region::create`.
[[nodiscard]] Result<rocketnet::Region> create_region(const NodeOptions& options,
                                                      const Layout& layout,
                                                      const std::string& atomic_domain);

}  // namespace nessie::internal
