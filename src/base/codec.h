#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <type_traits>

#include "base/text.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

// Wire structs are little-endian and copied whole, in and out.

namespace rocketnet::internal {

static_assert(std::endian::native == std::endian::little, "structs are copied without swapping");

/// Padding would leak this process's memory to the peer.
template <class T>
concept WireStruct = std::has_unique_object_representations_v<T>;

template <WireStruct T>
Bytes encode(const T& value) {
  return {reinterpret_cast<const std::byte*>(&value), sizeof value};
}

/// Copies `value` off the front of `bytes`, if they hold one. A hot path prefers this to `take`,
/// whose result the compiler may build field by field and then copy whole, which stalls.
template <WireStruct T>
[[nodiscard]] bool take_into(Bytes& bytes, T& value) {
  if (bytes.size() < sizeof value) return false;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return true;
}

/// Copies a `T` off the front of `bytes`, if they hold one.
template <WireStruct T>
std::optional<T> take(Bytes& bytes) {
  T value;
  if (!take_into(bytes, value)) return std::nullopt;
  return value;
}

/// An error that a peer reported. A code from a later version reads as kSystem.
inline Error decode_error(std::uint32_t code, Bytes text) {
  constexpr std::size_t kMax = 1024;
  const bool known = code >= 1 && code <= static_cast<std::uint32_t>(Errc::kLost);
  return {known ? static_cast<Errc>(code) : Errc::kSystem,
          printable(text_of(text).substr(0, kMax))};
}

}  // namespace rocketnet::internal
