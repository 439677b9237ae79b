#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "direct/span_processor.h"

namespace nessie::internal {

/// A snapshot of the block table, from which compaction chooses what to clear.
class BlockSnapshot {
 public:
  explicit BlockSnapshot(const ShardMemory& memory);

  /// Whether a client could lease a cell of this class as things are.
  [[nodiscard]] bool has_room(unsigned class_number) const;
  /// How many blocks would be free if every class were packed tight.
  [[nodiscard]] std::size_t reclaimable_blocks() const { return reclaimable_; }
  [[nodiscard]] bool has_leases() const { return has_leases_; }
  /// The spans in the reserve.
  [[nodiscard]] const std::vector<BlockClaim>& in_reserve() const { return in_reserve_; }

  /// Chooses windows of at least `blocks` blocks each, about `budget` blocks in all: those with the
  /// least to move, or with `cursor`, those that come next from that block on.
  [[nodiscard]] std::vector<BlockClaim> choose(std::size_t blocks, std::size_t budget,
                                               std::optional<std::uint32_t> cursor) const;

 private:
  /// A span, or a run of free blocks.
  struct Extent {
    std::uint32_t block = 0;
    std::uint32_t blocks = 0;
    LeaseWord lease;
    unsigned entries = 0;
  };
  struct Window {
    double rank = 0;
    std::size_t first = 0;
    std::size_t end = 0;
  };

  [[nodiscard]] double blocks_to_move(const Extent& extent) const;
  [[nodiscard]] std::vector<Window> windows(std::size_t blocks) const;

  std::vector<Extent> extents_;
  std::vector<BlockClaim> in_reserve_;
  std::array<std::size_t, kMaxClasses> free_cells_{};
  std::size_t longest_gap_ = 0;
  std::size_t reclaimable_ = 0;
  bool has_leases_ = false;
};

}  // namespace nessie::internal
