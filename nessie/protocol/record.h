#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "format/entry.h"
#include "storage/frame.h"

// The form in which keys are stored in logs, snapshots and dumps. It does not depend on the layout
// of memory or the shape of a store. docs/durability.md describes it.

namespace nessie::internal {

namespace storage = rocketnet::storage;

/// Marks the files whose payloads are records, one after the other. Version 1 has no tables, and
/// a release that knows no later one would take their keys for hashed ones.
inline constexpr storage::Content kRecordContent{{'K', 'E', 'Y', 'S'}, 2};

/// The key and then the value follow.
struct RecordHeader {
  static constexpr std::uint32_t kErased = UINT32_MAX;

  Version version = 0;
  std::int64_t expiry_ms = 0;
  std::uint32_t value_bytes = 0;  ///< Or kErased.
  std::uint16_t key_bytes = 0;
  SchemeCode scheme = 0;
};
static_assert(sizeof(RecordHeader) == 24);

/// A key's whole state, or its erasure. It borrows the key and the value.
struct KeyRecord {
  std::string_view key{};
  Bytes value{};
  Version version = 0;
  Expiry expiry = kNever;
  SchemeCode scheme = 0;
  bool erased = false;

  [[nodiscard]] static KeyRecord of(const EntryHeader& entry, Bytes key, Bytes value) {
    return {text_of(key), value, entry.version, entry.expiry(), entry.scheme};
  }
  [[nodiscard]] static KeyRecord erasure(std::string_view key) {
    return {.key = key, .erased = true};
  }

  /// Has no stamp and no checksum.
  [[nodiscard]] EntryHeader entry_header() const {
    return {.version = version,
            .expiry_ms = expiry.time_since_epoch().count(),
            .value_bytes = static_cast<std::uint32_t>(value.size()),
            .key_bytes = static_cast<std::uint16_t>(key.size()),
            .scheme = scheme};
  }
  [[nodiscard]] std::size_t encoded_bytes() const {
    return sizeof(RecordHeader) + key.size() + value.size();
  }
};

/// Writes `record.encoded_bytes()` at `to`.
inline void encode_record(const KeyRecord& record, std::byte* to) {
  const RecordHeader header{
      record.version, record.expiry.time_since_epoch().count(),
      record.erased ? RecordHeader::kErased : static_cast<std::uint32_t>(record.value.size()),
      static_cast<std::uint16_t>(record.key.size()), record.scheme};
  put_bytes(put_bytes(put_bytes(to, encode(header)), bytes_of(record.key)), record.value);
}

/// Takes a record off the front of `bytes`, which may be anything. Nothing if they hold none.
[[nodiscard]] inline std::optional<KeyRecord> take_record(Bytes& bytes) {
  RecordHeader header;
  if (!rocketnet::internal::take_into(bytes, header)) return std::nullopt;
  const bool erased = header.value_bytes == RecordHeader::kErased;
  const std::size_t value_bytes = erased ? 0 : header.value_bytes;
  if (header.key_bytes > kMaxKeyBytes || value_bytes > kMaxValueBytes ||
      depth_of(header.scheme) > kMaxDepth || header.key_bytes + value_bytes > bytes.size()) {
    return std::nullopt;
  }
  const Bytes key = bytes.first(header.key_bytes);
  const Bytes value = bytes.subspan(key.size(), value_bytes);
  bytes = bytes.subspan(key.size() + value.size());
  return KeyRecord{text_of(key),   value,
                   header.version, Expiry(std::chrono::milliseconds(header.expiry_ms)),
                   header.scheme,  erased};
}

inline Error malformed_record() { return {Errc::kLost, "a frame holds a malformed record"}; }

/// Calls `visit`, which returns a `Result<void>`, for each record of a frame's payload.
/// Errors: its first, kLost (a malformed record).
template <class Visit>
[[nodiscard]] Result<void> for_each_record(Bytes payload, Visit visit) {
  while (!payload.empty()) {
    const std::optional<KeyRecord> record = take_record(payload);
    if (!record) return fail(malformed_record());
    if (Result<void> visited = visit(*record); !visited) return visited;
  }
  return {};
}

}  // namespace nessie::internal
