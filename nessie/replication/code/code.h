#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "format/common.h"

namespace nessie::internal {

/// `into` ^= `bytes`, which has the same length. Applied to old and new bytes, it makes a delta.
void xor_into(MutableBytes into, Bytes bytes);

/// A Stretched Reed-Solomon code SRS(k,m,s): RS(k,m) over GF(2^8), with the data dealt out to s
/// nodes. It is arithmetic alone: it owns no heap, never changes, and any thread may use it.
///
/// Its *members* are numbered: data heaps 0 to s - 1, then parity heaps s to s + m - 1. Heaps start
/// as zeros and are cut into chunks. A stripe is k data chunks, all on different members, and the
/// m parity chunks that lie at one offset of every parity heap. Buffers may have any alignment.
class Code {
 public:
  /// Bit i stands for member i.
  using Members = std::uint64_t;
  static constexpr std::size_t kChunkBytes = 64 * kKiB;

  struct Spot {
    unsigned member = 0;
    std::uint64_t offset = 0;
  };
  struct Source {
    Spot spot;
    std::uint8_t weight = 0;
  };
  /// How to compute some bytes of one member from as many bytes at each of k sources, or fewer.
  struct Recipe {
    std::size_t bytes = 0;
    std::vector<Source> sources;
  };

  /// Needs 1 <= k <= s, 1 <= m, s + m <= 64, and a power of two for `chunk_bytes`.
  Code(unsigned k, unsigned m, unsigned s, std::size_t chunk_bytes = kChunkBytes);

  [[nodiscard]] unsigned k() const { return k_; }
  [[nodiscard]] unsigned m() const { return m_; }
  [[nodiscard]] unsigned s() const { return s_; }

  // Geometry. A mapping holds from the given offset to the end of its chunk.

  /// How many of `bytes` from `offset` lie in one chunk.
  [[nodiscard]] std::size_t within_chunk(std::uint64_t offset, std::size_t bytes) const;
  /// Where, in every parity heap, a byte of a data heap is covered.
  [[nodiscard]] std::uint64_t parity_offset(Spot data) const;
  /// The data byte in `column` (below k) of the stripe at `parity_offset`.
  [[nodiscard]] Spot data_spot(std::uint64_t parity_offset, unsigned column) const;
  /// The size of a parity heap that covers the first `data_bytes` of every data heap.
  [[nodiscard]] std::uint64_t parity_bytes(std::uint64_t data_bytes) const;

  // Updates. They allocate nothing. Applying a delta a second time undoes it.

  /// Brings the heap of `parity` (below m) up to date with `delta`, which is old ^ new bytes from
  /// `data` on and may cross chunks. `heap` must cover them: check a peer's range beforehand.
  void update(unsigned parity, MutableBytes heap, Spot data, Bytes delta) const;
  /// The same within one chunk, for a heap that is not contiguous: `covering` is as long as
  /// `delta`, and is what lies at `parity_offset(data)`.
  void update_chunk(unsigned parity, MutableBytes covering, Spot data, Bytes delta) const;

  // Repair.

  /// For `bytes` at `wanted` in a data or parity heap, or as many as lie in one chunk. It uses
  /// neither that member nor the `lost` ones, and data members rather than parities.
  /// Errors: kNotFound (the stripe has lost more than m members).
  [[nodiscard]] Result<Recipe> recipe(Spot wanted, std::size_t bytes, Members lost) const;
  /// Adds one source's share to `into`, which starts as zeros and is right once all are in, in any
  /// order. A source known to be zeros can be left out, as can the zeros at its end.
  static void accumulate(MutableBytes into, const Source& source, Bytes bytes);

 private:
  /// The chunk's number within its round of lcm(k,s) data chunks.
  [[nodiscard]] unsigned chunk_number(Spot data) const;
  [[nodiscard]] std::vector<int> row(unsigned position) const;

  unsigned k_;
  unsigned m_;
  unsigned s_;
  unsigned stripes_;  ///< In a round.
  unsigned run_;      ///< The consecutive chunks of a round that one data member holds.
  unsigned chunk_bits_;
  std::vector<std::uint8_t> matrix_;  ///< m rows of k.
};

}  // namespace nessie::internal
