#pragma once

#include <string>
#include <vector>

#include "rocketnet/result.h"

// How a node's listening addresses relate to those by which others know it. Each call may block to
// resolve a host name.

namespace rocketnet::cluster {

/// What a node tells the others to call: `self`, or else `listening`. Errors: kInvalidArgument.
[[nodiscard]] Result<std::string> advertised_address(const std::string& listening,
                                                     const std::string& self);

/// Whether some alternative of `address` reaches the listener on `listening`.
[[nodiscard]] bool leads_to(const std::string& address, const std::string& listening);

/// The addresses at which this host can reach a listener: itself, unless it is a wildcard.
[[nodiscard]] std::vector<std::string> concrete_addresses(const std::string& listening);

}  // namespace rocketnet::cluster
