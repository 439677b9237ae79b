#include "base/ip.h"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>

#include "rocketnet/log.h"
#include "rocketnet/units.h"

namespace rocketnet::internal {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

Result<AddressList> look_up(const Endpoint& endpoint, int flags = 0) {
  addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int status =
      ::getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &hints, &list);
  if (status == 0) return AddressList(list, &::freeaddrinfo);
  return fail(Errc::kInvalidArgument, fmt::format("cannot resolve {}: {}; check the host name",
                                                  quote(endpoint.host), ::gai_strerror(status)));
}

Bytes host_bytes(const SocketAddress& address) {
  const void* const storage = &address.storage;
  if (address.storage.ss_family == AF_INET) {
    return std::as_bytes(std::span(&static_cast<const sockaddr_in*>(storage)->sin_addr, 1));
  }
  return std::as_bytes(std::span(&static_cast<const sockaddr_in6*>(storage)->sin6_addr, 1));
}

}  // namespace

bool is_ip_address(const std::string& host) {
  return look_up({.scheme = {}, .host = host, .port = 0}, AI_NUMERICHOST).has_value();
}

std::vector<std::string> interface_hosts() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  std::vector<std::string> hosts;
  for (const ifaddrs* item = first; item != nullptr; item = item->ifa_next) {
    const int family = item->ifa_addr == nullptr ? AF_UNSPEC : item->ifa_addr->sa_family;
    if (family == AF_INET || family == AF_INET6) {
      hosts.push_back(to_endpoint({}, item->ifa_addr).host);
    }
  }
  return hosts;
}

Result<std::vector<Endpoint>> resolve_host(const Endpoint& endpoint) {
  return look_up(endpoint).map([&](const AddressList& list) {
    std::vector<Endpoint> numeric;
    for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
      numeric.push_back(to_endpoint(endpoint.scheme, entry->ai_addr));
    }
    return numeric;
  });
}

SocketAddress to_socket_address(const Endpoint& endpoint) {
  SocketAddress address;
  if (const auto list = look_up(endpoint)) {
    address.length = (*list)->ai_addrlen;
    std::memcpy(&address.storage, (*list)->ai_addr, address.length);
  }
  return address;
}

bool is_loopback(const Endpoint& endpoint) {
  return endpoint.host.starts_with("127.") || endpoint.host == "::1";
}

bool is_wildcard(const Endpoint& endpoint) {
  return endpoint.host == "0.0.0.0" || endpoint.host == "::";
}

unsigned common_prefix_bits(const Endpoint& first, const Endpoint& second) {
  const std::array addresses{to_socket_address(first), to_socket_address(second)};
  const Bytes a = host_bytes(addresses[0]);
  const Bytes b = host_bytes(addresses[1]);
  if (a.size() != b.size()) return 0;
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  const auto bits = static_cast<unsigned>(8 * (in_a - a.begin()));
  if (in_a == a.end()) return bits;
  return bits + std::countl_zero(std::to_integer<unsigned char>(*in_a ^ *in_b));
}

Endpoint to_endpoint(std::string scheme, const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  const bool ipv6 = address->sa_family == AF_INET6;
  ::getnameinfo(address, ipv6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in), host.data(),
                host.size(), nullptr, 0, NI_NUMERICHOST);
  const in_port_t port = ipv6 ? reinterpret_cast<const sockaddr_in6*>(address)->sin6_port
                              : reinterpret_cast<const sockaddr_in*>(address)->sin_port;
  return {std::move(scheme), host.data(), ntohs(port)};
}

}  // namespace rocketnet::internal
