#pragma once

#include <cstdint>

#include "durability/progress.h"
#include "protocol/record.h"
#include "shard/hash_index.h"
#include "storage/replay.h"

namespace nessie::internal {

struct RecoveredShard {
  storage::JournalState journal;
  /// Keys that an evicting shard had no room for. The journal has them until its next snapshot.
  std::uint64_t dropped_keys = 0;
};

/// Loads a journal of records into an empty index that nobody else uses meanwhile. It blocks, on
/// any thread, and changes no file. Errors: those of `storage::replay`; kNoMemory.
[[nodiscard]] Result<RecoveredShard> recover_shard(const storage::Folder& folder, HashIndex& index,
                                                   ReadingProgress& progress, std::size_t number);

}  // namespace nessie::internal
