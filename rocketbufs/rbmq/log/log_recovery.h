#pragma once

#include <map>
#include <set>

#include "rbmq/log/recovery.h"

// The recovery of one log, once the journal has been read.

namespace rbmq::internal::log {

/// What the folder and the journal say of the latest generation of a log.
struct Evidence {
  struct File {
    SegmentFilePtr file{};
    bool exists = false;
    std::optional<Place> mark{};          ///< It was durable up to here.
    std::optional<std::uint64_t> size{};  ///< Known once the journal has written to it.
    bool has_hole = false;
  };

  LogId id{};
  bool has_earlier_generation = false;
  std::optional<Offset> marker{};
  std::unique_ptr<LogState> image{};
  Offset committed = 0;
  std::map<Serial, File> files{};
};

struct LogRecoveryRules {
  Millis now = 0;
  /// A batch's checksum covers neither its offset nor its epoch. So beyond what the journal knows,
  /// a gap or a new epoch is believed only if no write can have been torn.
  bool trusts_tails = false;
  bool rebuilds = false;  ///< The journal is damaged, so there are no images and no marks.
};

/// Changes nothing but torn or truncated tails. The files that the result does not list are left
/// over.
[[nodiscard]] Result<RecoveredLog> recover_log(const Medium& medium, ProducerRegistry& producers,
                                               Evidence& evidence, const LogRecoveryRules& rules);

}  // namespace rbmq::internal::log
