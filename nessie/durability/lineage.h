#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/record.h"
#include "storage/journal_files.h"

namespace nessie::internal {

inline constexpr std::string_view kLineageFile = "peers";
inline constexpr storage::Content kLineageContent{{'P', 'E', 'E', 'R'}, 1};

inline std::int64_t wall_clock_ms() { return expires_in({}).time_since_epoch().count(); }

/// How far a shard's journal had got in one *run*, which lasts from a start of its node to the end.
struct RunMark {
  std::uint64_t run = 0;  ///< Random. 0 in a mark that says nothing.
  std::int64_t started_ms = 0;
  storage::LogPosition position{};

  friend bool operator==(const RunMark&, const RunMark&) = default;
};

/// What lets a shard and its peers tell that a folder is empty, old or another store's: the runs
/// that have led to this folder, and the last mark that each peer has told of.
struct Lineage {
  static constexpr std::size_t kMaxRuns = 256;

  /// In order, each with the position at which it ended. That is 0 until the next start finds it.
  std::vector<RunMark> runs;
  /// Runs that started before this are no longer listed, or their loss has been accepted.
  std::int64_t horizon_ms = 0;
  std::map<std::uint64_t, RunMark> peers;  ///< By shard.

  /// Whether the folder holds all that the shard had when it gave out `mark`.
  [[nodiscard]] bool covers(const RunMark& mark) const;
  void add_run(std::uint64_t run, std::int64_t started_ms);
};

[[nodiscard]] std::string encode_lineage(const Lineage& lineage);
[[nodiscard]] std::optional<Lineage> decode_lineage(Bytes bytes);
/// It is empty if the folder has no such file. Errors: those of `Folder::read_document`.
[[nodiscard]] Result<Lineage> read_lineage(const storage::Folder& folder);

}  // namespace nessie::internal
