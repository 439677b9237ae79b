#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "format/table_key.h"

// The values that say where a table's keys lie. Only transactions change them. docs/formats.md has
// their layout.

namespace nessie::internal {

inline constexpr std::uint32_t kTableFormatVersion = 1;

/// The top level of a table: its meganodes in order. The scheme of its entry is the table's.
struct TableRecord {
  /// A meganode has the keys from `low` up to the next one's.
  struct Meganode {
    MeganodeId id = 0;
    std::string low;

    friend bool operator==(const Meganode&, const Meganode&) = default;
  };

  /// Never empty. The first `low` is empty, and each is greater than the one before.
  std::vector<Meganode> meganodes;

  /// The position of the one that has `key`.
  [[nodiscard]] std::size_t find(std::string_view key) const;
  /// Where the one at `position` ends, unless it is the last.
  [[nodiscard]] std::optional<std::string_view> high_of(std::size_t position) const;

  [[nodiscard]] std::string encode() const;
  /// Takes any bytes. Errors: kProtocol, kUnsupported (a later format).
  [[nodiscard]] static Result<TableRecord> decode(std::string_view value);
};

/// A shard's authority to keep a range of a table. It borrows its texts.
struct MeganodeRecord {
  std::string_view table;
  std::string_view low;
  std::optional<std::string_view> high;  ///< Excluded. The table's last meganode has none.

  [[nodiscard]] bool covers(std::string_view key) const {
    return low <= key && (!high || key < *high);
  }

  [[nodiscard]] std::string encode() const;
  /// Takes any bytes, and allocates nothing. Errors: as `TableRecord::decode`.
  [[nodiscard]] static Result<MeganodeRecord> decode(std::string_view value);
};

/// A home's answer when a key is not in the meganode that the caller named. Nothing has been done.
inline Error meganode_moved() {
  return {Errc::kAborted, "the key has moved to another part of its table; try again"};
}

}  // namespace nessie::internal
