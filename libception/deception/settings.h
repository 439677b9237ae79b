#pragma once

#include <sys/un.h>

#include <array>
#include <cstdint>

namespace libception::shim {

/// A copy of what the environment said at start-up, since nginx wipes its workers' environment.
struct Settings {
  sockaddr_un socket{};
  std::array<char, sizeof(sockaddr_un::sun_path) + 16> status_path{};
  /// If not 0, the shim prefetches windows of this size itself, and never calls Reception.
  std::uint64_t own_window = 0;
  bool solid_state = false;      ///< Then it does so on disks that do not rotate, too.
  unsigned seccomp_filters = 0;  ///< As many as are known to let the shim work.
};

/// False if a variable makes no sense. The shim, which may not complain, then does nothing.
[[nodiscard]] bool read_environment(Settings& settings);

}  // namespace libception::shim
