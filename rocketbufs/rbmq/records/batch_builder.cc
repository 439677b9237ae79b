#include "rbmq/records/batch_builder.h"

#include "base/check.h"
#include "rbmq/records/big_endian.h"

namespace rbmq::internal {
namespace {

inline std::uint64_t encoded_length(const std::optional<Bytes>& bytes) {
  return to_zigzag(bytes ? static_cast<std::int64_t>(bytes->size()) : -1);
}

inline std::size_t sized_bytes(const std::optional<Bytes>& bytes) {
  return varint_bytes(encoded_length(bytes)) + (bytes ? bytes->size() : 0);
}

inline std::byte* write_sized(std::byte* to, const std::optional<Bytes>& bytes) {
  to = write_varint(to, encoded_length(bytes));
  if (!bytes) return to;
  return bytes->data() == nullptr ? to + bytes->size() : rocketnet::internal::put_bytes(to, *bytes);
}

/// The encoded size of a record's key, value and headers.
inline std::size_t content_bytes(const Record& record) {
  std::size_t bytes = sized_bytes(record.key) + sized_bytes(record.value) +
                      varint_bytes(to_zigzag(std::ssize(record.headers)));
  for (const Header& header : record.headers)
    bytes += sized_bytes(rocketnet::bytes_of(header.name)) + sized_bytes(header.value);
  return bytes;
}

}  // namespace

std::size_t max_record_bytes(const Record& record) {
  // The length and the offset's delta take 5 bytes each at most, and the attributes 1.
  return 11 + kMaxVarintBytes + content_bytes(record);
}

bool BatchWriter::add(const Record& record, Millis now) {
  const Millis time = record.time ? record.time->time_since_epoch().count() : now;
  const Millis base_time = count() == 0 ? time : header_.base_time;
  const std::uint64_t time_delta = to_zigzag(static_cast<std::int64_t>(
      static_cast<std::uint64_t>(time) - static_cast<std::uint64_t>(base_time)));
  const std::uint64_t offset_delta = to_zigzag(count());
  const std::size_t length =
      1 + varint_bytes(time_delta) + varint_bytes(offset_delta) + content_bytes(record);
  const std::uint64_t encoded = to_zigzag(static_cast<std::int64_t>(length));
  const std::size_t total = varint_bytes(encoded) + length;
  if (total > room_.size() - bytes_) return false;

  std::byte* at = write_varint(room_.data() + bytes_, encoded);
  *at++ = std::byte{0};
  at = write_varint(write_varint(at, time_delta), offset_delta);
  at = write_sized(write_sized(at, record.key), record.value);
  last_value_ = {at - (record.value ? record.value->size() : 0), at};
  at = write_varint(at, to_zigzag(std::ssize(record.headers)));
  for (const Header& header : record.headers)
    at = write_sized(write_sized(at, rocketnet::bytes_of(header.name)), header.value);

  bytes_ += total;
  header_.base_time = base_time;
  header_.max_time = std::max(header_.max_time, time);
  header_.last_offset_delta = header_.record_count++;
  return true;
}

MutableBytes BatchWriter::finish(const ProducerStamp& stamp, Compression codec,
                                 ByteQueue& scratch) {
  if (codec == Compression::kNone) return finish(stamp);
  const MutableBytes records = room_.subspan(kBatchHeaderBytes, bytes_ - kBatchHeaderBytes);
  scratch.consume(scratch.size());
  compress(codec, records, scratch);
  if (scratch.size() < records.size()) {
    rocketnet::internal::put_bytes(records.data(), scratch.bytes());
    bytes_ = kBatchHeaderBytes + scratch.size();
    header_.attributes = static_cast<std::uint16_t>(codec);
  }
  return finish(stamp);
}

MutableBytes BatchWriter::finish(const ProducerStamp& stamp) {
  ROCKET_CHECK(count() > 0);
  header_.producer_id = stamp.producer_id;
  header_.producer_epoch = stamp.producer_epoch;
  header_.base_sequence = stamp.base_sequence;
  seal_batch(room_.first(bytes_), header_);
  return room_.first(bytes_);
}

std::string make_batch(std::span<const Record> records, Millis now, const ProducerStamp& stamp,
                       Compression codec) {
  std::size_t bound = kBatchHeaderBytes;
  for (const Record& record : records) bound += max_record_bytes(record);
  std::string batch(bound, '\0');
  BatchWriter writer(std::as_writable_bytes(std::span(batch)));
  for (const Record& record : records) ROCKET_CHECK(writer.add(record, now));
  ByteQueue scratch;
  batch.resize(writer.finish(stamp, codec, scratch).size());
  return batch;
}

}  // namespace rbmq::internal
