#pragma once

#include <cstdint>
#include <functional>

#include "storage/journal_files.h"

namespace rocketnet::storage {

/// What `replay` tells its caller. Only `on_payload` is needed.
struct ReplayHandlers {
  /// Takes each frame's payload, which lasts only for the call. The error kLost says that it makes
  /// no sense, and counts as damage. Any other ends the replay.
  std::function<Result<void>(Bytes)> on_payload;
  /// Is told, before any payload, about how many records the snapshot has.
  std::function<void(std::uint64_t records)> on_snapshot{};
  std::function<void(std::uint64_t bytes_read, std::uint64_t total_bytes)> on_progress{};
  /// With this, damage does not end the replay, which goes on at the next intact frame.
  std::function<void(const Error&)> on_damage{};
};

/// What a replay has found.
struct JournalState {
  std::uint64_t id = 0;
  std::uint64_t snapshot = 0;  ///< Its number, or 0 if there is none.
  std::uint64_t snapshot_bytes = 0;
  std::uint64_t log_bytes = 0;
  FileHeader last_segment{};
  std::uint64_t end = 0;     ///< Where the intact frames of the last segment end.
  std::uint64_t synced = 0;  ///< How much of it is known to be durable.
  bool torn = false;         ///< An unfinished write follows `end`.
};

/// Reads a journal's latest snapshot and then its log, and changes nothing. It blocks.
///
/// The log ends before a frame that a crash may have torn: one in the last segment that no later
/// frame shows to have been durable. Any other flaw is damage, and so is a missing file.
/// Errors name file and offset: kLost (damage), kUnsupported (a later format), and those of
/// `FileSystem` and of `on_payload`.
[[nodiscard]] Result<JournalState> replay(const Folder& folder, Content content,
                                          const ReplayHandlers& handlers);

/// A sentence on the unfinished write of a journal that is `torn`.
[[nodiscard]] std::string describe_tear(const Folder& folder, const JournalState& state);

}  // namespace rocketnet::storage
