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

/// What has become of one group.
struct Compacted {
  /// Its file is synced, and its name not yet. Empty if the group is one segment that loses
  /// nothing.
  std::optional<Segment> segment{};
  std::optional<Flaw> flaw{};  ///< If it is set, nothing else counts.
  bool is_last = false;
  // These two hold once the last group is in place.
  Offset cleaned = 0;
  bool has_new_tombstones = false;  ///< Between the plan's `cleaned` and this one.
};

/// Each call rewrites the next group with only the last record of each key, for as many keys as
/// its memory holds. The oldest comes first, so the log is right after each, and the disk needs
/// room for only one. It blocks. After an error or a flaw the caller removes that group's output.
/// Errors: kAborted (it was cancelled), and those of `FileSystem`.
using CompactionStep = std::function<Result<Compacted>()>;

/// It does nothing yet.
[[nodiscard]] CompactionStep make_compaction(const Medium& medium,
                                             std::shared_ptr<const CompactionPlan> plan);

}  // namespace rbmq::internal::log
