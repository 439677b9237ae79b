#pragma once

#include <string>
#include <vector>

#include "format/common.h"

// Checks that keep a caller that was given TLS from following a peer's address off it. `shm://`
// never leaves the host, so it neither asks for TLS nor falls short of it.

namespace nessie::internal {

/// Whether some of `addresses` are `tls://`, and none has an alternative that is in the clear.
[[nodiscard]] bool demands_tls(const std::vector<std::string>& addresses);

/// `address` without its alternatives that are in the clear.
/// Errors: kDenied (it has no other), kInvalidArgument.
[[nodiscard]] Result<std::string> encrypted_only(const std::string& address);

}  // namespace nessie::internal
