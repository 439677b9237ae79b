// Batches from a producer, and the four compressions. The input's first byte picks how much of a
// valid batch is made around the rest, since random bytes would never pass a checksum.

#include <string>

#include "base/check.h"
#include "rbmq/records/record_reader.h"

namespace {

using namespace rbmq;
using namespace rbmq::internal;
using rocketnet::text_of;

constexpr std::size_t kLimit = 64 * kKiB;

void check_codec(Compression codec, Bytes input) {
  ByteQueue plain;
  if (decompress(codec, input, kLimit, plain)) ROCKET_CHECK(plain.size() <= kLimit);
  if (input.empty()) return;
  ByteQueue packed;
  compress(codec, input, packed);
  ROCKET_CHECK(decompress(codec, packed.bytes(), input.size(), plain));
  ROCKET_CHECK(text_of(plain.bytes()) == text_of(input));
  ROCKET_CHECK(!decompress(codec, packed.bytes(), input.size() - 1, plain));
}

/// Whatever is accepted must be readable, in order, by every consumer.
void check_batch(std::string bytes, bool needs_keys) {
  const MutableBytes batch = std::as_writable_bytes(std::span(bytes));
  RecordReader reader;
  StoredRecord record;
  // Replicas and consumers read batches that were checked elsewhere.
  if (const auto header = read_batch_header(batch); header && reader.open(*header, batch, kLimit)) {
    while (reader.next(record)) ROCKET_CHECK(record.offset < header->end_offset());
  }
  const Outcome<BatchHeader> header = reader.check_produced(batch, kLimit, needs_keys);
  if (!header) return;
  ROCKET_CHECK(checksum_matches(batch) && reader.open(*header, batch));
  Offset count = 0;
  for (; reader.next(record); ++count) {
    ROCKET_CHECK(record.offset == count && (record.key || !needs_keys));
    ROCKET_CHECK(record.time->time_since_epoch().count() <= header->max_time);
  }
  ROCKET_CHECK(reader.is_complete() && count == header->end_offset());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < 2) return 0;
  const unsigned mode = data[0] % 5;
  const auto codec = static_cast<Compression>(data[0] / 5 % 5);
  const Bytes input = std::as_bytes(std::span(data, size)).subspan(2);
  if (mode == 0 && codec != Compression::kNone) {
    check_codec(codec, input);
    return 0;
  }
  ByteQueue batch;
  std::optional<BatchHeader> header;
  if (mode <= 2) {
    batch.append(input);
    if (mode == 2) header = read_batch_header(input);
  } else {
    header = {.attributes = static_cast<std::uint16_t>(codec),
              .last_offset_delta = data[1] % 8,
              .record_count = data[1] % 8 + 1};
    batch.extend(kBatchHeaderBytes);
    if (mode == 3 || codec == Compression::kNone) {
      batch.append(input);
    } else {
      compress(codec, input, batch);
    }
  }
  std::string bytes(text_of(batch.bytes()));
  if (header) seal_batch(std::as_writable_bytes(std::span(bytes)), *header);
  check_batch(std::move(bytes), data[1] >= 128);
  return 0;
}
