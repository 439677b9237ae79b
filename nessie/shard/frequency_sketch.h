#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace nessie::internal {

/// Estimates how often each key has been used lately, whether or not it is stored. It is a
/// count-min sketch of 4-bit counters, as in TinyLFU, with a key's counters on one cache line. All
/// counts are halved at intervals, so that old uses fade. It takes 8 to 16 bytes for each key.
class FrequencySketch {
 public:
  static constexpr unsigned kMaxCount = 15;

  /// Sizes it for a store that holds this many keys. Growing keeps the counts.
  void fit(std::uint64_t keys);
  /// Whether so many keys may have come since `fit` that it should be called again.
  [[nodiscard]] bool needs_fitting() const { return additions_until_fit_ == 0; }

  /// These three need a `fit` first.
  void prefetch(std::uint64_t hash) const { __builtin_prefetch(&lines_[line_of(hash)]); }
  void add(std::uint64_t hash);
  [[nodiscard]] unsigned estimate(std::uint64_t hash) const;

  [[nodiscard]] std::size_t bytes() const { return lines_.size() * sizeof(Line); }

 private:
  struct alignas(64) Line {
    std::array<std::uint64_t, 8> words{};
  };

  [[nodiscard]] std::size_t line_of(std::uint64_t hash) const { return hash & (lines_.size() - 1); }
  void halve();

  std::vector<Line> lines_;  ///< A power of two of them.
  std::uint64_t additions_ = 0;
  std::uint64_t additions_per_halving_ = 0;
  std::uint64_t additions_until_fit_ = 0;
};

}  // namespace nessie::internal
