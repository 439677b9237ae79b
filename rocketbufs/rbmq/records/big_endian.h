#pragma once

#include <endian.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include "rocketnet/units.h"

// The integers of Kafka's formats: big-endian ones of a fixed size, and varints.

namespace rbmq::internal {

template <std::integral T>
[[nodiscard]] T swap_to_big_endian(T value) {
  if constexpr (sizeof(T) == 2) return static_cast<T>(htobe16(static_cast<std::uint16_t>(value)));
  if constexpr (sizeof(T) == 4) return static_cast<T>(htobe32(static_cast<std::uint32_t>(value)));
  if constexpr (sizeof(T) == 8) return static_cast<T>(htobe64(static_cast<std::uint64_t>(value)));
  return value;
}

template <std::integral T>
[[nodiscard]] T load_big_endian(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return swap_to_big_endian(value);
}

/// Returns the end of what it wrote.
template <std::integral T>
std::byte* store_big_endian(std::byte* to, T value) {
  value = swap_to_big_endian(value);
  std::memcpy(to, &value, sizeof value);
  return to + sizeof value;
}

inline constexpr std::size_t kMaxVarintBytes = 10;

/// Reads an unsigned varint at `at`, and moves `at` past it. False if it is cut short or too long.
[[nodiscard]] inline bool read_varint(const std::byte*& at, const std::byte* end,
                                      std::uint64_t& value) {
  value = 0;
  for (unsigned shift = 0; at != end && shift < 64; shift += 7) {
    const auto byte = std::to_integer<std::uint64_t>(*at++);
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

/// Returns the end of what it wrote.
inline std::byte* write_varint(std::byte* to, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) *to++ = static_cast<std::byte>(value | 0x80);
  *to++ = static_cast<std::byte>(value);
  return to;
}

[[nodiscard]] constexpr std::size_t varint_bytes(std::uint64_t value) {
  std::size_t bytes = 1;
  for (; value >= 0x80; value >>= 7) ++bytes;
  return bytes;
}

/// A signed number goes into a varint in this form, in which small negative ones are short too.
[[nodiscard]] constexpr std::uint64_t to_zigzag(std::int64_t value) {
  return (static_cast<std::uint64_t>(value) << 1) ^ static_cast<std::uint64_t>(value >> 63);
}
[[nodiscard]] constexpr std::int64_t from_zigzag(std::uint64_t value) {
  return static_cast<std::int64_t>((value >> 1) ^ (0 - (value & 1)));
}

}  // namespace rbmq::internal
