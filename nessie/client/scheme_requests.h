#pragma once

#include <vector>

#include "client/cluster.h"

// Requests that concern a whole store with etcd: its status and its schemes.

namespace nessie::internal {

/// As `Client::status`.
Task<std::vector<NodeStatus>> ask_for_reports(Cluster& cluster);

/// Has one node change the cluster config, and returns once each data node that is up knows of it.
Task<Result<void>> amend_schemes(Cluster& cluster, ConfigChange change, Scheme scheme);

/// As `Client::drop_scheme`.
Task<Result<void>> drop_scheme(Cluster& cluster, Scheme scheme);

}  // namespace nessie::internal
