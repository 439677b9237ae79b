#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>

#include "deception/relaxed.h"

namespace libception::shim {

/// Reads ahead for a program that lists folders and then reads their files, as `diff -r`, `tar`
/// and `cp -r` do. A folder's small files lie together, so one seek can serve them all.
///
/// It is the shim's work and not Reception's, because it takes the program's right to open them.
class DirectoryPrefetcher {
 public:
  /// The program has opened this folder in order to list it.
  void note_listing(const struct stat& folder, std::int64_t now_ms);

  [[nodiscard]] bool under_way(std::int64_t now_ms) const { return now_ms < over_ms_.get(); }

  /// Whether to find out if the next small file is cached. In a warm tree, only some are.
  [[nodiscard]] bool wants_probe(std::int64_t now_ms);

  /// This small file was not. From the second of a listed folder on, each has a batch of its
  /// neighbours fetched.
  void note_miss(int descriptor, std::int64_t now_ms);

 private:
  struct Folder {
    Relaxed<std::uint64_t> identity;
    Relaxed<bool> missed;
    Relaxed<std::int64_t> next_entry;  ///< Where the next batch begins.
  };

  [[nodiscard]] bool follow(int descriptor);

  std::array<Folder, 256> folders_{};  ///< They overwrite each other freely.
  Relaxed<std::int64_t> over_ms_;
  Relaxed<std::uint64_t> files_since_miss_;
};

}  // namespace libception::shim
