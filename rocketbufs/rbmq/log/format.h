#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"
#include "rbmq/log/log_store.h"

// The names of a store's files, and the records of its journal. docs/rbmq-storage.md describes
// them.

namespace rbmq::internal::log {

namespace storage = rocketnet::storage;

/// Its version is that of the whole store.
inline constexpr storage::Content kJournalContent{{'R', 'B', 'L', 'G'}, 1};
inline constexpr storage::Content kIndexContent{{'R', 'B', 'I', 'X'}, 1};
inline constexpr std::string_view kJournalFolder = "journal";
/// An empty file that says that a sync has failed.
inline constexpr std::string_view kFailureFile = "sync-failed";

/// Numbers generations, segments and images in the order of their making, throughout a store.
using Serial = std::uint64_t;

/// One generation of a partition's log. Removing or resetting the log starts another, and makes all
/// that names an earlier one void.
struct LogId {
  TopicId topic = 0;
  std::int64_t index = 0;
  Serial generation = 0;

  [[nodiscard]] PartitionKey key() const { return {topic, static_cast<PartitionIndex>(index)}; }
};

struct SegmentId {
  LogId log{};
  Offset base = 0;  ///< Where the segment before it ends.
  Serial serial = 0;
};

/// A boundary between two batches of a segment.
struct Place {
  Offset offset = 0;  ///< Where the batch before it ends.
  std::uint64_t position = 0;
  Millis max_time = -1;  ///< Of the batches before it.
  /// A hash of the gaps that compaction has left before it. A batch's checksum does not cover its
  /// base offset, so this is all that tells such a gap from damage.
  std::uint64_t gaps = 0;

  [[nodiscard]] Place after(const BatchHeader& batch) const;
};

/// Places within a segment, in order. The batches between two of them are a *block*.
using Index = std::vector<Place>;

struct FileName {
  enum class Kind : std::uint8_t { kSegment, kIndex, kStart };

  Kind kind = Kind::kSegment;
  /// A start marker is an empty file. Its `base` is the log's start offset, and it has no serial.
  SegmentId id{};

  [[nodiscard]] static FileName start_marker(const LogId& log, Offset start) {
    return {Kind::kStart, {log, start}};
  }
  /// Empty unless `text` would give that very name.
  [[nodiscard]] static std::optional<FileName> parse(const std::string& name);
  [[nodiscard]] std::string text() const;
};

enum class RecordKind : std::uint32_t { kRun = 1, kMark, kImage };

/// Precedes each record in a frame of the journal.
struct RecordHead {
  RecordKind kind = RecordKind::kRun;
  std::uint32_t bytes = 0;
};

/// What the next start must know of this run.
struct RunRecord {
  std::uint64_t boot_id = 0;
  std::uint32_t defers_syncs = 0;  ///< Records are reported safe before they are synced.
  std::uint32_t has_lost = 0;      ///< `LogStore::may_have_lost_records`.
};

/// Says that a segment is durable up to `end`. Any bytes that follow the record are the last before
/// `end`, and are durable only here.
struct MarkRecord {
  SegmentId segment{};
  Place end{};
  Offset committed = 0;
};
static_assert(sizeof(RunRecord) == 16 && sizeof(MarkRecord) == 80);

/// Adds a record to `frame`, and returns the `extra_bytes` after `body` for the caller to fill.
std::byte* add_record(storage::FrameBuffer& frame, RecordKind kind, Bytes body,
                      std::size_t extra_bytes = 0);

}  // namespace rbmq::internal::log
