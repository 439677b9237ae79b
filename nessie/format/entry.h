#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "format/common.h"
#include "format/hash.h"

namespace nessie::internal {

/// A scheme in entries and messages. `none` is 0.
using SchemeCode = std::uint16_t;
inline constexpr SchemeCode kNoSchemeGiven = UINT16_MAX;

constexpr SchemeCode code_of(Scheme scheme) {
  return static_cast<SchemeCode>((scheme.kind == Scheme::Kind::kCoded ? scheme.data << 8 : 0) |
                                 scheme.extra);
}
constexpr Scheme scheme_of(SchemeCode code) {
  const auto extra = static_cast<std::uint8_t>(code);
  if (code >> 8 != 0) return Scheme::coded(static_cast<std::uint8_t>(code >> 8), extra);
  return code == 0 ? Scheme() : Scheme{Scheme::Kind::kReplicated, 1, extra};
}

/// A scheme's *depth* is how many lost nodes it survives, and so how many followers it writes to.
inline constexpr unsigned kMaxDepth = 8;
constexpr unsigned depth_of(SchemeCode scheme) { return scheme_of(scheme).extra; }
constexpr bool is_coded(SchemeCode scheme) {
  return scheme_of(scheme).kind == Scheme::Kind::kCoded;
}

/// The header of an entry; the key and then the value follow. Nothing in an entry changes while the
/// index points to it.
struct EntryHeader {
  Version version = 0;
  /// Identifies this copy, whereas compaction keeps the version. The cell's side word holds it too.
  std::uint64_t stamp = 0;
  std::int64_t expiry_ms = 0;
  std::uint64_t checksum = 0;
  std::uint32_t value_bytes = 0;
  std::uint16_t key_bytes = 0;
  SchemeCode scheme = 0;

  [[nodiscard]] std::size_t head_bytes() const { return sizeof(EntryHeader) + key_bytes; }
  [[nodiscard]] std::size_t entry_bytes() const { return head_bytes() + value_bytes; }
  [[nodiscard]] bool fits(std::size_t cell_bytes) const {
    return entry_bytes() <= cell_bytes && key_bytes <= kMaxKeyBytes &&
           value_bytes <= kMaxValueBytes;
  }
  [[nodiscard]] Expiry expiry() const { return Expiry(std::chrono::milliseconds(expiry_ms)); }
  [[nodiscard]] bool expired() const { return expiry() != kNever && expiry() <= expires_in({}); }
  [[nodiscard]] Outcome outcome() const {
    return {version, value_bytes, expiry(), 0, scheme_of(scheme)};
  }
};
static_assert(sizeof(EntryHeader) == 40 && kMaxKeyBytes <= UINT16_MAX);

inline constexpr std::size_t kMaxEntryBytes = sizeof(EntryHeader) + kMaxKeyBytes + kMaxValueBytes;

/// An entry's checksum. It covers the value, every other field of the header, and the key through
/// its hash.
inline std::uint64_t checksum_of(const EntryHeader& header, std::uint64_t key_hash, Bytes value) {
  // The value is hashed without a seed, because XXH3 first expands a seed into 192 bytes.
  std::uint64_t sum = hash_bytes(value, 0) ^ key_hash;
  sum = mix(sum ^ header.version) ^ header.stamp;
  return mix(mix(sum) ^ static_cast<std::uint64_t>(header.expiry_ms)) ^ header.scheme;
}

/// The header at the start of `bytes`, which may be anything, if its entry would fit the cell.
inline std::optional<EntryHeader> parse_header(Bytes bytes, std::size_t cell_bytes) {
  const auto header = take<EntryHeader>(bytes);
  return header && header->fits(cell_bytes) ? header : std::nullopt;
}

}  // namespace nessie::internal
