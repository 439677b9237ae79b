#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "storage/replay.h"

namespace rocketnet::storage {

struct SegmentOptions {
  /// Room that is kept allocated beyond the log's end. It takes the writes that are under way when
  /// the disk turns out to be full.
  std::uint64_t reserve_bytes = 2 * kMiB;
  /// Writes zeros ahead of small frames. Syncing those then changes no metadata, and is faster.
  bool zero_fill = true;
};

/// The blocking half of a log: it writes frames to the last segment, and starts new segments. One
/// thread at a time uses it, except as noted.
///
/// A call that fails because the disk is full may be repeated. After any other error, none may.
class SegmentWriter {
 public:
  /// Writes a segment that has no frames, as the last of a new journal.
  [[nodiscard]] static Result<void> create(const Folder& folder, Content content, std::uint64_t id,
                                           std::uint64_t number = 1);
  /// Goes on from a replay, after making all that it has read durable. That needs no free room.
  [[nodiscard]] static Result<SegmentWriter> open(Folder folder, Content content,
                                                  const JournalState& state,
                                                  const SegmentOptions& options);

  /// Makes sure that `bytes` more can be written. That may start a new segment.
  [[nodiscard]] Result<void> make_room(std::uint64_t bytes);
  /// Tries to restore the reserve.
  [[nodiscard]] Result<void> refill_reserve() { return make_room(options_.reserve_bytes); }
  /// Writes the frame, and clears it if that succeeds.
  [[nodiscard]] Result<void> write(FrameBuffer& frame);

  /// One other thread may call this during `make_room`, `write` and `refill_reserve`, once anything
  /// has been written.
  [[nodiscard]] Result<void> sync() { return file_->sync(); }
  /// Records in the log that a `sync` has succeeded, which began when the log ended at `offset`.
  [[nodiscard]] Result<void> mark_synced(std::uint64_t offset);

  /// Syncs and ends the segment, and starts the next with `room` allocated.
  [[nodiscard]] Result<void> roll(std::uint64_t room);
  /// Leaves an empty segment last, so that a replay can tell any later flaw from a torn write.
  [[nodiscard]] Result<void> close();

  [[nodiscard]] LogPosition end() const { return {header_.number, end_}; }
  /// Since it was opened, with a mark for each frame.
  [[nodiscard]] std::uint64_t bytes_written() const { return bytes_written_; }
  /// Every record before this is durable.
  [[nodiscard]] LogPosition synced() const { return {header_.number, synced_}; }

 private:
  SegmentWriter(Folder folder, Content content, const SegmentOptions& options)
      : folder_(std::move(folder)), content_(content), options_(options) {}

  [[nodiscard]] Result<void> rewrite(std::uint64_t from, std::uint64_t to);
  [[nodiscard]] Result<void> keep_padded();
  [[nodiscard]] Result<void> zero_ahead(std::size_t frame_bytes);

  Folder folder_;
  Content content_;
  SegmentOptions options_;
  std::unique_ptr<File> file_;
  FileHeader header_;
  std::uint64_t end_ = 0;
  std::uint64_t synced_ = 0;
  std::uint64_t allocated_ = 0;
  std::uint64_t zeroed_ = 0;
  std::uint64_t bytes_written_ = 0;
  /// No record may follow here: an earlier process's torn frames may lie beyond the end, or the
  /// next segment may already say where this one ends.
  bool must_roll_ = false;
};

}  // namespace rocketnet::storage
