#pragma once

#include <atomic>

#include "rbmq/log/segment_reader.h"

namespace rbmq::internal::log {

/// One pass over the first segments of a log.
struct CompactionPlan {
  /// Segments that become one.
  struct Group {
    std::vector<SegmentView> sources{};
    SegmentFilePtr output{};
    Millis appended_at = 0;
  };

  std::vector<Group> groups;
  Offset start = 0;
  Offset cleaned = 0;  ///< As `LogState`'s.
  Offset tombstones_expired_before = 0;
  /// The base offsets, in order, of batches whose headers stay even if no record does. From those
  /// a follower learns the epochs and the producers.
  std::vector<Offset> pinned;
  std::uint64_t seed = 0;
  std::atomic<bool> is_cancelled = false;
};

struct Compacted {
  /// One for each of the first groups. Their files are synced, and their names not yet.
  std::vector<Segment> segments{};
  Offset cleaned = 0;
  bool has_new_tombstones = false;  ///< Between the plan's `cleaned` and this one.
  std::optional<Flaw> flaw{};       ///< If it is set, nothing else counts.
};

/// Writes new segments with only the last record of each key, for as many keys as its memory holds.
/// It blocks. After an error or a flaw the caller removes the outputs.
/// Errors: kAborted (it was cancelled), and those of `FileSystem`.
[[nodiscard]] Result<Compacted> compact(const Medium& medium, const CompactionPlan& plan);

}  // namespace rbmq::internal::log
