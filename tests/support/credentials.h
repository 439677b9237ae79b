#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/rights.h"

// Everything here throws on failure, which fails the test.

namespace rocket::test {

/// As `rocketnet grant`: `make_credential(root, "alice", {"read:a*", "read,write:b"})`. It goes
/// into `NetworkOptions::secret`, or into a secret file. The expiry is rounded up to a second.
[[nodiscard]] std::string make_credential(
    std::string_view root, const std::string& name, const std::vector<std::string>& allowed,
    std::optional<std::chrono::milliseconds> expires_in = std::nullopt);

/// What the holder of that credential would be known by.
[[nodiscard]] rocketnet::Rights make_rights(const std::string& name,
                                            const std::vector<std::string>& allowed);

/// As `rocketnet password`, of a root or a credential.
[[nodiscard]] std::string password_of(std::string_view secret);
/// As `rocketnet password --user`.
[[nodiscard]] std::string scram_user_of(std::string_view secret);

}  // namespace rocket::test
