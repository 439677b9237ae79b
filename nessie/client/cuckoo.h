#pragma once

#include "client/index_protocol.h"

namespace nessie::internal {

/// Tries to empty one of `wanted`, by the shortest chain of migrations that a breadth-first search
/// finds, or by removing a key that has expired or may be evicted.
/// Returns false if there is no such chain, and true if the insert is worth another attempt.
Task<bool> vacate_one_of(Cluster& cluster, WaitGroup& group, NodeConnection& home, KeySlots wanted);

}  // namespace nessie::internal
