#include "transport/tcp/port.h"

#include <fmt/core.h>

#include "base/ip.h"
#include "base/text.h"
#include "rocketnet/log.h"
#include "security/admission.h"
#include "transport/tcp/socket.h"

namespace rocketnet::internal {
namespace {

Result<Endpoint> parse_port(std::string_view address) {
  const auto mark = address.find("://");
  const bool bare = mark == std::string_view::npos;
  const std::string scheme = bare ? "tcp" : folded(address.substr(0, mark));
  const bool plain = scheme == "tcp" || scheme == "http" || scheme == "redis";
  const bool secure = scheme == "tls" || scheme == "https" || scheme == "rediss";
  const auto parsed = parse_address(
      fmt::format("{}://{}", secure ? "tls" : "tcp", trim(address.substr(bare ? 0 : mark + 3))));
  if ((plain || secure) && parsed && parsed->size() == 1) return parsed->front();
  return fail(Errc::kInvalidArgument,
              fmt::format("bad address {}: write HOST:PORT, as in 127.0.0.1:7400, [::1]:7400 or "
                          "0.0.0.0:7400 for all; or tls://HOST:PORT",
                          quote(address)));
}

}  // namespace

std::string Port::host_and_port() const {
  return to_string(endpoint).substr(endpoint.scheme.size() + std::string_view("://").size());
}

Result<Port> open_port(std::string_view address, const NetworkOptions& network) {
  auto secret = check_options(network).and_then([&] { return Secret::of(network); });
  if (!secret) return fail(secret.error());
  const auto endpoints = parse_port(address).and_then(resolve_host);
  if (!endpoints) return fail(endpoints.error());
  std::optional<Error> first_failure;
  for (Endpoint endpoint : *endpoints) {
    auto socket = listen_socket(endpoint);
    if (socket) return Port{std::move(*socket), std::move(endpoint), std::move(*secret)};
    if (!first_failure) first_failure = socket.error().within(trim(address));
  }
  return fail(first_failure.value());
}

Result<void> check_exposure(const Port& port, const NetworkOptions& network) {
  return check_exposure(port.endpoint, !port.secret.empty(), network.insecure)
      .map_error([&](const Error& why) { return why.within(port.host_and_port()); });
}

std::string name_of_caller(const sockaddr* address) {
  return Port{.endpoint = to_endpoint("tcp", address)}.host_and_port();
}

}  // namespace rocketnet::internal
