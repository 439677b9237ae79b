#pragma once

#include <vector>

#include "rbmq/log/format.h"

namespace rbmq::internal::log {

/// Returns how many bytes it has read. What the disk cannot read comes back as zeros, which the
/// checksums then report as damage.
std::size_t read_what_is_there(storage::File& file, std::uint64_t position, MutableBytes into);

/// Walks the batches of a file without an index, and finds its way past damage. It blocks.
class SegmentScanner {
 public:
  /// `file` must outlive it, and is null if it is missing. It reads nothing from `limit` on.
  SegmentScanner(storage::File* file, std::uint64_t limit);

  /// The file's size, or else the limit if that is less.
  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Empty unless a whole batch with the right checksum begins there.
  [[nodiscard]] std::optional<BatchHeader> batch_at(std::uint64_t position);
  /// The first place after `flaw`, and before `end`, from which intact batches go on.
  [[nodiscard]] std::optional<Place> resume(const Place& flaw, const Place& end);

 private:
  /// Fewer than `count` bytes only at the end.
  [[nodiscard]] Bytes window(std::uint64_t position, std::size_t count);

  storage::File* file_;
  std::uint64_t size_ = 0;
  std::vector<std::byte> buffer_;
  std::uint64_t buffer_position_ = 0;
  std::size_t buffered_ = 0;
};

}  // namespace rbmq::internal::log
