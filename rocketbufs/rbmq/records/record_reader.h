#pragma once

#include <vector>

#include "rbmq/records/batch.h"
#include "rbmq/records/compression.h"

namespace rbmq::internal {

/// The most that the records of any batch take when decompressed.
inline constexpr std::size_t kMaxOpenedBytes = 4 * kMaxBatchBytes;

/// The same in a topic with this `max.message.bytes`.
[[nodiscard]] constexpr std::size_t max_opened_bytes(std::size_t max_batch_bytes) {
  return std::clamp(4 * max_batch_bytes, 32 * kMiB, kMaxOpenedBytes);
}

/// Reads the records of one batch after another, and keeps its memory between them. It is safe on
/// any bytes that nobody changes meanwhile. One thread at a time may use it.
class RecordReader {
 public:
  /// Starts on `batch`, which is whole and must outlast the reading. It checks no checksum.
  /// Errors: those of `decompress`.
  [[nodiscard]] Outcome<void> open(const BatchHeader& header, Bytes batch,
                                   std::size_t max_opened = kMaxOpenedBytes);

  /// Fills in all of `record` but its topic and partition. It stays valid until the next call.
  /// Returns false after the last record, or at one that is malformed.
  [[nodiscard]] bool next(StoredRecord& record);
  /// Whether `next` has given as many records as the header counts, and nothing is left over.
  [[nodiscard]] bool is_complete() const { return records_left_ == 0 && at_ == end_; }
  /// The record that `next` gave last, as it is encoded.
  [[nodiscard]] Bytes encoded() const { return {last_, at_}; }

  /// Checks a batch from a producer, which must be a private copy, and returns its header. It
  /// corrects the batch's `max_time`, on which the index by time relies.
  /// Errors: kCorruptMessage, kInvalidRecord, kMessageTooLarge, kUnsupportedCompressionType,
  /// kUnsupportedForMessageFormat, kInvalidTxnState.
  [[nodiscard]] Outcome<BatchHeader> check_produced(MutableBytes batch, std::size_t max_batch_bytes,
                                                    bool needs_keys);

  /// Gives back the memory that an unusually large batch has taken.
  void trim();

 private:
  [[nodiscard]] bool read_headers(const std::byte*& at, const std::byte* end);

  BatchHeader header_;
  const std::byte* last_ = nullptr;
  const std::byte* at_ = nullptr;
  const std::byte* end_ = nullptr;
  std::int32_t records_left_ = 0;
  std::vector<Header> headers_;
  ByteQueue opened_;
};

}  // namespace rbmq::internal
