#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "rocketnet/address.h"

namespace rocketnet::internal {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

/// One endpoint for each address of the host, in numeric form. May wait for DNS.
/// Errors: kInvalidArgument.
[[nodiscard]] Result<std::vector<Endpoint>> resolve_host(const Endpoint& endpoint);

[[nodiscard]] bool is_ip_address(const std::string& host);
/// The IP addresses of this host's network interfaces.
[[nodiscard]] std::vector<std::string> interface_hosts();

// These take what `resolve_host` returns.
[[nodiscard]] SocketAddress to_socket_address(const Endpoint& endpoint);
[[nodiscard]] bool is_loopback(const Endpoint& endpoint);
[[nodiscard]] bool is_wildcard(const Endpoint& endpoint);
/// How many leading bits two addresses have in common, which is a guess at how near they are.
[[nodiscard]] unsigned common_prefix_bits(const Endpoint& first, const Endpoint& second);

[[nodiscard]] Endpoint to_endpoint(std::string scheme, const sockaddr* address);

}  // namespace rocketnet::internal
