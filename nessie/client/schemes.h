#pragma once

#include <vector>

#include "client/cluster.h"

// Questions and orders for a store with etcd as a whole.

namespace nessie::internal {

/// As `Client::status`.
Task<std::vector<NodeStatus>> ask_for_reports(Cluster& cluster);

/// Has one node change the cluster config, and returns once each data node that is up knows of it.
Task<Result<void>> amend_schemes(Cluster& cluster, ConfigChange amendment, Scheme scheme);

/// As `Client::drop_scheme`.
Task<Result<void>> drop_scheme(Cluster& cluster, Scheme scheme);

}  // namespace nessie::internal
