#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <string_view>

// What the shim and the commands both know of seccomp. It may need nothing but libc.

namespace libception {

/// How many of a process's seccomp filters are known to let the shim's system calls pass. Filters
/// are inherited and never removed, so a descendant that has as many has the same ones.
inline constexpr const char* kSeccompVariable = "LIBCEPTION_SECCOMP_FILTERS";

/// The shim exports a `bool()` of this name, which makes each of its system calls once.
inline constexpr const char* kTrialFunction = "libception_try_system_calls";

/// A thread's number of filters, from its status file, or nothing if that does not tell. It makes
/// only the system calls with which the loader reads a library, so they have passed once already.
inline std::optional<unsigned> count_seccomp_filters(
    const char* status_path = "/proc/thread-self/status") {
  const long file = ::syscall(SYS_openat, AT_FDCWD, status_path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  unsigned mode = 0;
  unsigned filters = 0;
  const auto take = [](std::string_view line, std::string_view label, unsigned& number) {
    // `starts_with` would need the C++ library in an unoptimised build.
    if (line.size() < label.size() || !std::equal(label.begin(), label.end(), line.begin())) return;
    std::from_chars(line.begin() + label.size(), line.end(), number);
  };
  // In pieces, since the list of groups that comes first can be long, and a stack small.
  std::array<char, 512> piece;
  std::array<char, 32> line;
  std::size_t length = 0;
  long got = 0;
  while ((got = ::syscall(SYS_read, file, piece.data(), piece.size())) > 0) {
    for (const char c : std::string_view(piece.data(), got)) {
      if (c == '\n') {
        take({line.data(), length}, "Seccomp:\t", mode);
        take({line.data(), length}, "Seccomp_filters:\t", filters);
        length = 0;
      } else if (length < line.size()) {
        line[length++] = c;
      }
    }
  }
  ::syscall(SYS_close, file);
  if (got < 0 || (mode != 0 && filters == 0)) return std::nullopt;
  return filters;
}

}  // namespace libception
