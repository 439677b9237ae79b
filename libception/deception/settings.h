#pragma once

#include <sys/un.h>

#include <array>
#include <cstdint>

namespace libception::shim {

/// The shim's settings, copied at start-up, since nginx wipes its workers' environment.
struct Settings {
  sockaddr_un socket{};
  std::array<char, sizeof(sockaddr_un::sun_path) + 16> status_path{};
  /// The window that the shim prefetches by itself, never calling Reception. 0 means use Reception.
  std::uint64_t own_window = 0;
  bool solid_state = false;      ///< Whether it also prefetches on disks that do not rotate.
  unsigned seccomp_filters = 0;  ///< The number of filters known to allow the shim.
};

/// Reads the settings. Returns false if one is invalid; the shim may not print, so it does nothing.
[[nodiscard]] bool read_environment(Settings& settings);

}  // namespace libception::shim
