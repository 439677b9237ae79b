#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <string_view>

// The seccomp support that the shim and the commands share. It may use only libc.

namespace libception {

/// The variable that says how many of a process's seccomp filters are known to allow the shim's
/// system calls. Filters are inherited and never removed, so a descendant with as many has the
/// same.
inline constexpr const char* kSeccompVariable = "LIBCEPTION_SECCOMP_FILTERS";

/// The name of the shim's exported `bool()`, which makes each of its system calls once.
inline constexpr const char* kProbeFunction = "libception_try_system_calls";

/// Returns a thread's number of filters, from its status file, or nothing if that does not tell. It
/// makes only the system calls with which the loader reads a library, so they are known to be
/// allowed.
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
  // The file is read in pieces, since its list of groups can be long, and the stack may be small.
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
