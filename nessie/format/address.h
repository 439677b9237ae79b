#pragma once

#include <string>
#include <vector>

#include "format/common.h"

namespace nessie::internal {

/// Where a node's worker number `to` listens, given that number `from` listens at `address`. Each
/// has the port after that of the one before, or the first one's name with ".1", ".2" and so on.
/// Errors: kInvalidArgument (there can be no such address).
[[nodiscard]] Result<std::string> worker_address(const std::string& address, unsigned from,
                                                 unsigned to);

// The next two keep a caller that was given TLS from following a peer's address off it. `shm://`
// never leaves the host, so it neither asks for TLS nor falls short of it.

/// Whether some of `addresses` are `tls://`, and none has an alternative that is in the clear.
[[nodiscard]] bool demands_tls(const std::vector<std::string>& addresses);

/// `address` without its alternatives that are in the clear.
/// Errors: kDenied (it has no other), kInvalidArgument.
[[nodiscard]] Result<std::string> encrypted_only(const std::string& address);

}  // namespace nessie::internal
