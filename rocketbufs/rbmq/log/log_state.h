#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rbmq/log/producers.h"
#include "rbmq/log/segment_files.h"

namespace rbmq::internal::log {

/// A shorter index is not worth a file.
inline constexpr std::size_t kMinFiledIndexEntries = 16;

/// Each ends where the next begins. No byte before `end` ever changes.
struct Segment {
  [[nodiscard]] Offset base() const { return file->id.base; }
  /// The index, which is copied first if a job shares it.
  [[nodiscard]] Index& edit_index();
  /// Moves its end past a batch.
  void add(const BatchHeader& batch, std::size_t block_bytes);

  SegmentFilePtr file{};
  Place end{};
  Place written{};         ///< How much of it the file has.
  Millis first_time = -1;  ///< The `max_time` of its first batch.
  // By the broker's clock.
  Millis opened_at = 0;
  Millis appended_at = 0;
  bool is_sealed = false;  ///< Nothing more is appended to it.
  bool has_index_file = false;
  std::shared_ptr<Index> index{};  ///< Null if it is empty, or in the file.
  std::weak_ptr<const Index> cached_index{};
};

struct EpochStart {
  std::int64_t epoch = -1;
  Offset offset = 0;
};

/// The tombstones before `offset` have been the only records of their keys since `time`.
struct Cleaning {
  Offset offset = 0;
  Millis time = 0;
};

/// The epoch of the batch that begins at `offset`, or -1.
[[nodiscard]] std::int64_t epoch_at(const std::vector<EpochStart>& epochs, Offset offset);

/// All that a job needs to read the written part of a segment, whatever the worker does meanwhile.
struct SegmentView {
  SegmentFilePtr file{};
  Place end{};
  std::shared_ptr<const Index> index{};  ///< Null if it must be loaded.
  std::vector<EpochStart> epochs{};
};

/// What is known of a log besides its batches. Its encoding is the log's *image*.
struct LogState {
  LogState(const LogId& log, ProducerRegistry& registry) : id(log), producers(registry) {}

  [[nodiscard]] Epoch last_epoch() const {
    return epochs.empty() ? -1 : static_cast<Epoch>(epochs.back().epoch);
  }
  /// The first segment that ends after `offset`.
  [[nodiscard]] std::vector<Segment>::iterator segment_at(Offset offset);
  /// Null if it is no longer in the log.
  [[nodiscard]] Segment* find(const SegmentFile& file);
  [[nodiscard]] SegmentView view_of(const Segment& segment) const;

  /// Seals the last segment, and adds an empty one.
  Segment& add_segment(SegmentFilePtr file, Millis now);
  /// Adds a batch to the last segment.
  void note(const BatchHeader& batch, Millis now, std::size_t block_bytes);
  /// Raises the start, and returns the files that lie wholly before it.
  [[nodiscard]] std::vector<SegmentFilePtr> raise_start(Offset offset);
  /// Ends the log at `place` in that segment, and returns the files that lie wholly after it.
  [[nodiscard]] std::vector<SegmentFilePtr> cut(std::vector<Segment>::iterator segment,
                                                const Place& place);

  /// `serial` is above that of every segment so far.
  [[nodiscard]] std::string encode(Serial serial) const;
  /// Null if the bytes make no sense.
  [[nodiscard]] static std::unique_ptr<LogState> decode(Bytes image, ProducerRegistry& registry);

  LogId id;
  Serial image_serial = 0;  ///< Of the image that it was decoded from.
  Offset start = 0;
  Offset end = 0;
  Offset committed = 0;
  Offset cleaned = 0;  ///< Before this, no two records have the same key.
  /// An image keeps only the offset, and the next start looks again.
  std::optional<PartitionLog::Damage> damage;
  std::vector<Segment> segments;
  std::vector<EpochStart> epochs;
  std::vector<Cleaning> cleanings;
  ProducerTable producers;
};

}  // namespace rbmq::internal::log
