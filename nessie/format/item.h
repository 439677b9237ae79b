#pragma once

#include <cstdint>

#include "format/size_class.h"

namespace nessie::internal {

/// Names a key within an owned shard, and at its followers, for as long as the key exists.
using ItemId = std::uint32_t;
inline constexpr ItemId kNoItem = UINT32_MAX;

// An erasure code covers a *coded heap* for each shard, which is only an address space: it has each
// value at the start of a cell of its own, and zeros elsewhere. The bytes lie in the home's
// entries.

inline constexpr std::uint32_t kCodedBlocks = 1U << 26;

/// Consecutive bytes of a coded heap.
struct Range {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  [[nodiscard]] std::uint64_t end() const { return offset + bytes; }
};

inline Range coded_range(CellAddress place) {
  const std::uint64_t bytes = place.shape().cell_bytes;
  return {place.block * std::uint64_t{kBlockBytes} + place.cell() * bytes, bytes};
}

}  // namespace nessie::internal
