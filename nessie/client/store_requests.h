#pragma once

#include <vector>

#include "client/cluster.h"

// Requests that concern the whole store and not one key.

namespace nessie::internal {

/// As `Client::scan`.
Task<Result<ScanPage>> scan_index(Cluster& cluster, std::uint64_t cursor, std::size_t slots);

/// As `Client::status`.
Task<std::vector<NodeStatus>> ask_for_status(Cluster& cluster);

/// As `Client::ping`.
Task<Result<void>> ping_homes(Cluster& cluster);

/// As `Client::accept_loss`, in a store without etcd.
Task<Result<void>> accept_losses(Cluster& cluster);

}  // namespace nessie::internal
