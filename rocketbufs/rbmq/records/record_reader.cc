#include "rbmq/records/record_reader.h"

#include <fmt/core.h>

#include "rbmq/records/big_endian.h"

namespace rbmq::internal {
namespace {

/// An empty header takes 2 bytes in a record and 40 when it is read, so their number needs a bound.
constexpr std::int64_t kMaxHeaders = 1 << 16;

inline bool read_signed(const std::byte*& at, const std::byte* end, std::int64_t& value) {
  std::uint64_t encoded = 0;
  const bool read = read_varint(at, end, encoded);
  value = from_zigzag(encoded);
  return read;
}

/// Reads a length, which is negative for no bytes at all, and then that many bytes.
inline bool read_sized(const std::byte*& at, const std::byte* end, std::optional<Bytes>& bytes) {
  std::int64_t length = 0;
  if (!read_signed(at, end, length) || length > end - at) return false;
  if (length < 0) {
    bytes.reset();
    return true;
  }
  bytes.emplace(at, static_cast<std::size_t>(length));
  at += length;
  return true;
}

/// A hostile delta may overflow, which then gives a wrong time and nothing worse.
std::int64_t wrapping_add(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
}

Outcome<BatchHeader> check_envelope(Bytes batch, std::size_t max_batch_bytes) {
  constexpr std::size_t kMagicOffset = 16;
  if (batch.size() > kMagicOffset && batch[kMagicOffset] < std::byte{2}) {
    return refuse(Code::kUnsupportedForMessageFormat,
                  "the records have the format of Kafka 0.10 or earlier; upgrade the client");
  }
  const auto header = read_batch_header(batch);
  if (!header || header->bytes > batch.size())
    return refuse(Code::kCorruptMessage, "the batch's header is malformed, or it is cut short");
  if (header->bytes < batch.size())
    return refuse(Code::kInvalidRecord, "a request may have only one batch for each partition");
  if (batch.size() > max_batch_bytes) {
    return refuse(Code::kMessageTooLarge,
                  fmt::format("a batch of {} bytes is above the topic's limit of {}; raise its "
                              "max.message.bytes",
                              batch.size(), max_batch_bytes));
  }
  if (!checksum_matches(batch))
    return refuse(Code::kCorruptMessage, "the batch's checksum does not match its bytes");
  if ((header->attributes & BatchHeader::kControl) != 0)
    return refuse(Code::kInvalidRecord, "a client may not write a control batch");
  if ((header->attributes & BatchHeader::kTransactional) != 0)
    return refuse(Code::kInvalidTxnState, "RBMQ has no transactions; unset transactional.id");
  if (header->record_count - 1 != header->last_offset_delta)
    return refuse(Code::kInvalidRecord, "the batch's count of records does not match its offsets");
  if (header->producer_id >= 0 && (header->base_sequence < 0 || header->producer_epoch < 0))
    return refuse(Code::kInvalidRecord, "the batch has a producer id, but no sequence or epoch");
  return *header;
}

}  // namespace

Outcome<void> RecordReader::open(const BatchHeader& header, Bytes batch, std::size_t max_opened) {
  header_ = header;
  last_ = at_ = end_ = nullptr;
  records_left_ = header.record_count;
  Bytes records = batch.subspan(kBatchHeaderBytes);
  // Compaction may leave a batch with no records, and so with nothing to decompress.
  if (header.compression() != Compression::kNone && !records.empty()) {
    if (auto opened = decompress(header.compression(), records, max_opened, opened_); !opened)
      return opened;
    records = opened_.bytes();
  }
  last_ = at_ = records.data();
  end_ = at_ + records.size();
  return {};
}

bool RecordReader::next(StoredRecord& record) {
  const std::byte* at = at_;
  std::int64_t length = 0;
  if (records_left_ == 0 || !read_signed(at, end_, length) || length < 1 || length > end_ - at)
    return false;
  const std::byte* const end = at + length;
  ++at;  // A record's own attributes have no meaning.
  std::int64_t time_delta = 0;
  std::int64_t offset_delta = 0;
  if (!read_signed(at, end, time_delta) || !read_signed(at, end, offset_delta) ||
      offset_delta < 0 || offset_delta > header_.last_offset_delta ||
      !read_sized(at, end, record.key) || !read_sized(at, end, record.value) ||
      !read_headers(at, end) || at != end) {
    return false;
  }
  const Millis time = (header_.attributes & BatchHeader::kLogAppendTime) != 0
                          ? header_.max_time
                          : wrapping_add(header_.base_time, time_delta);
  record.time = Timestamp(std::chrono::milliseconds(time));
  record.offset = header_.base_offset + offset_delta;
  record.headers = headers_;
  last_ = std::exchange(at_, end);
  --records_left_;
  return true;
}

bool RecordReader::read_headers(const std::byte*& at, const std::byte* end) {
  headers_.clear();
  std::int64_t count = 0;
  if (!read_signed(at, end, count) || count < 0 || count > kMaxHeaders) return false;
  for (; count > 0; --count) {
    std::optional<Bytes> name;
    std::optional<Bytes> value;
    if (!read_sized(at, end, name) || !name || !read_sized(at, end, value)) return false;
    headers_.push_back({rocketnet::text_of(*name), value});
  }
  return true;
}

Outcome<BatchHeader> RecordReader::check_produced(MutableBytes batch, std::size_t max_batch_bytes,
                                                  bool needs_keys) {
  const auto sent = check_envelope(batch, max_batch_bytes);
  if (!sent) return sent;
  BatchHeader header = *sent;
  header.base_offset = 0;
  // Only a broker may set these.
  header.attributes &=
      static_cast<std::uint16_t>(~(BatchHeader::kLogAppendTime | BatchHeader::kDeleteHorizon));
  if (const auto opened = open(header, batch, max_opened_bytes(max_batch_bytes)); !opened) {
    trim();
    return refuse(opened.error());
  }
  header.max_time = -1;
  StoredRecord record;
  Offset count = 0;
  bool lacks_key = false;
  for (; next(record) && record.offset == count; ++count) {
    header.max_time = std::max<Millis>(header.max_time, record.time->time_since_epoch().count());
    lacks_key |= !record.key;
  }
  const bool is_whole = is_complete() && count == header.record_count;
  trim();
  if (!is_whole)
    return refuse(Code::kInvalidRecord, fmt::format("record {} of the batch is malformed", count));
  if (needs_keys && lacks_key)
    return refuse(Code::kInvalidRecord, "the topic is compacted, so every record needs a key");
  if (header.max_time != sent->max_time || header.attributes != sent->attributes)
    seal_batch(batch, header);
  return header;
}

void RecordReader::trim() {
  constexpr std::size_t kKeptBytes = 4 * kMiB;
  if (opened_.allocated_bytes() <= kKeptBytes) return;
  opened_ = {};
  last_ = at_ = end_ = nullptr;
}

}  // namespace rbmq::internal
