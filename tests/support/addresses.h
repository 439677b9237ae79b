#pragma once

#include <string>
#include <vector>

// Addresses that are known before anything listens on them, and that stay free while their server
// is down. A port that the kernel picked would not do: it may go to another socket meanwhile.
// Any thread may ask, and none is given twice.

namespace rocket::test {

/// HOST:PORT, on loopback.
[[nodiscard]] std::string fixed_host_and_port();

[[nodiscard]] std::vector<std::string> fixed_addresses(const std::string& scheme, unsigned count);

}  // namespace rocket::test
