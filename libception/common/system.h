#pragma once

#include <sys/un.h>

#include <filesystem>
#include <string>
#include <vector>

#include "base/check.h"
#include "base/system.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

// System helpers for Reception and its commands. The shim must not include this.

namespace libception {

using rocketnet::Clock;
using rocketnet::Duration;
using rocketnet::Errc;
using rocketnet::fail;
using rocketnet::must;
using rocketnet::Result;
using rocketnet::internal::Fd;
using rocketnet::internal::system_error;

/// Returns a file of /proc or /sys without its last newline, or an empty string on failure.
[[nodiscard]] std::string read_text(const std::filesystem::path& path);

/// Returns the number in such a file, or 0.
[[nodiscard]] std::uint64_t read_number(const std::filesystem::path& path);

/// Returns a folder's entries, sorted, or none if it cannot be read.
[[nodiscard]] std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// Makes a Unix socket's address. Errors: kInvalidArgument (the path is empty or too long).
[[nodiscard]] Result<sockaddr_un> socket_address(const std::string& path);

}  // namespace libception
