#include "base/system.h"

#include <fmt/core.h>
#include <sys/sysinfo.h>

#include <system_error>

#include "rocketnet/units.h"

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

Result<void> check_fits_in_memory(std::string_view what, std::size_t bytes) {
  struct sysinfo info {};
  ::sysinfo(&info);
  const std::uint64_t installed = std::uint64_t{info.totalram + info.totalswap} * info.mem_unit;
  if (bytes <= installed) return {};
  return fail(Errc::kNoMemory, fmt::format("{} of {} exceeds this host's {} of memory", what,
                                           format_size(bytes), format_size(installed)));
}

}  // namespace rocketnet::internal
