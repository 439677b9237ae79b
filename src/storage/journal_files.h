#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "storage/folder.h"

// The files of a journal. Its log is a series of *segments*, numbered from 1. Snapshot N, with the
// segments from N on, holds all that the earlier files did.

namespace rocketnet::storage {

[[nodiscard]] std::string segment_name(std::uint64_t number);
[[nodiscard]] std::string snapshot_name(std::uint64_t number);

/// Each list is in order. Names that a journal would not use are left out.
struct JournalFiles {
  std::vector<std::uint64_t> segments;
  std::vector<std::uint64_t> snapshots;
  std::vector<std::string> temporaries;
};

[[nodiscard]] Result<JournalFiles> list_journal(const Folder& folder);

/// Removes the files that snapshot `number`, which must be durable, has replaced.
[[nodiscard]] Result<void> remove_files_before(const Folder& folder, std::uint64_t number);

/// A place in a log. Later ones compare as greater.
struct LogPosition {
  std::uint64_t segment = 0;
  std::uint64_t offset = 0;
  friend auto operator<=>(const LogPosition&, const LogPosition&) = default;
};

}  // namespace rocketnet::storage
