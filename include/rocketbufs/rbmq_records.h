#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "rocketbufs/types.h"
#include "rocketnet/export.h"

// The records of RBMQ's stored topics. They are the same to native clients and to Kafka's.

namespace rbmq {

using rocketbufs::Bytes;
using rocketbufs::Duration;
using rocketbufs::Errc;
using rocketbufs::Error;
using rocketbufs::MutableBytes;
using rocketbufs::Result;

/// A record's place in its partition, counted from 0. Compaction leaves gaps.
using Offset = std::int64_t;
using Timestamp = std::chrono::sys_time<std::chrono::milliseconds>;

struct Header {
  std::string_view name;
  std::optional<Bytes> value{};
};

/// A view of a record. It owns nothing.
struct Record {
  /// Records with the same key go to the same partition, and so keep their order.
  std::optional<Bytes> key{};
  /// In a compacted topic, a record with no value deletes its key.
  std::optional<Bytes> value{};
  std::span<const Header> headers{};
  /// A producer fills in the present time if there is none.
  std::optional<Timestamp> time{};

  [[nodiscard]] std::string_view text() const {
    return rocketnet::text_of(value.value_or(Bytes()));
  }
};

/// A record that has been committed, and where it lies.
struct StoredRecord : Record {
  std::string_view topic;
  std::uint32_t partition = 0;
  Offset offset = 0;
};

/// Where a reader starts in each partition.
struct StartPosition {
  enum class Kind : std::uint8_t { kLatest, kEarliest, kOffset, kTime };

  /// After the last record that is committed now.
  [[nodiscard]] static StartPosition latest() { return {Kind::kLatest, 0}; }
  /// At the oldest record that is kept.
  [[nodiscard]] static StartPosition earliest() { return {Kind::kEarliest, 0}; }
  [[nodiscard]] static StartPosition at(Offset offset) { return {Kind::kOffset, offset}; }
  /// At the first record whose time is not before `time`, or else as `latest`.
  [[nodiscard]] static StartPosition at(Timestamp time) {
    return {Kind::kTime, time.time_since_epoch().count()};
  }

  Kind kind = Kind::kLatest;
  std::int64_t value = 0;  ///< The offset, or the time in milliseconds since 1970.
};

/// How a producer compresses its batches. The numbers are those of the stored format.
enum class Compression : std::uint8_t { kNone = 0, kGzip = 1, kSnappy = 2, kLz4 = 3, kZstd = 4 };

/// The partition of a keyed record: the one that Kafka's Java client picks. `partitions` is not 0.
[[nodiscard]] ROCKET_EXPORT std::uint32_t partition_of(Bytes key, std::uint32_t partitions);

}  // namespace rbmq
