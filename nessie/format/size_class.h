#pragma once

#include <array>
#include <cstdint>

#include "format/common.h"

// A node's memory is a row of blocks. A span is one or more adjacent blocks that are cut into
// equal cells, each with room for one entry. It starts with a side table, one word for each cell:
// 0 if the cell is free, and else the stamp of its entry.

namespace nessie::internal {

inline constexpr std::size_t kBlockBytes = 64 * kKiB;
inline constexpr unsigned kCodeBits = 14;
inline constexpr unsigned kBlockBits = 20;
inline constexpr std::size_t kMaxClasses = 254;
inline constexpr std::size_t kMaxSideTableBytes = 10 * kKiB;

/// The geometry of a span whose cells have one size.
struct SizeClass {
  std::uint32_t cell_bytes = 0;
  std::uint16_t cells = 0;   ///< In a span.
  std::uint16_t blocks = 0;  ///< In a span.
  std::uint16_t first_code = 0;
  std::uint16_t cells_offset = 0;  ///< The side table's length, rounded up to a cache line.

  [[nodiscard]] constexpr std::size_t span_bytes() const { return blocks * kBlockBytes; }
  /// A cell's share of its span.
  [[nodiscard]] constexpr std::size_t footprint() const { return span_bytes() / cells; }
};

/// The table of all size classes. Every cell of every class has a code, so that a pointer tells a
/// reader how much to read and no directory of blocks has to be kept in step.
struct SizeClasses {
  std::array<SizeClass, kMaxClasses> all{};
  unsigned count = 0;
  unsigned codes = 0;
  std::array<std::uint8_t, 1U << kCodeBits> by_code{};
  std::array<std::uint8_t, 1024> by_words{};
};
extern const SizeClasses kSizeClasses;

inline const SizeClass& size_class(unsigned number) { return kSizeClasses.all[number]; }

/// The smallest class that holds `entry_bytes`, which is at most `kMaxEntryBytes`.
inline unsigned class_for(std::size_t entry_bytes) {
  const std::size_t words = (entry_bytes + 7) / 8;
  if (words < kSizeClasses.by_words.size()) return kSizeClasses.by_words[words];
  unsigned number = kSizeClasses.by_words.back();
  while (size_class(number).cell_bytes < entry_bytes) ++number;
  return number;
}

/// The position of a cell within a region.
struct CellAddress {
  std::uint32_t block = 0;  ///< The first of its span.
  std::uint32_t code = 0;

  static CellAddress of(std::uint32_t block, unsigned class_number, unsigned cell) {
    return {block, size_class(class_number).first_code + cell};
  }
  [[nodiscard]] const SizeClass& shape() const { return size_class(kSizeClasses.by_code[code]); }
  [[nodiscard]] std::size_t cell() const { return code - shape().first_code; }
  bool operator==(const CellAddress&) const = default;
};

}  // namespace nessie::internal
