#pragma once

#include <cstdint>

#include "deception/relaxed.h"
#include "protocol.h"

namespace libception::shim {

/// Which granules of which files were lately known to be cached.
///
/// A process shares it with those that it forks and with nobody else, so a server's workers learn
/// from each other and other users learn nothing. Entries overwrite each other freely.
class Record {
 public:
  enum class Entry {
    kAbsent,
    kFresh,
    kOld,  ///< The kernel may have evicted it since.
  };

  [[nodiscard]] Entry find(std::uint64_t file, std::uint64_t offset, std::int64_t now_ms) const {
    const std::uint64_t word = words_[index_of(file, offset)].get();
    if (word >> kTimeBits != tag_of(file, offset)) return Entry::kAbsent;
    return ((ticks(now_ms) - word) & kTimeMask) < kFreshTicks ? Entry::kFresh : Entry::kOld;
  }

  /// Notes each granule that starts within `range`.
  void note(std::uint64_t file, Range range, std::int64_t now_ms) {
    for (std::uint64_t at = round_up(range.begin, kGranule); at < range.end; at += kGranule) {
      words_[index_of(file, at)].set(tag_of(file, at) << kTimeBits | ticks(now_ms));
    }
  }

 private:
  static constexpr std::size_t kWords = 1 << 18;  // 64 GiB of files in 2 MiB, touched as needed.
  static constexpr int kTimeBits = 24;
  static constexpr std::uint64_t kTimeMask = (1 << kTimeBits) - 1;
  static constexpr std::uint64_t kFreshTicks = 8;  // About a second.

  static std::uint64_t ticks(std::int64_t now_ms) { return (now_ms >> 7) & kTimeMask; }
  // A file's granules are neighbours, so that a stream touches few pages.
  static std::size_t index_of(std::uint64_t file, std::uint64_t offset) {
    return (file + offset / kGranule) % kWords;
  }
  static std::uint64_t tag_of(std::uint64_t file, std::uint64_t offset) {
    return ((file >> kTimeBits) + offset / kGranule / kWords) & (~std::uint64_t{0} >> kTimeBits);
  }

  std::array<Relaxed<std::uint64_t>, kWords> words_;
};

}  // namespace libception::shim
