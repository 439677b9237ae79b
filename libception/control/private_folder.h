#pragma once

#include <array>
#include <string_view>

namespace libception {

/// A private Reception has a folder of its own in the first of these that takes one. Memory is
/// best, since the heartbeat would keep a disk writing.
inline constexpr std::array<const char*, 2> kPrivateParents{"/dev/shm", "/tmp"};
inline constexpr std::string_view kPrivatePrefix = "libception-";
inline constexpr const char* kPrivateSocket = "socket";

}  // namespace libception
