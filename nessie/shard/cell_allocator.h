#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "format/item.h"
#include "shard/block_pages.h"

namespace nessie::internal {

/// A slab allocator for one writer, which also records the item that owns each cell. It serves for
/// a shard's region, whose pages it commits, for the blocks that a `BlockLender` lends of one, and
/// for a coded heap, which has no memory. It fills the lowest spans first, so that the highest come
/// free.
class CellAllocator {
 public:
  /// Adjacent blocks that are cut into cells of one class.
  struct Span {
    unsigned class_number = 0;
    unsigned used = 0;
    bool listed = false;
    bool closed = false;  ///< It is being emptied, and takes no more.
    std::vector<std::uint64_t> free_bits;
    std::span<ItemId> owners;  ///< kNoItem for a cell that is free, or waits to be.
    /// Holds those, unless the region is its own: there they lie in the side table.
    std::vector<ItemId> storage;

    [[nodiscard]] const SizeClass& shape() const { return size_class(class_number); }
  };
  /// A cell of a coded heap, or a gap between cells.
  struct Extent {
    Range range;
    ItemId owner = kNoItem;
  };

  /// For a coded heap.
  explicit CellAllocator(std::uint32_t blocks);
  /// For a region, of whose blocks it uses no more than `limit`, but for a moment in compaction.
  CellAllocator(const rocketnet::Region& region, const Layout& layout, std::uint64_t limit);
  /// For the blocks that are lent to it, of which it has none yet.
  explicit CellAllocator(const Layout& layout);
  /// Lets it use this many blocks, if that is more and the region has them.
  void raise_limit(std::uint64_t blocks);
  /// Keeps a reserve of at least this many blocks, out of the limit if its own region has no more.
  void keep_reserve(std::uint64_t blocks);

  [[nodiscard]] std::optional<CellAddress> allocate(unsigned class_number, ItemId owner);
  /// For an entry that is to give up its present cell, and so may go beyond the limit.
  [[nodiscard]] std::optional<CellAddress> allocate_for_move(unsigned class_number, ItemId owner,
                                                             bool may_use_reserve);
  /// Whether `allocate` would succeed.
  [[nodiscard]] bool has_room(unsigned class_number) const;
  /// Allocates the cell at `place`. Returns false if it, or its span's room, is otherwise used.
  [[nodiscard]] bool claim(CellAddress place, ItemId owner);
  /// The cell must have been allocated.
  [[nodiscard]] ItemId owner_of(CellAddress place) const {
    return spans_[place.block]->owners[place.cell()];
  }
  /// Takes the cell from `owner`. It cannot be used again before `release`.
  void disown(CellAddress place, ItemId owner) {
    ROCKET_DCHECK(owner_of(place) == owner);
    spans_[place.block]->owners[place.cell()] = kNoItem;
  }
  void release(CellAddress place);

  /// The extent that has the byte at `offset`.
  [[nodiscard]] Extent extent_at(std::uint64_t offset) const;

  /// The limit, less what it keeps of that in reserve.
  [[nodiscard]] std::uint32_t blocks() const { return blocks_; }
  [[nodiscard]] std::uint32_t limit() const { return blocks_ + kept_blocks_; }
  /// No span lies beyond this block.
  [[nodiscard]] std::uint32_t high_water() const {
    return static_cast<std::uint32_t>(heads_.size());
  }
  /// The span that starts at `block`, if one does.
  [[nodiscard]] const Span* span(std::uint32_t block) const {
    return block < spans_.size() ? spans_[block].get() : nullptr;
  }
  /// The first block of the span that has `block`, if one does.
  [[nodiscard]] std::optional<std::uint32_t> head_of(std::uint32_t block) const;
  void set_closed(std::uint32_t block, bool closed);

  /// Keeps new spans out of a plan's blocks, until the next call.
  void exclude(std::span<const BlockExtent> plan);

  // These are for lent blocks.
  /// Takes blocks that it does not have.
  void add_blocks(std::uint32_t first, std::uint32_t end);
  /// Gives up the blocks of one of its gaps from `first` on.
  void remove_blocks(std::uint32_t first);
  /// The runs of blocks that are in no span, from each one's first block to its end.
  [[nodiscard]] const std::map<std::uint32_t, std::uint32_t>& gaps() const { return gaps_; }
  [[nodiscard]] std::uint32_t used_blocks() const { return used_blocks_; }
  /// How many are free in the spans that are not closed.
  [[nodiscard]] std::size_t free_cells(unsigned class_number) const {
    return free_lists_[class_number].free_cells;
  }

  // These are for a region.
  /// It must be its own.
  [[nodiscard]] BlockPages& pages() { return *pages_; }
  /// The host has no memory for the free blocks from this one on.
  [[nodiscard]] std::uint32_t ceiling() const { return pages_ ? pages_->ceiling() : all_blocks_; }
  /// Whether the host could not supply all that the limit allows.
  [[nodiscard]] bool host_is_short() const { return ceiling() < blocks_; }
  /// Its spans in order, of which those that are closed or `pinned` are fixed.
  [[nodiscard]] std::vector<BlockExtent> extents(const std::set<std::uint32_t>& pinned) const;
  /// A snapshot of those.
  [[nodiscard]] BlockMap map(const std::set<std::uint32_t>& pinned) const;
  [[nodiscard]] bool is_free(std::uint32_t first, std::uint32_t blocks) const;
  /// How many cells it has allocated and released.
  [[nodiscard]] std::uint64_t changes() const { return changes_; }

 private:
  static constexpr std::uint32_t kNoHead = UINT32_MAX;

  struct Run {
    std::uint32_t first = 0;
    std::uint32_t end = 0;
  };
  struct FreeList {
    std::vector<std::uint32_t> spans;  ///< A min-heap of those that had room when they were listed.
    std::size_t free_cells = 0;
  };

  [[nodiscard]] std::optional<CellAddress> allocate_within(Run run, unsigned class_number,
                                                           ItemId owner);
  [[nodiscard]] std::optional<std::uint32_t> find_gap(std::uint32_t blocks, Run run) const;
  [[nodiscard]] std::optional<std::uint32_t> find_committed_gap(std::uint32_t blocks,
                                                                Run run) const;
  [[nodiscard]] bool open_span(std::uint32_t block, unsigned class_number);
  void remove_span(std::uint32_t block);
  void list(std::uint32_t block);
  void occupy(Span& span, std::size_t cell, ItemId owner);

  std::uint32_t blocks_;
  std::uint32_t kept_blocks_ = 0;
  std::uint32_t most_blocks_;  ///< What the limit can be raised to.
  std::uint32_t all_blocks_;   ///< With the reserve.
  std::uint32_t used_blocks_ = 0;
  std::uint64_t changes_ = 0;
  std::byte* first_block_ = nullptr;  ///< With the next, null unless the region is its own.
  std::unique_ptr<BlockPages> pages_;
  std::map<std::uint32_t, std::uint32_t> gaps_;  ///< From each one's first block to its end.
  std::map<std::uint32_t, std::uint32_t>
      excluded_;                              ///< From the end of each run to its first block.
  std::vector<std::unique_ptr<Span>> spans_;  ///< By block.
  std::vector<std::uint32_t> heads_;          ///< By block.
  std::vector<FreeList> free_lists_;          ///< By class.
};

}  // namespace nessie::internal
