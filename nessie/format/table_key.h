#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "format/common.h"

// Everything in a table is stored as a key of some shard, so the log, the followers, the disk and
// transactions carry it like any other. Each such key is `kTablePrefix`, a byte for its kind, and
// the rest. A shard keeps all of them in its tree, in the order of their bytes.

namespace nessie::internal {

inline constexpr std::string_view kTablePrefix = "\xff\xc1\x9cnes\xe7";

enum class TableKeyKind : std::uint8_t {
  kTable = 1,  ///< The table's name follows. The value is a `TableRecord`.
  kMeganode,   ///< The meganode's id follows. The value is a `MeganodeRecord`.
  kEntry,      ///< The meganode's id and the user's key follow.
  /// A byte for the length of the table's name, the name and the user's key follow. No shard stores
  /// these: they name an entry wherever it lies, as in a dump.
  kNamed,
};

/// Drawn at random, and never used again. Its hash decides the meganode's shard.
using MeganodeId = std::uint64_t;

inline constexpr std::size_t kTableKindBytes = kTablePrefix.size() + 1;
/// What precedes the user's key in the key of an entry.
inline constexpr std::size_t kEntryPrefixBytes = kTableKindBytes + sizeof(MeganodeId);

inline bool is_table_key(std::string_view key) { return key.starts_with(kTablePrefix); }

/// Nothing if `key` is not a table's, or is too short for its kind.
inline std::optional<TableKeyKind> table_key_kind(std::string_view key) {
  if (key.size() <= kTableKindBytes || !is_table_key(key)) return std::nullopt;
  const auto kind = static_cast<TableKeyKind>(key[kTablePrefix.size()]);
  const std::size_t name_bytes = static_cast<std::uint8_t>(key[kTableKindBytes]);
  const bool whole = kind == TableKeyKind::kTable ||
                     (kind == TableKeyKind::kMeganode && key.size() == kEntryPrefixBytes) ||
                     (kind == TableKeyKind::kEntry && key.size() >= kEntryPrefixBytes) ||
                     (kind == TableKeyKind::kNamed && key.size() > kTableKindBytes + name_bytes);
  return whole ? std::optional(kind) : std::nullopt;
}

/// The start of every key of this kind.
inline std::string table_key_prefix(TableKeyKind kind) {
  return std::string(kTablePrefix).append(1, static_cast<char>(kind));
}

inline std::string table_record_key(std::string_view table) {
  return table_key_prefix(TableKeyKind::kTable).append(table);
}

inline std::string meganode_record_key(MeganodeId id) {
  return table_key_prefix(TableKeyKind::kMeganode).append(text_of(encode(id)));
}

/// Overwrites `into`, whose memory a caller can keep for the next key.
inline void set_entry_key(std::string& into, MeganodeId id, std::string_view key) {
  into.assign(kTablePrefix).push_back(static_cast<char>(TableKeyKind::kEntry));
  into.append(text_of(encode(id))).append(key);
}

inline std::string entry_key(MeganodeId id, std::string_view key) {
  std::string stored;
  set_entry_key(stored, id, key);
  return stored;
}

/// Of a key whose kind is kMeganode or kEntry.
inline MeganodeId meganode_of(std::string_view key) {
  Bytes id = bytes_of(key.substr(std::min(key.size(), kTableKindBytes)));
  return take<MeganodeId>(id).value_or(0);
}

/// Of a key whose kind is kEntry. It takes any, since clients can write a direct store's entries.
inline std::string_view user_key_of(std::string_view key) {
  return key.substr(std::min(key.size(), kEntryPrefixBytes));
}

/// An entry, by the names that its user knows. It borrows them.
struct NamedKey {
  std::string_view table;
  std::string_view key;

  /// From a key whose kind is kNamed.
  [[nodiscard]] static NamedKey of(std::string_view named) {
    const std::size_t name_bytes = static_cast<std::uint8_t>(named[kTableKindBytes]);
    named.remove_prefix(kTableKindBytes + 1);
    return {named.substr(0, name_bytes), named.substr(name_bytes)};
  }
  /// Overwrites `into`. The name must be within its limit.
  void encode_into(std::string& into) const {
    into.assign(kTablePrefix).push_back(static_cast<char>(TableKeyKind::kNamed));
    into.append(1, static_cast<char>(table.size())).append(table).append(key);
  }
};
static_assert(kMaxTableNameBytes <= UINT8_MAX);

/// The part of a stored key whose hash decides its shard. A meganode's record and entries share it.
inline std::string_view routing_part(std::string_view key) {
  const std::optional<TableKeyKind> kind = table_key_kind(key);
  const bool by_meganode = kind == TableKeyKind::kMeganode || kind == TableKeyKind::kEntry;
  return by_meganode ? key.substr(kTableKindBytes, sizeof(MeganodeId)) : key;
}

}  // namespace nessie::internal
