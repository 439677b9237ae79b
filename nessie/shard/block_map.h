#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "format/size_class.h"

namespace nessie::internal {

/// A span, or a run of blocks.
struct BlockExtent {
  enum class Kind : std::uint8_t {
    kGap,
    kSpan,
    kFixed,  ///< In use, and not to be touched now.
  };

  std::uint32_t block = 0;
  std::uint32_t blocks = 0;
  Kind kind = Kind::kGap;
  std::uint8_t class_number = 0;
  std::uint16_t entries = 0;
  std::uint32_t frees = 0;  ///< Changes when a cell of the span is freed, where that is counted.
  bool lent = false;        ///< It is a span of a direct shard's tables.

  [[nodiscard]] std::uint32_t end() const { return block + blocks; }
  [[nodiscard]] bool is_gap() const { return kind == Kind::kGap; }
  [[nodiscard]] bool is_span() const { return kind == Kind::kSpan; }
  [[nodiscard]] bool holds_nothing() const { return kind != Kind::kFixed && entries == 0; }
  [[nodiscard]] const SizeClass& shape() const { return size_class(class_number); }
  /// Entries can move only between the spans of one *pool*.
  [[nodiscard]] unsigned pool() const { return pool_of(class_number, lent); }
  [[nodiscard]] static unsigned pool_of(unsigned class_number, bool lent) {
    return 2 * class_number + (lent ? 1 : 0);
  }
};

/// A snapshot of a shard's blocks under either write policy, from which compaction chooses what to
/// clear. A *plan* lists spans whose entries are to move, and gaps that they must not move to.
class BlockMap {
 public:
  using Plan = std::vector<BlockExtent>;

  /// While the host is short of memory, blocks that come free may be of no use to a writer. It is
  /// then refused after this many rounds, which keeps it from emptying a cache.
  static constexpr std::size_t kRoundsInShortage = 4;

  struct Bounds {
    std::uint32_t open = 0;     ///< The blocks from here on are compaction's reserve.
    std::uint32_t all = 0;      ///< The end of the reserve.
    std::uint32_t ceiling = 0;  ///< The host has no memory for the free blocks from here on.
  };

  /// `used` has every extent that is no gap, in order.
  BlockMap(std::span<const BlockExtent> used, Bounds bounds);

  /// In order, with the gaps that can be used, and without the reserve.
  [[nodiscard]] const std::vector<BlockExtent>& extents() const { return extents_; }
  [[nodiscard]] const std::vector<BlockExtent>& in_reserve() const { return in_reserve_; }
  /// The position in `extents` of the first that ends after `block`.
  [[nodiscard]] std::size_t find(std::uint32_t block) const;

  /// Whether a writer could get a cell of this class as things are.
  [[nodiscard]] bool has_room(unsigned class_number, bool lent = false) const;
  [[nodiscard]] bool has_fixed() const { return has_fixed_; }
  /// The longest run of blocks in which nothing is fixed.
  [[nodiscard]] std::size_t longest_stretch() const;
  /// Whether some span is too large for every gap and for the reserve.
  [[nodiscard]] bool has_immovable() const;
  [[nodiscard]] std::uint64_t entries() const { return entries_; }
  /// How many blocks are in no gap.
  [[nodiscard]] std::size_t used_blocks() const { return used_; }
  /// How many would be, and how many would be free, if every class were packed tight.
  [[nodiscard]] std::size_t packed_blocks() const { return used_ - spare_in_spans_; }
  [[nodiscard]] std::size_t reclaimable_blocks() const;
  /// How many blocks one round of compaction aims to clear.
  [[nodiscard]] std::size_t blocks_per_round() const;

  /// The next round towards a gap of `blocks`. It is empty if there is one, or none can be made.
  [[nodiscard]] Plan plan_gap(std::size_t blocks) const;
  /// The next round of moving entries towards the start, so that whole pages come free.
  [[nodiscard]] Plan plan_packing() const;
  /// The spans in the reserve that have room outside it again.
  [[nodiscard]] Plan plan_return() const;

 private:
  static constexpr std::size_t kMaxPools = 2 * kMaxClasses;

  class Room;
  struct Window {
    double load = 0;
    std::size_t first = 0;
    std::size_t end = 0;
  };

  void add_gap(std::uint32_t first, std::uint32_t end);
  [[nodiscard]] double blocks_to_move(const BlockExtent& extent) const;
  [[nodiscard]] bool can_clear(const BlockExtent& extent) const;
  [[nodiscard]] std::vector<Window> windows(std::size_t blocks) const;
  [[nodiscard]] Plan plan_windows(std::size_t blocks, std::size_t budget) const;
  [[nodiscard]] Plan plan_merging(std::size_t budget) const;
  [[nodiscard]] Plan plan_slide(std::size_t blocks) const;

  Bounds bounds_;
  std::vector<BlockExtent> extents_;
  std::vector<BlockExtent> in_reserve_;
  std::array<std::size_t, kMaxPools> free_cells_{};
  std::uint64_t entries_ = 0;
  std::size_t used_ = 0;
  std::size_t free_ = 0;
  std::size_t spare_in_spans_ = 0;
  std::size_t stranded_ = 0;  ///< The blocks in use in the reserve.
  std::size_t longest_gap_ = 0;
  bool has_fixed_ = false;
};

}  // namespace nessie::internal
