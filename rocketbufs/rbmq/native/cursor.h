#pragma once

#include <optional>

#include "rbmq/native/record_queue.h"
#include "rbmq/native/topic_links.h"

namespace rbmq::internal::native {

/// A consumer's subscription to one partition.
struct Cursor {
  bool is_read = false;
  bool is_paused = false;
  /// Where the next batch must come from. It is an offset once the start has been fixed.
  StartPosition next{};
  BatchesEnd last_received{};
  Offset known_end = INT64_MIN;
  TopicLinks::Peer* peer = nullptr;  ///< That of this attempt, if one is under way.
  std::uint32_t attempt = 0;
  bool is_started = false;  ///< In this attempt.
  bool is_refused = false;
  bool is_on_ring = false;
  bool has_bad_ring = false;
  /// The last read failed. A new attempt starts all the same, so only records end the trouble.
  bool is_unreadable = false;
  bool has_ever_started = false;
  bool is_primed = false;
  unsigned troubled_ticks = 0;
  /// Since this leader first called its offset past the end, as a deposed one may.
  std::optional<unsigned> ticks_past_end{};
};

}  // namespace rbmq::internal::native
