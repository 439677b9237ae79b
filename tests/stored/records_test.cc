#include <gtest/gtest.h>

#include "rbmq/records/batch_builder.h"
#include "rbmq/records/big_endian.h"
#include "rbmq/records/record_reader.h"
#include "support/files.h"

namespace rbmq::internal {
namespace {

using rocketnet::bytes_of;
using rocketnet::text_of;

constexpr std::array kCodecs{Compression::kGzip, Compression::kSnappy, Compression::kLz4,
                             Compression::kZstd};

MutableBytes writable(std::string& text) { return std::as_writable_bytes(std::span(text)); }

Code code_of_produced(std::string batch, std::size_t max_bytes = kDefaultMaxBatchBytes,
                      bool needs_keys = false) {
  const auto checked = RecordReader().check_produced(writable(batch), max_bytes, needs_keys);
  return checked ? Code::kNone : checked.error().code;
}

/// Changes the header of a batch, and gives it the checksum that fits.
std::string resealed(std::string batch, const std::function<void(BatchHeader&)>& change) {
  BatchHeader header = read_batch_header(bytes_of(batch)).value();
  change(header);
  seal_batch(writable(batch), header);
  return batch;
}

std::string batch_of(std::string_view value, Compression codec = Compression::kNone) {
  return make_batch(std::array{Record{.value = bytes_of(value)}}, 1000, {}, codec);
}

TEST(Batches, KeepEveryPartOfTheirRecordsUnderEveryCompression) {
  const std::string long_value(100'000, 'v');
  const std::array headers{Header{"a", bytes_of("1")}, Header{"none"}, Header{"", bytes_of("")}};
  const std::array records{
      Record{bytes_of("key"), bytes_of(long_value), headers, Timestamp(std::chrono::seconds(7))},
      Record{.key = bytes_of("")}, Record{.value = bytes_of("")}};
  for (int number = 0; number <= 4; ++number) {
    const auto codec = static_cast<Compression>(number);
    std::string batch = make_batch(records, 5000, {9, 2, 40}, codec);
    RecordReader reader;
    ASSERT_TRUE(reader.check_produced(writable(batch), kDefaultMaxBatchBytes, false));
    place_batch(writable(batch), 100, 3);
    EXPECT_TRUE(checksum_matches(bytes_of(batch)));
    const BatchHeader header = read_batch_header(bytes_of(batch)).value();
    EXPECT_EQ(header.compression(), codec);
    EXPECT_EQ(std::tuple(header.end_offset(), header.leader_epoch, header.max_time,
                         header.producer_id, header.base_sequence),
              std::tuple(103, 3, 7000, 9, 40));

    ASSERT_TRUE(reader.open(header, bytes_of(batch)));
    StoredRecord record;
    ASSERT_TRUE(reader.next(record));
    EXPECT_EQ(text_of(record.key.value()), "key");
    EXPECT_EQ(record.text(), long_value);
    ASSERT_EQ(record.headers.size(), 3U);
    EXPECT_EQ(text_of(record.headers[0].value.value()), "1");
    EXPECT_FALSE(record.headers[1].value);
    ASSERT_TRUE(reader.next(record));
    EXPECT_TRUE(record.key && record.key->empty() && !record.value);
    EXPECT_EQ(record.time, Timestamp(std::chrono::seconds(5)));
    ASSERT_TRUE(reader.next(record));
    EXPECT_TRUE(!record.key && record.value && record.offset == 102);
    EXPECT_FALSE(reader.next(record));
    EXPECT_TRUE(reader.is_complete());
  }
}

TEST(Batches, HaveTheChecksumOfTheStandard) {
  // The check value of CRC-32C is that of these nine digits. The checksum starts at byte 21.
  std::string bytes = std::string(21, '\0') + "123456789";
  store_big_endian(&writable(bytes)[17], std::uint32_t{0xe3069283});
  EXPECT_TRUE(checksum_matches(bytes_of(bytes)));
}

TEST(Batches, AreRefusedWithTheCodeOfTheirFault) {
  const std::string good = batch_of("hello");
  EXPECT_EQ(code_of_produced(good, good.size()), Code::kNone);
  EXPECT_EQ(code_of_produced(good, good.size() - 1), Code::kMessageTooLarge);
  EXPECT_EQ(code_of_produced(good, kMiB, true), Code::kInvalidRecord);
  EXPECT_EQ(code_of_produced(good + good), Code::kInvalidRecord);
  for (std::size_t size = 0; size < good.size(); ++size)
    EXPECT_EQ(code_of_produced(good.substr(0, size)), Code::kCorruptMessage) << size;
  for (std::size_t at = 17; at < good.size(); ++at) {
    std::string flipped = good;
    flipped[at] ^= 1;
    EXPECT_EQ(code_of_produced(flipped), Code::kCorruptMessage) << at;
  }
  const auto with_attributes = [&](std::uint16_t bits) {
    return code_of_produced(resealed(good, [&](BatchHeader& header) { header.attributes = bits; }));
  };
  EXPECT_EQ(with_attributes(BatchHeader::kControl), Code::kInvalidRecord);
  EXPECT_EQ(with_attributes(BatchHeader::kTransactional), Code::kInvalidTxnState);
  EXPECT_EQ(with_attributes(5), Code::kUnsupportedCompressionType);
  for (const Compression codec : kCodecs)
    EXPECT_EQ(with_attributes(static_cast<std::uint16_t>(codec)), Code::kCorruptMessage);
  EXPECT_EQ(
      code_of_produced(resealed(
          good, [](BatchHeader& header) { header.last_offset_delta = header.record_count++; })),
      Code::kInvalidRecord);
  EXPECT_EQ(code_of_produced(resealed(good + "x", [](BatchHeader&) {})), Code::kInvalidRecord);
}

TEST(Batches, HaveAWrongLatestTimeCorrected) {
  std::string batch = resealed(batch_of("x"), [](BatchHeader& header) { header.max_time = 5; });
  ASSERT_TRUE(RecordReader().check_produced(writable(batch), kMiB, false));
  EXPECT_EQ(read_batch_header(bytes_of(batch))->max_time, 1000);
  EXPECT_TRUE(checksum_matches(bytes_of(batch)));
}

TEST(Compressions, StopAtTheBoundAndRefuseAStreamThatIsCutShort) {
  const std::string plain(300'000, 'z');
  for (const Compression codec : kCodecs) {
    ByteQueue packed;
    ByteQueue opened;
    compress(codec, bytes_of(plain), packed);
    ASSERT_TRUE(decompress(codec, packed.bytes(), plain.size(), opened));
    EXPECT_EQ(text_of(opened.bytes()), plain);
    EXPECT_EQ(decompress(codec, packed.bytes(), plain.size() - 1, opened).error().code,
              Code::kMessageTooLarge);
    EXPECT_EQ(decompress(codec, packed.bytes().first(packed.size() - 1), kMiB, opened).error().code,
              Code::kCorruptMessage);
    ByteQueue small;
    EXPECT_FALSE(decompress(codec, packed.bytes(), kKiB, small));
    EXPECT_LT(small.allocated_bytes(), 4 * kKiB);
  }
}

TEST(Compressions, ReadSnappyInTheBlocksOfJavasClient) {
  std::string framed("\x82SNAPPY\0\0\0\0\1\0\0\0\1", 16);
  for (const std::string_view part : {"first ", "second"}) {
    ByteQueue block;
    compress(Compression::kSnappy, bytes_of(part), block);
    framed.append(3, '\0')
        .append(1, static_cast<char>(block.size()))
        .append(text_of(block.bytes()));
  }
  ByteQueue opened;
  ASSERT_TRUE(decompress(Compression::kSnappy, bytes_of(framed), kKiB, opened));
  EXPECT_EQ(text_of(opened.bytes()), "first second");
}

}  // namespace
}  // namespace rbmq::internal
