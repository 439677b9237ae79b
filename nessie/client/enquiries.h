#pragma once

#include <vector>

#include "client/cluster.h"

// Questions about the store as a whole.

namespace nessie::internal {

/// As `Client::scan`.
Task<Result<ScanPage>> scan_index(Cluster& cluster, std::uint64_t cursor, std::size_t slots);

/// As `Client::status`.
Task<std::vector<NodeStatus>> ask_for_status(Cluster& cluster);

}  // namespace nessie::internal
