#include "base/system.h"

#include <fmt/core.h>

#include <system_error>

namespace rocketnet::internal {
namespace {

std::pair<Errc, std::string_view> classify(int cause) {
  switch (cause) {
    case ECONNREFUSED:
      return {Errc::kRefused, "; check the address and that the server is running"};
    case EADDRINUSE:
      return {Errc::kExists, "; stop the program that listens there or choose another address"};
    case EADDRNOTAVAIL:
      return {Errc::kInvalidArgument, "; use an address of this host"};
    case EMFILE:
    case ENFILE:
      return {Errc::kLimit, "; raise ulimit -n (LimitNOFILE= under systemd)"};
    case ENOMEM:
    case ENOSPC:
      return {Errc::kNoMemory, "; free memory, or raise the cgroup's limit or vm.max_map_count"};
    case EACCES:
    case EPERM:
      return {Errc::kDenied, ""};
    case ETIMEDOUT:
    case EHOSTUNREACH:
    case ENETUNREACH:
      return {Errc::kPeerLost, "; check the peer's host and the network"};
    case ECONNRESET:
    case EPIPE:
      return {Errc::kPeerLost, "; the peer died or dropped the connection"};
    default:
      return {Errc::kSystem, ""};
  }
}

}  // namespace

Error system_error(std::string_view what, int cause) {
  const auto [code, remedy] = classify(cause);
  return {code, fmt::format("{}: {}{}", what, std::generic_category().message(cause), remedy)};
}

}  // namespace rocketnet::internal
