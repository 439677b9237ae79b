#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/export.h"
#include "rocketnet/result.h"

namespace rocketnet {

/// One place to listen or connect: `shm://NAME`, or `HOST:PORT` after `tcp://`, `tls://`,
/// `rdma://` or `srdma://`.
struct Endpoint {
  std::string scheme;
  std::string host;        ///< For `shm://`, the name.
  std::uint16_t port = 0;  ///< To a listener, 0 means any free port.

  [[nodiscard]] bool encrypted() const { return scheme == "tls" || scheme == "srdma"; }
  bool operator==(const Endpoint&) const = default;
};

/// Splits an address into its alternatives, which `|` separates: "rdma://h:1|tcp://h:2".
/// An IPv6 host goes in brackets. Errors: kInvalidArgument.
[[nodiscard]] ROCKET_EXPORT Result<std::vector<Endpoint>> parse_address(std::string_view address);

[[nodiscard]] ROCKET_EXPORT std::string to_string(const Endpoint& endpoint);

}  // namespace rocketnet
