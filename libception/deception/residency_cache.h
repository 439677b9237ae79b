#pragma once

#include <cstdint>

#include "common/protocol.h"
#include "deception/relaxed_atomic.h"

namespace libception::shim {

/// A cache of which granules of which files were lately known to be in the page cache.
///
/// A process shares it only with those that it forks, so a server's workers learn from each other
/// and other users learn nothing. Colliding entries overwrite each other.
class ResidencyCache {
 public:
  enum class Entry {
    kAbsent,
    kFresh,
    kOld,  ///< The kernel may have evicted it since.
  };

  [[nodiscard]] Entry find(std::uint64_t file, std::uint64_t offset, std::int64_t now_ms) const {
    const std::uint64_t word = words_[index_of(file, offset)].get();
    if (word >> kTimeBits != tag_of(file, offset)) return Entry::kAbsent;
    const std::uint64_t age = (ticks(now_ms) - word) & kTimeMask;
    if (age < kFreshTicks) return Entry::kFresh;
    return static_cast<std::int64_t>(age) < (now_ms - distrusted_ms_.get()) >> kTickBits
               ? Entry::kOld
               : Entry::kAbsent;
  }

  /// Makes entries from before now count as absent once they are old, after one proved wrong.
  /// Checking each would cost a seek if it is wrong too, and would hide its reader's progress from
  /// Reception if it has been fetched again.
  void distrust_old_entries(std::int64_t now_ms) { distrusted_ms_.set(now_ms); }

  /// Marks each granule that starts within `range` as cached.
  void mark_cached(std::uint64_t file, Range range, std::int64_t now_ms) {
    for (std::uint64_t at = round_up(range.begin, kGranule); at < range.end; at += kGranule) {
      words_[index_of(file, at)].set(tag_of(file, at) << kTimeBits | ticks(now_ms));
    }
  }

 private:
  static constexpr std::size_t kWords = 1 << 18;  // 64 GiB of files in 2 MiB, touched as needed.
  static constexpr int kTickBits = 7;
  static constexpr int kTimeBits = 24;
  static constexpr std::uint64_t kTimeMask = (1 << kTimeBits) - 1;
  static constexpr std::uint64_t kFreshTicks = 8;  // About a second.

  static std::uint64_t ticks(std::int64_t now_ms) { return (now_ms >> kTickBits) & kTimeMask; }
  // Returns a granule's slot. A file's granules are neighbours, so a stream touches few pages.
  static std::size_t index_of(std::uint64_t file, std::uint64_t offset) {
    return (file + offset / kGranule) % kWords;
  }
  static std::uint64_t tag_of(std::uint64_t file, std::uint64_t offset) {
    return ((file >> kTimeBits) + offset / kGranule / kWords) & (~std::uint64_t{0} >> kTimeBits);
  }

  std::array<RelaxedAtomic<std::uint64_t>, kWords> words_;
  RelaxedAtomic<std::int64_t> distrusted_ms_;
};

}  // namespace libception::shim
