#pragma once

#include <map>
#include <string>
#include <vector>

#include "rbmq/log/chunk.h"
#include "rbmq/log/segment_files.h"
#include "storage/segment_writer.h"

// The blocking half of a commit and of a checkpoint.

namespace rbmq::internal::log {

/// Batches that are to lie in a segment's file, just before `end`.
struct Extent {
  [[nodiscard]] Result<void> write(SegmentFiles& files) const {
    return files.write(*file, end.position - bytes.size(), bytes);
  }

  SegmentFilePtr file{};
  std::shared_ptr<const Chunk> owner{};
  Bytes bytes{};
  Place end{};
  /// Set, with no bytes, for what an earlier process has written from here on and not synced.
  std::optional<std::uint64_t> inherited_from{};
};

/// What one segment has gained in one commit.
struct Growth {
  [[nodiscard]] std::uint64_t copied_bytes() const { return copied.empty() ? 0 : bytes; }

  SegmentFilePtr file{};
  Place end{};
  Offset committed = 0;
  std::uint64_t bytes = 0;
  /// The bytes, if they go to the journal. Otherwise the segment itself is synced.
  std::vector<Extent> copied{};
  std::optional<std::uint64_t> inherited_from{};
};

/// What one sync of the journal makes durable.
struct Commit {
  std::vector<Growth> growths;
  std::map<PartitionKey, std::string> images;
  std::optional<RunRecord> run;
  bool writes_extents = false;  ///< The copied extents are not in their segments yet.
  bool rolls = false;           ///< The journal is to go on in a new file.
};

/// The state of every log at the moment of a commit that rolls.
struct Checkpoint {
  struct FiledIndex {
    SegmentFilePtr file;
    std::shared_ptr<const Index> index;
  };

  RunRecord run;
  std::vector<std::string> images;
  std::vector<FiledIndex> indexes;
  std::vector<SegmentFilePtr> unsynced;  ///< Some of their bytes are durable only in the journal.
  std::uint64_t number = 0;              ///< Of the journal's file after the roll.
};

/// The one log that all the partitions of a store share, so that one sync commits small appends to
/// any number of them. One thread at a time uses it, except as noted. A call that fails because the
/// disk is full may be repeated. After any other error, none may.
class Journal {
 public:
  /// Goes on from a replay.
  [[nodiscard]] static Result<std::unique_ptr<Journal>> open(SegmentFiles& files,
                                                             const storage::JournalState& state,
                                                             const StoreSizes& sizes);
  /// Starts a journal. With a `checkpoint`, it replaces whatever is left of an earlier one.
  [[nodiscard]] static Result<std::unique_ptr<Journal>> create(SegmentFiles& files,
                                                               std::uint64_t id,
                                                               Checkpoint* checkpoint,
                                                               const StoreSizes& sizes);
  /// A crash leaves zeros after the last frame, so a file without them has been cut short.
  /// Errors: kLost.
  [[nodiscard]] static Result<void> check_padding(const storage::Folder& folder,
                                                  const storage::JournalState& state);

  struct Committed {
    std::uint64_t journal_bytes = 0;  ///< At most this much was written to it.
    /// The number of the new file, or 0 if there was to be none, or no room for one.
    std::uint64_t rolled_to = 0;
  };
  [[nodiscard]] Result<Committed> commit(const Commit& commit);
  /// Returns the snapshot's size. One other thread may call this during `commit`.
  [[nodiscard]] Result<std::uint64_t> write_checkpoint(const Checkpoint& checkpoint) const;

 private:
  Journal(SegmentFiles& files, std::uint64_t id, std::size_t reserve_bytes);

  [[nodiscard]] Result<void> prepare_segments(const Commit& commit);
  [[nodiscard]] Result<void> record(const Commit& commit, std::uint64_t bytes);
  [[nodiscard]] Result<void> write_frames(const Commit& commit);

  SegmentFiles& files_;
  const storage::Folder folder_;
  const std::uint64_t id_;
  const std::size_t reserve_bytes_;
  std::optional<storage::SegmentWriter> writer_;
  storage::FrameBuffer frame_;
  std::uint64_t durable_room_end_ = 0;  ///< A frame that ends by here has durable zeros after it.
};

}  // namespace rbmq::internal::log
