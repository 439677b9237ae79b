#pragma once

#include <string>

#include "rocketnet/options.h"
#include "support/files.h"

namespace rocket::test {

/// Makes a self-signed certificate and its key in `folder`, and returns options that both present
/// and trust it. `names` are as in "DNS:localhost,IP:127.0.0.1". Two that are trusted together need
/// different subjects.
[[nodiscard]] rocketnet::TlsOptions make_certificate(const TempDir& folder,
                                                     const std::string& names, int days_left = 1,
                                                     const char* subject = "test");

/// One for localhost and 127.0.0.1, which a test program shares with the roles that it starts.
/// `network_options` and `network_flags` have it.
[[nodiscard]] const rocketnet::TlsOptions& test_certificate();

}  // namespace rocket::test
