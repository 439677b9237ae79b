#pragma once

#include <cstdint>
#include <optional>

#include "rbmq/common/outcome.h"

// Kafka's record batch, magic 2: the unit that is produced, stored, replicated and fetched.

namespace rbmq::internal {

inline constexpr std::size_t kBatchHeaderBytes = 61;
/// The most that a topic's `max.message.bytes` may be. A message of 64 MiB fits.
inline constexpr std::size_t kMaxBatchBytes = 65 * kMiB;
/// The default of `max.message.bytes`, which is Kafka's.
inline constexpr std::size_t kDefaultMaxBatchBytes = kMiB + 12;

struct BatchHeader {
  // Bits of `attributes`.
  static constexpr std::uint16_t kCompressionBits = 0x07;
  static constexpr std::uint16_t kLogAppendTime = 0x08;  ///< Every record has `max_time`.
  static constexpr std::uint16_t kTransactional = 0x10;
  static constexpr std::uint16_t kControl = 0x20;
  static constexpr std::uint16_t kDeleteHorizon = 0x40;  ///< `base_time` is when tombstones go.

  // The checksum does not cover these three, so the leader can set two of them.
  Offset base_offset = 0;
  std::size_t bytes = kBatchHeaderBytes;  ///< Of the whole batch.
  Epoch leader_epoch = -1;

  std::uint16_t attributes = 0;
  /// It stays as it was when compaction removes records.
  std::int32_t last_offset_delta = -1;
  Millis base_time = -1;
  Millis max_time = -1;
  std::int64_t producer_id = -1;  ///< -1 unless the producer is idempotent.
  std::int16_t producer_epoch = -1;
  std::int32_t base_sequence = -1;
  std::int32_t record_count = 0;

  [[nodiscard]] Compression compression() const {
    return static_cast<Compression>(attributes & kCompressionBits);
  }
  /// The offset that follows the batch.
  [[nodiscard]] Offset end_offset() const { return base_offset + last_offset_delta + 1; }
};

/// Reads the header at the front of `bytes`, which need not hold the rest. Empty if they are too
/// few, or if no batch could have that magic, length, offsets or count.
[[nodiscard]] std::optional<BatchHeader> read_batch_header(Bytes bytes);

/// Takes a whole batch off the front of `run`. Empty if none is there. It checks no checksum.
[[nodiscard]] std::optional<Bytes> take_batch(Bytes& run, BatchHeader& header);

/// Writes `header` to the front of `batch`, with the length and the checksum of `batch`.
void seal_batch(MutableBytes batch, const BatchHeader& header);

/// Gives a sealed batch its place in a partition.
void place_batch(MutableBytes batch, Offset base_offset, Epoch leader_epoch);

/// Checks the CRC-32C of a batch, which is whole and has a header.
[[nodiscard]] bool checksum_matches(Bytes batch);

/// The sequence number that is `count` after `sequence`. They wrap from the largest to 0.
[[nodiscard]] constexpr std::int32_t sequence_after(std::int32_t sequence, std::int64_t count) {
  return static_cast<std::int32_t>((sequence + count) & INT32_MAX);
}

}  // namespace rbmq::internal
