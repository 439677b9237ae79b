#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "replication/code/code.h"
#include "replication/log.h"

namespace nessie::internal {

/// One parity heap of one code. It has memory only for the chunks that cover some value.
class Parity {
 public:
  Parity(Scheme scheme, unsigned data_nodes, unsigned position)
      : code_(scheme.data, scheme.extra, data_nodes), position_(position) {}

  /// A cell of a shard's coded heap comes into use, or goes out of use with zeros in it.
  void cover(unsigned shard, CellAddress place);
  void uncover(unsigned shard, CellAddress place);
  /// Adds `delta` to a cell that is in use.
  void update(unsigned shard, CellAddress place, Bytes delta);

  void prefetch_cell(unsigned shard, CellAddress place) const;

  /// Appends the bytes of `ranges` to `out`.
  void read(std::span<const Range> ranges, std::string& out) const;
  /// Takes an `update` out of what `read` gave.
  void undo(unsigned shard, CellAddress place, Bytes delta, std::span<const Range> ranges,
            MutableBytes read) const;

  /// The numbers of the chunks that it has, in order.
  [[nodiscard]] std::vector<std::uint64_t> chunk_numbers() const;
  /// Empty if it has no such chunk.
  [[nodiscard]] MutableBytes chunk(std::uint64_t number);

  [[nodiscard]] std::size_t bytes() const { return chunks_.size() * Code::kChunkBytes; }

 private:
  struct Chunk {
    std::vector<std::byte> bytes = std::vector<std::byte>(Code::kChunkBytes);
    std::size_t users = 0;
  };

  /// Calls `visit` for each part of the range that lies in one chunk, with its spot and the range
  /// of the parity heap that covers it.
  template <class Visit>
  void for_each_part(unsigned shard, Range range, Visit visit) const {
    while (range.bytes > 0) {
      const Code::Spot spot{shard, range.offset};
      const std::size_t bytes = code_.within_chunk(range.offset, range.bytes);
      visit(spot, Range{code_.parity_offset(spot), bytes});
      range = {range.offset + bytes, range.bytes - bytes};
    }
  }

  Code code_;
  unsigned position_;
  std::unordered_map<std::uint64_t, Chunk> chunks_;  ///< By number.
};

}  // namespace nessie::internal
