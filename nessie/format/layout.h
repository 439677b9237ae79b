#pragma once

#include <cstdint>

#include "format/index_geometry.h"
#include "nessie/node.h"

// The layout of a shard's region. In order, it holds the node's view of the other nodes, the loss
// flag, the index's shape, the tree's root, the count of leased blocks, the reach, the ceiling, the
// block table, the index and the blocks. It is laid out for the most that it may hold, and is
// mostly sparse.

namespace nessie::internal {

static_assert(kMaxNodeBytes == kBlockBytes << kBlockBits);
inline constexpr std::uint32_t kBlocksPerHugePage = 2 * kMiB / kBlockBytes;

/// What a home node believes of another node: its incarnation, or 0 if none is known to be
/// alive, and in the low bits the epoch that pointers to that incarnation carry.
struct View {
  std::uint64_t bits = 0;

  [[nodiscard]] std::uint64_t incarnation() const { return bits & ~kEpochMask; }
  [[nodiscard]] std::uint64_t epoch() const { return bits & kEpochMask; }
};

/// Marks the leaseholders that are nodes. Their leases do not count towards `Layout::lease_limit`.
inline constexpr std::uint32_t kNodeOwnerBit = 1U << 31;

/// The word that says what a block is and who may allocate in it. It is changed only by
/// compare-and-swap.
struct LeaseWord {
  static constexpr std::uint8_t kFree = 0;
  static constexpr std::uint8_t kTail = 255;  ///< A later block of a span, or of a claim to one.

  std::uint8_t kind = kFree;  ///< For the first block of a span, its class plus 1.
  std::uint8_t expiring = 0;  ///< Some entry in the span may have an expiry.
  std::uint16_t filled = 0;   ///< Cells in use plus `BlockRecord::freed`, when last returned.
  std::uint32_t owner = 0;    ///< The leaseholder, or 0. In a tail, whoever claimed it.

  static LeaseWord head(unsigned class_number) {
    return {.kind = static_cast<std::uint8_t>(class_number + 1)};
  }
  static LeaseWord tail(std::uint32_t owner) { return {.kind = kTail, .owner = owner}; }

  [[nodiscard]] bool is_head() const { return kind != kFree && kind <= kSizeClasses.count; }
  [[nodiscard]] bool held_by_client() const { return owner != 0 && (owner & kNodeOwnerBit) == 0; }
  [[nodiscard]] unsigned class_number() const { return kind - 1U; }
  [[nodiscard]] LeaseWord owned_by(std::uint32_t holder) const {
    return {kind, expiring, filled, holder};
  }
  [[nodiscard]] std::uint64_t bits() const { return std::bit_cast<std::uint64_t>(*this); }
};

/// One row of the block table.
struct BlockRecord {
  LeaseWord lease;
  std::uint64_t freed = 0;  ///< Whoever frees a cell adds 1.

  /// An estimate that is good enough to choose a span by. The side table is exact.
  [[nodiscard]] unsigned cells_in_use() const {
    const auto count = static_cast<std::int16_t>(lease.filled - freed);
    return static_cast<unsigned>(std::clamp<int>(count, 0, size_class(lease.class_number()).cells));
  }
};
static_assert(sizeof(BlockRecord) == 16);

/// The word in which a direct shard's node says which free blocks may be leased.
struct Ceiling {
  std::uint32_t blocks = 0;  ///< Those before this one: its host has no memory for the others.
  /// If not 0, it would like a `UsedNotice` as a client moves on to each run of this many.
  std::uint32_t notice_blocks = 0;
};

/// The sizes of a region's parts, and the offsets that follow from them.
struct Layout {
  IndexGeometry index;
  std::uint32_t blocks = 0;  ///< The limit on the shard's memory.
  /// Further ones in a sparse region, to which compaction moves entries for a moment.
  std::uint32_t spare_blocks = 0;

  [[nodiscard]] std::uint32_t all_blocks() const { return blocks + spare_blocks; }
  /// Those that clients may lease. The rest are compaction's reserve, which comes out of the limit
  /// if there are too few spare ones.
  [[nodiscard]] std::uint32_t open_blocks() const {
    return std::min(blocks, all_blocks() - std::max(2U, blocks / 32));
  }
  /// The most blocks that clients may have leased together. A lease cannot be taken from a client
  /// that is stopped, since it might write there on waking.
  [[nodiscard]] std::int64_t lease_limit() const { return std::max(32U, blocks / 8); }
  /// The most slots that the index can have.
  [[nodiscard]] std::uint64_t slots() const { return index.first_slot(index.max_segments()); }

  static constexpr std::uint64_t view_offset(unsigned node) { return node * sizeof(View); }
  /// The offset of a word that is not 0 while a key that is missing from the index may be lost.
  static constexpr std::uint64_t loss_flag_offset() { return view_offset(kMaxNodes); }
  static constexpr std::uint64_t shape_offset() { return loss_flag_offset() + sizeof(IndexShape); }
  /// The offset of the word that leads to the root of the shard's tree. It is 0 if there is none.
  static constexpr std::uint64_t tree_root_offset() { return shape_offset() + sizeof(IndexShape); }
  /// The offset of the signed count of blocks that clients have leased, on a cache line of its own.
  static constexpr std::uint64_t leased_count_offset() { return loss_flag_offset() + 64; }
  /// The offset of the *reach*: no block from that one on has ever been leased, so no walk of the
  /// table need go further. Whoever means to lease such a block adds to the reach first.
  static constexpr std::uint64_t reach_offset() { return leased_count_offset() + 8; }
  static constexpr std::uint64_t ceiling_offset() { return leased_count_offset() + 16; }
  /// What to add to a reach that was read as `reach`, before leasing the blocks up to `end`.
  static constexpr std::uint64_t reach_needed(std::uint64_t reach, std::uint32_t end) {
    return end <= reach ? 0 : end - reach + kBlocksPerHugePage;
  }
  static constexpr std::uint64_t lease_offset(std::uint32_t block) {
    return leased_count_offset() + 64 + block * sizeof(BlockRecord);
  }
  static constexpr std::uint64_t freed_offset(std::uint32_t block) {
    return lease_offset(block) + offsetof(BlockRecord, freed);
  }
  [[nodiscard]] std::uint64_t slot_offset(std::uint64_t slot) const {
    return lease_offset(all_blocks()) + slot * sizeof(Slot);
  }
  [[nodiscard]] std::uint64_t block_offset(std::uint32_t block) const {
    const std::uint64_t huge_pages = slot_offset(slots()) / kBlockBytes / kBlocksPerHugePage + 1;
    return (huge_pages * kBlocksPerHugePage + block) * kBlockBytes;
  }
  [[nodiscard]] std::uint64_t side_offset(CellAddress place) const {
    return block_offset(place.block) + place.cell() * sizeof(std::uint64_t);
  }
  [[nodiscard]] std::uint64_t entry_offset(CellAddress place) const {
    const SizeClass& shape = place.shape();
    return block_offset(place.block) + shape.cells_offset + place.cell() * shape.cell_bytes;
  }
  [[nodiscard]] std::uint64_t region_bytes() const { return block_offset(all_blocks()); }

  [[nodiscard]] bool holds(CellAddress place) const {
    return place.code < kSizeClasses.codes && place.block + place.shape().blocks <= all_blocks();
  }
};

}  // namespace nessie::internal
