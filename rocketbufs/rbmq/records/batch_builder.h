#pragma once

#include "rbmq/records/batch.h"
#include "rbmq/records/compression.h"

namespace rbmq::internal {

/// What makes a batch's producer idempotent.
struct ProducerStamp {
  std::int64_t producer_id = -1;
  std::int16_t producer_epoch = -1;
  std::int32_t base_sequence = -1;
};

/// An upper bound on what `record` adds to a batch.
[[nodiscard]] std::size_t max_record_bytes(const Record& record);

/// Encodes one batch in memory that its caller owns.
class BatchWriter {
 public:
  BatchWriter() = default;
  /// `room` has at least `kBatchHeaderBytes`.
  explicit BatchWriter(MutableBytes room) : room_(room), bytes_(kBatchHeaderBytes) {}

  [[nodiscard]] std::int32_t count() const { return header_.record_count; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// Returns false, and changes nothing, if the record does not fit. It gets the time `now` unless
  /// it has one. A value that has a size and no address is left for the caller to fill in, at
  /// `last_value`.
  [[nodiscard]] bool add(const Record& record, Millis now);
  [[nodiscard]] MutableBytes last_value() const { return last_value_; }

  /// Returns the batch, which has a record, at the front of the room. It is compressed, by way of
  /// `scratch`, only if that makes it shorter.
  [[nodiscard]] MutableBytes finish(const ProducerStamp& stamp, Compression codec,
                                    ByteQueue& scratch);
  [[nodiscard]] MutableBytes finish(const ProducerStamp& stamp = {});

 private:
  MutableBytes room_;
  std::size_t bytes_ = 0;
  BatchHeader header_;
  MutableBytes last_value_;
};

/// Returns one batch of `records`, of which there is at least one. It allocates.
[[nodiscard]] std::string make_batch(std::span<const Record> records, Millis now,
                                     const ProducerStamp& stamp = {},
                                     Compression codec = Compression::kNone);

}  // namespace rbmq::internal
