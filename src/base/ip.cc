#include "base/ip.h"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <cstring>
#include <memory>

#include "rocketnet/log.h"

namespace rocketnet::internal {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

Result<AddressList> look_up(const Endpoint& endpoint) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int status =
      ::getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &hints, &list);
  if (status == 0) return AddressList(list, &::freeaddrinfo);
  return fail(Errc::kInvalidArgument, fmt::format("cannot resolve {}: {}; check the host name",
                                                  quote(endpoint.host), ::gai_strerror(status)));
}

}  // namespace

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
