#pragma once

#include "rbmq/log/journal.h"
#include "rbmq/log/segment_reader.h"

namespace rbmq::internal::log {

struct RecoveredLog {
  std::unique_ptr<LogState> state{};
  std::optional<FileName> marker{};
  /// What its segments hold beyond the journal's knowledge.
  std::vector<Extent> unmarked{};
  bool needs_image = false;
};

struct RecoveredStore {
  std::vector<RecoveredLog> logs;
  std::unique_ptr<Journal> journal;
  RunRecord run;  ///< Of the run that now begins.
  Serial last_serial = 0;
  std::vector<SegmentFilePtr> unsynced;
  std::vector<FileName> retired_markers;
  bool needs_checkpoint = false;
};

struct RecoveryOptions {
  Millis now = 0;
  bool defers_syncs = false;
  std::uint64_t new_journal_id = 0;
};

/// Replays the journal into the segments, reads what they have gained since their logs' last
/// images, cuts off torn tails, and removes what no log needs. If the journal is damaged it reads
/// every segment instead. It blocks. Errors: kUnsupported, and those of `FileSystem`.
[[nodiscard]] Result<RecoveredStore> recover_store(const Medium& medium,
                                                   ProducerRegistry& producers,
                                                   const RecoveryOptions& options);

}  // namespace rbmq::internal::log
