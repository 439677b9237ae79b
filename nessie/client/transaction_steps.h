#pragma once

#include <string>
#include <string_view>

#include "client/cluster.h"
#include "protocol/transaction.h"

namespace nessie::internal {

/// Has the store run `steps`, which are on stored keys, as one transaction. It waits out a node
/// that is busy or being replaced, until the client's timeout. `steps` must not be empty, and must
/// last until the task ends. The body of the reply goes to `results`, unless that is null. Errors:
/// as a `TransactRequest`'s. kTimeout comes only if some step writes.
Task<Result<void>> send_steps(Cluster& cluster, std::string_view steps,
                              std::string* results = nullptr,
                              std::size_t max_result_bytes = kMaxTransactionBytes);

}  // namespace nessie::internal
