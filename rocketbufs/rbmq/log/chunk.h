#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "rbmq/log/partition_log.h"
#include "storage/file_system.h"

namespace rbmq::internal::log {

/// Verified batches that follow one another in a log. Those that it has never change, so the disk
/// and any number of readers share them while more are added.
struct Chunk {
  struct BatchEnd {
    Offset offset = 0;
    std::size_t position = 0;
  };

  [[nodiscard]] std::size_t size() const { return ends.empty() ? 0 : ends.back().position; }
  [[nodiscard]] Offset end_offset() const { return ends.empty() ? begin : ends.back().offset; }
  [[nodiscard]] bool holds(Offset offset) const { return offset >= begin && offset < end_offset(); }
  [[nodiscard]] Bytes bytes() const { return {memory.get(), size()}; }
  /// Where the next batches go.
  [[nodiscard]] MutableBytes room() const { return {memory.get() + size(), capacity - size()}; }
  /// Adds the batch that lies at the front of `room`.
  void add(const BatchHeader& batch) { ends.push_back({batch.end_offset(), size() + batch.bytes}); }

  std::unique_ptr<std::byte[]> memory;
  std::size_t capacity = 0;
  Offset begin = 0;  ///< Where the batch before it ends.
  std::vector<BatchEnd> ends;

  /// Set in a large chunk that was read from this file.
  std::shared_ptr<rocketnet::storage::File> file;
  std::uint64_t file_position = 0;
  bool is_cached = false;
  bool wants_read_ahead = false;
  bool is_unused = false;  ///< It was read ahead, and nobody has asked for it yet.
};

/// As `PartitionLog::try_read`, from a chunk that holds `from`.
[[nodiscard]] Slice slice_of(std::shared_ptr<const Chunk> chunk, Offset from, Offset limit,
                             std::size_t max_bytes);

/// Recycles large chunks, since touching fresh pages costs more than filling them. Any thread may
/// use it, and its chunks may outlive it.
class ChunkPool {
 public:
  explicit ChunkPool(std::size_t max_spare_bytes);

  /// An empty chunk of at least this capacity.
  [[nodiscard]] std::shared_ptr<Chunk> take(std::size_t bytes, Offset begin);
  void free_spares();

 private:
  struct Spares;

  std::shared_ptr<Spares> spares_;
};

/// Keeps the latest chunks of all a store's logs alive, which hold them only weakly. It belongs to
/// the worker.
class ChunkCache {
 public:
  explicit ChunkCache(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  /// False while so much that was read ahead is unused that more would only displace it.
  [[nodiscard]] bool may_read_ahead() const { return unused_bytes_ < max_bytes_ / 4; }

  void add(std::shared_ptr<Chunk> chunk);
  void note_use(Chunk& chunk);
  void remove(const std::shared_ptr<Chunk>& chunk);
  void clear();

 private:
  void drop(std::deque<std::shared_ptr<Chunk>>::iterator chunk);

  std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  std::size_t unused_bytes_ = 0;
  std::deque<std::shared_ptr<Chunk>> chunks_;
};

}  // namespace rbmq::internal::log
