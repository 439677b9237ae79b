#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "rocketnet/export.h"
#include "rocketnet/result.h"

namespace rocketnet {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;
using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kGiB = 1024 * kMiB;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Now plus `timeout`, saturating, so that `Duration::max()` is a valid timeout.
[[nodiscard]] ROCKET_EXPORT Clock::time_point deadline_after(Duration timeout);

/// Reads "4096", "512k", "4M", "4 MiB" or "1.5gb". Every suffix is a power of 1024.
[[nodiscard]] ROCKET_EXPORT Result<std::size_t> parse_size(std::string_view text);

/// Reads "50us", "250 ms", "2s", "1.5m", "1h" or "30d". A bare number other than 0 is ambiguous.
[[nodiscard]] ROCKET_EXPORT Result<Duration> parse_duration(std::string_view text);

/// Reads a whole number that is not negative.
[[nodiscard]] ROCKET_EXPORT Result<std::uint64_t> parse_count(std::string_view text);
[[nodiscard]] ROCKET_EXPORT Result<std::uint64_t> parse_count_within(std::string_view text,
                                                                     std::uint64_t least,
                                                                     std::uint64_t most);

/// Reads true, false, yes, no, on, off, 1 or 0.
[[nodiscard]] ROCKET_EXPORT Result<bool> parse_switch(std::string_view text);

/// "17 B", "64 MiB", "1.5 GiB".
[[nodiscard]] ROCKET_EXPORT std::string format_size(std::uint64_t bytes);

}  // namespace rocketnet
