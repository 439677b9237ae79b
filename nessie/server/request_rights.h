#pragma once

#include "shard/shard.h"

// What a node lets the holder of a credential do. docs/nessie-rights.md has the table.

namespace nessie::internal {

/// The most access to a shard's memory that may be lent over `connection`.
[[nodiscard]] rocketnet::Access lendable_access(rocketnet::Connection& connection,
                                                bool maps_for_credentials);

/// Checks a message from a caller that is not the root, before anything else sees it. One that is
/// not listed here needs the root. A scan's keys are filtered, and a transaction's steps checked,
/// where they are served. Errors: kDenied, and those of `Shard::table_of`.
[[nodiscard]] Result<void> check_request(Caller& caller, const RpcMessage& message);

}  // namespace nessie::internal
