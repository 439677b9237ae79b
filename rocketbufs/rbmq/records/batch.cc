#include "rbmq/records/batch.h"

#include <isa-l/crc.h>

#include "rbmq/records/big_endian.h"

namespace rbmq::internal {
namespace {

// Where the header's fields lie.
constexpr std::size_t kLengthAt = 8;
constexpr std::size_t kEpochAt = 12;
constexpr std::size_t kMagicAt = 16;
constexpr std::size_t kChecksumAt = 17;
constexpr std::size_t kAttributesAt = 21;

constexpr std::int8_t kBatchMagic = 2;

std::uint32_t checksum_of(Bytes batch) {
  const Bytes covered = batch.subspan(kAttributesAt);
  // The library's parameter is not const, though it only reads.
  auto* const data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(covered.data()));
  return ~crc32_iscsi(data, static_cast<int>(covered.size()), ~0U);
}

template <class T>
void load_next(const std::byte*& at, T& field) {
  field = load_big_endian<T>(at);
  at += sizeof field;
}

}  // namespace

std::optional<BatchHeader> read_batch_header(Bytes bytes) {
  if (bytes.size() < kBatchHeaderBytes || bytes[kMagicAt] != std::byte{kBatchMagic}) return {};
  BatchHeader header;
  header.base_offset = load_big_endian<Offset>(bytes.data());
  header.bytes = kEpochAt + load_big_endian<std::uint32_t>(&bytes[kLengthAt]);
  header.leader_epoch = load_big_endian<Epoch>(&bytes[kEpochAt]);
  const std::byte* at = &bytes[kAttributesAt];
  load_next(at, header.attributes);
  load_next(at, header.last_offset_delta);
  load_next(at, header.base_time);
  load_next(at, header.max_time);
  load_next(at, header.producer_id);
  load_next(at, header.producer_epoch);
  load_next(at, header.base_sequence);
  load_next(at, header.record_count);
  const bool plausible = header.bytes >= kBatchHeaderBytes && header.bytes <= INT32_MAX &&
                         header.base_offset <= INT64_MAX / 2 && header.last_offset_delta >= 0 &&
                         header.record_count >= 0;
  return plausible ? std::optional(header) : std::nullopt;
}

std::optional<Bytes> take_batch(Bytes& run, BatchHeader& header) {
  const auto read = read_batch_header(run);
  if (!read || read->bytes > run.size()) return {};
  header = *read;
  return std::exchange(run, run.subspan(header.bytes)).first(header.bytes);
}

void seal_batch(MutableBytes batch, const BatchHeader& header) {
  place_batch(batch, header.base_offset, header.leader_epoch);
  store_big_endian(&batch[kLengthAt], static_cast<std::uint32_t>(batch.size() - kEpochAt));
  store_big_endian(&batch[kMagicAt], kBatchMagic);
  std::byte* at = store_big_endian(&batch[kAttributesAt], header.attributes);
  at = store_big_endian(at, header.last_offset_delta);
  at = store_big_endian(at, header.base_time);
  at = store_big_endian(at, header.max_time);
  at = store_big_endian(at, header.producer_id);
  at = store_big_endian(at, header.producer_epoch);
  at = store_big_endian(at, header.base_sequence);
  store_big_endian(at, header.record_count);
  store_big_endian(&batch[kChecksumAt], checksum_of(batch));
}

void place_batch(MutableBytes batch, Offset base_offset, Epoch leader_epoch) {
  store_big_endian(batch.data(), base_offset);
  store_big_endian(&batch[kEpochAt], leader_epoch);
}

bool checksum_matches(Bytes batch) {
  return load_big_endian<std::uint32_t>(&batch[kChecksumAt]) == checksum_of(batch);
}

}  // namespace rbmq::internal
