#include "rocketnet/address.h"

#include <fmt/core.h>

#include "base/text.h"
#include "core/transport.h"
#include "rocketnet/log.h"

namespace rocketnet {
namespace {

constexpr std::size_t kMaxNameBytes = 80;  // What a Unix socket's name has room for.

Result<Endpoint> parse_endpoint(std::string_view text) {
  const auto refuse = [text](std::string_view why) {
    return fail(Errc::kInvalidArgument, fmt::format("bad address {}: {}", quote(text), why));
  };
  const auto mark = text.find("://");
  Endpoint endpoint{internal::folded(text.substr(0, mark)), {}, 0};
  const internal::Transport* const transport = internal::find_transport(endpoint.scheme);
  if (mark == std::string_view::npos || transport == nullptr) {
    return refuse(
        "write shm://NAME, tcp://HOST:PORT, tls://HOST:PORT, rdma://HOST:PORT or "
        "srdma://HOST:PORT");
  }
  std::string_view rest = text.substr(mark + 3);
  if (rest.ends_with('/')) rest.remove_suffix(1);
  if (internal::printable(rest) != rest) return refuse("it has a control character");
  if (!transport->uses_ip()) {
    if (rest.empty() || rest.size() > kMaxNameBytes) return refuse("a name has 1 to 80 bytes");
    endpoint.host = rest;
    return endpoint;
  }

  const auto colon = rest.rfind(':');
  const auto port = parse_count(colon == std::string_view::npos ? "" : rest.substr(colon + 1));
  if (!port || *port > UINT16_MAX) return refuse("it must end in :PORT, from 0 to 65535");
  std::string_view host = rest.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    return refuse("an IPv6 host goes in brackets, as in [::1]:7000");
  }
  if (host.empty()) return refuse("it needs a host, such as 127.0.0.1, or 0.0.0.0 for all");
  endpoint.host = host;
  endpoint.port = static_cast<std::uint16_t>(*port);
  return endpoint;
}

}  // namespace

Result<std::vector<Endpoint>> parse_address(std::string_view address) {
  std::vector<Endpoint> endpoints;
  for (;;) {
    const auto bar = address.find('|');
    auto endpoint = parse_endpoint(internal::trim(address.substr(0, bar)));
    if (!endpoint) return fail(endpoint.error());
    endpoints.push_back(std::move(*endpoint));
    if (bar == std::string_view::npos) return endpoints;
    address.remove_prefix(bar + 1);
  }
}

std::string to_string(const Endpoint& endpoint) {
  const internal::Transport* const transport = internal::find_transport(endpoint.scheme);
  if (transport != nullptr && !transport->uses_ip()) return endpoint.scheme + "://" + endpoint.host;
  const bool ipv6 = endpoint.host.find(':') != std::string::npos;
  return fmt::format("{}://{}:{}", endpoint.scheme,
                     ipv6 ? "[" + endpoint.host + "]" : endpoint.host, endpoint.port);
}

}  // namespace rocketnet
