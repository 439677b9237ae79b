#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nessie/operation.h"
#include "rocketnet/export.h"

namespace nessie {

struct CheckOptions {
  /// A folder that is empty or missing, to get every intact record. A node can then start from it.
  /// Keys whose last write was damaged are absent from it, or have an earlier value.
  std::string salvage_into{};
};

/// What `check_data_dir` has found.
struct DataDirReport {
  /// A sentence for each flaw, which names the file and the offset. A node refuses to start if
  /// there is any. After the first 1,000, only `flaws` counts them.
  std::vector<std::string> damage{};
  std::uint64_t flaws = 0;
  /// The same for each write that a crash left unfinished. A node cuts those off.
  std::vector<std::string> unfinished{};
  std::uint64_t bytes = 0;  ///< Of the logs and snapshots that were read.
  /// The intact puts and erasures. They are not counted for a node with etcd.
  std::uint64_t records = 0;
};

/// Reads all of a stopped node's data directory, and changes nothing in it. It blocks, and logs its
/// progress. Errors: kInvalidArgument (it is no such folder, or cannot be salvaged there), kExists
/// (a node is using it), kUnsupported (it is of a later format), kDenied, kLimit, kSystem.
[[nodiscard]] ROCKET_EXPORT Result<DataDirReport> check_data_dir(const std::string& path,
                                                                 const CheckOptions& options = {});

}  // namespace nessie
