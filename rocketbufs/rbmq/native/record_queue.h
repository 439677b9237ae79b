#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "rbmq/native/block_pool.h"
#include "rbmq/records/record_reader.h"

namespace rbmq::internal::native {

struct BatchesEnd {
  Offset offset = 0;
  Epoch epoch = -1;  ///< That of the last batch.
};

/// Checks the checksums of whole batches, and that their offsets rise. Returns their end, or `from`
/// with no epoch if there are none. Empty if they are wrong, or end before `from`.
[[nodiscard]] std::optional<BatchesEnd> check_batches(Bytes batches, Offset from);

/// The batches that a consumer has received and checked, and its place in each partition.
class RecordQueue {
 public:
  struct Chunk {
    std::uint32_t partition = 0;
    BlockPool::Block block{};
    Bytes batches{};
    Offset end_offset = 0;
    /// The number of the connection to which its cost is owed, or 0.
    std::uint64_t creditor = 0;
    std::uint32_t seeks = 0;  ///< The queue fills in these two.
    std::size_t cost = 0;
  };

  /// `topic` must outlive it. `on_finished` hears of each chunk that leaves.
  RecordQueue(std::string_view topic, std::function<void(const Chunk&)> on_finished);

  [[nodiscard]] bool empty() const { return chunks_.empty(); }
  /// That of its chunks, by `cost_of_records`.
  [[nodiscard]] std::size_t cost() const { return cost_; }
  /// The offset of the next record to offer, or -1.
  [[nodiscard]] Offset position(std::uint32_t partition) const {
    return partition < places_.size() ? places_[partition].position : -1;
  }

  /// Sets the position, and disregards the partition's chunks so far.
  void seek(std::uint32_t partition, Offset offset);
  /// Its partition must have a position.
  void push(Chunk chunk);
  /// As `ConsumerEngine::take`. `accept` may `seek`. Errors: kLost.
  [[nodiscard]] Result<void> offer(const std::function<bool(const StoredRecord&)>& accept,
                                   std::size_t& accepted);
  void trim() { reader_.trim(); }

 private:
  struct Place {
    Offset position = -1;
    std::uint32_t seeks = 0;
  };

  [[nodiscard]] Result<bool> open_next_batch(Chunk& chunk);

  const std::function<void(const Chunk&)> on_finished_;
  std::vector<Place> places_;
  rocketnet::internal::Queue<Chunk> chunks_;
  std::size_t cost_ = 0;
  RecordReader reader_;
  bool has_open_batch_ = false;
  StoredRecord record_;
  bool has_record_ = false;  ///< `record_` has yet to be accepted.
};

}  // namespace rbmq::internal::native
