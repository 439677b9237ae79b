#pragma once

#include <sys/un.h>

#include <filesystem>
#include <string>
#include <vector>

#include "base/system.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

// What Reception and its commands, but not the shim, take from RocketNet and from the system.

namespace libception {

using rocketnet::Clock;
using rocketnet::Duration;
using rocketnet::Errc;
using rocketnet::fail;
using rocketnet::must;
using rocketnet::Result;
using rocketnet::internal::Fd;
using rocketnet::internal::system_error;

/// A file of /proc or /sys, without its last newline. Empty if it cannot be read.
[[nodiscard]] std::string read_text(const std::filesystem::path& path);

/// The number in such a file, or 0.
[[nodiscard]] std::uint64_t read_number(const std::filesystem::path& path);

/// What is in a folder, sorted. Empty if it cannot be read.
[[nodiscard]] std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// Errors: kInvalidArgument (the path is empty or too long).
[[nodiscard]] Result<sockaddr_un> socket_address(const std::string& path);

}  // namespace libception
