#pragma once

#include "rbmq/log/segment_reader.h"

namespace rbmq::internal::log {

struct TimeSearchResult {
  std::optional<TimedOffset> found{};
  std::optional<Flaw> flaw{};  ///< It hides the answer.
};

/// As `PartitionLog::find_time`, among the records from `start` to `limit` of these segments. It
/// blocks. Errors: those of `SegmentReader::open`.
[[nodiscard]] Result<TimeSearchResult> search_time(const Medium& medium,
                                                   const std::vector<SegmentView>& segments,
                                                   Millis time, Offset start, Offset limit);

}  // namespace rbmq::internal::log
