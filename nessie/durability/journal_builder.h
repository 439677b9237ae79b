#pragma once

#include <cstdint>

#include "protocol/record.h"
#include "storage/segment_writer.h"
#include "storage/snapshot_writer.h"

namespace nessie::internal {

/// Writes a new journal of records into an empty folder, for a node that is not running. It blocks.
/// Errors: those of `storage::FileSystem`.
class JournalBuilder {
 public:
  /// `id` is random.
  JournalBuilder(const storage::Folder& folder, std::uint64_t id)
      : folder_(folder),
        id_(id),
        snapshot_(folder, {storage::FileKind::kSnapshot, kRecordContent, id, kNumber}) {}

  /// A later record of a key replaces an earlier one.
  [[nodiscard]] Result<void> add(const KeyRecord& record) {
    encode_record(record, frame_.extend(record.encoded_bytes()));
    if (frame_.payload_bytes() < storage::StreamWriter::kFrameBytes) return {};
    return snapshot_.write(frame_);
  }
  [[nodiscard]] Result<void> finish() {
    return snapshot_.write(frame_)
        .and_then([this] { return snapshot_.publish(); })
        .and_then([this] {
          return storage::SegmentWriter::create(folder_, kRecordContent, id_, kNumber);
        });
  }

 private:
  /// Segment 1 needs no snapshot, so a replay would not miss one of that number.
  static constexpr std::uint64_t kNumber = 2;

  storage::Folder folder_;
  std::uint64_t id_;
  storage::SnapshotWriter snapshot_;
  storage::FrameBuffer frame_;
};

}  // namespace nessie::internal
