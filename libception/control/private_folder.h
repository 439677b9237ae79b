#pragma once

#include <array>
#include <string_view>

namespace libception {

/// The places for a private Reception's folder, in order of preference. Memory is best, since the
/// heartbeat would keep a disk writing.
inline constexpr std::array<const char*, 2> kPrivateParents{"/dev/shm", "/tmp"};
inline constexpr std::string_view kPrivatePrefix = "libception-";
inline constexpr const char* kPrivateSocket = "socket";

}  // namespace libception
