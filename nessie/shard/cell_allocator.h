#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "format/item.h"

namespace nessie::internal {

/// A slab allocator for one writer, which also records the item that owns each cell. It keeps its
/// state outside the blocks, so it serves for a shard's region and for a coded heap alike.
class CellAllocator {
 public:
  /// Adjacent blocks that are cut into cells of one class.
  struct Span {
    unsigned class_number = 0;
    unsigned used = 0;
    bool listed = false;
    bool closed = false;  ///< It is being emptied, and takes no more.
    std::vector<std::uint64_t> free_bits;
    std::vector<ItemId> owners;  ///< kNoItem for a cell that is free, or waits to be.

    [[nodiscard]] const SizeClass& shape() const { return size_class(class_number); }
  };
  /// A cell of a coded heap, or a gap between cells.
  struct Extent {
    Range range;
    ItemId owner = kNoItem;
  };

  explicit CellAllocator(std::uint32_t blocks);

  [[nodiscard]] std::optional<CellAddress> allocate(unsigned class_number, ItemId owner);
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

  [[nodiscard]] std::uint32_t blocks() const { return blocks_; }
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

  /// Keeps new spans out of these blocks, until the next call.
  void exclude_blocks(std::uint32_t first, std::uint32_t end) { excluded_ = {first, end}; }

  [[nodiscard]] std::size_t free_blocks() const { return free_blocks_; }
  /// The number of free cells in spans that are not closed.
  [[nodiscard]] std::size_t free_cells(unsigned class_number) const {
    return free_lists_[class_number].free_cells;
  }

 private:
  static constexpr std::uint32_t kNoHead = UINT32_MAX;

  struct FreeList {
    std::vector<std::uint32_t> spans;  ///< Those that had room when they were listed.
    std::size_t free_cells = 0;
  };

  [[nodiscard]] std::optional<std::uint32_t> find_gap(std::uint32_t blocks) const;
  [[nodiscard]] bool open_span(std::uint32_t block, unsigned class_number);
  void remove_span(std::uint32_t block);
  void list(std::uint32_t block);
  void occupy(Span& span, std::size_t cell, ItemId owner);

  std::uint32_t blocks_;
  std::size_t free_blocks_;
  std::map<std::uint32_t, std::uint32_t> gaps_;  ///< From each one's first block to its end.
  std::pair<std::uint32_t, std::uint32_t> excluded_{};
  std::vector<std::unique_ptr<Span>> spans_;  ///< By block.
  std::vector<std::uint32_t> heads_;          ///< By block.
  std::vector<FreeList> free_lists_;          ///< By class.
};

}  // namespace nessie::internal
