#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>

#include "deception/relaxed_atomic.h"

namespace libception::shim {

/// Reads ahead for a program that lists folders and then reads their files, as `diff -r`, `tar` and
/// `cp -r` do. A folder's small files lie together, so one seek can serve them all.
///
/// It is in the shim and not in Reception, because opening the files takes the program's rights.
class DirectoryPrefetcher {
 public:
  /// Records that the program has opened this folder in order to list it.
  void record_listing(const struct stat& folder, std::int64_t now_ms);

  [[nodiscard]] bool is_active(std::int64_t now_ms) const {
    return now_ms < active_until_ms_.get();
  }

  /// Whether to check if the next small file is cached. In a warm tree, only some are checked.
  [[nodiscard]] bool wants_probe(std::int64_t now_ms);

  /// Records that a small file was not cached. From the second miss in a listed folder on, each one
  /// prefetches a batch of its neighbours.
  void record_miss(int descriptor, std::int64_t now_ms);

 private:
  struct Folder {
    RelaxedAtomic<std::uint64_t> identity;
    RelaxedAtomic<bool> missed;
    RelaxedAtomic<std::int64_t> next_entry;  ///< Where the next batch begins.
  };

  [[nodiscard]] bool follow(int descriptor);

  std::array<Folder, 256> folders_{};  ///< A hash table whose collisions overwrite.
  RelaxedAtomic<std::int64_t> active_until_ms_;
  RelaxedAtomic<std::uint64_t> files_since_miss_;
};

}  // namespace libception::shim
