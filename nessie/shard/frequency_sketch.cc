#include "shard/frequency_sketch.h"

#include <algorithm>
#include <bit>
#include <new>

#include "format/hash.h"

namespace nessie::internal {
namespace {

constexpr unsigned kCountersPerKey = 4;

/// Where one of a key's counters lies. Each has a quarter of the line to itself.
struct SketchCounter {
  SketchCounter(std::uint64_t mixed_hash, unsigned number)
      : word(2 * number + (mixed_hash >> 8 * number & 1)),
        shift(4 * (mixed_hash >> (8 * number + 1) & 15)) {}

  std::size_t word;
  std::uint64_t shift;
};

}  // namespace

void FrequencySketch::fit(std::uint64_t keys) {
  // With fewer counters, a scan's keys raise them all and hide which keys are used.
  constexpr std::uint64_t kKeysPerLine = 8;
  constexpr std::uint64_t kLeastLines = 64;
  // A key at the margin of a cache is used about once in 15 uses for each key that is stored.
  constexpr std::uint64_t kAdditionsPerKey = 40;

  const std::size_t old = lines_.size();
  const std::size_t wanted = std::bit_ceil(std::max(keys / kKeysPerLine, kLeastLines));
  try {
    if (wanted > old) {
      lines_.resize(wanted);
      for (std::size_t line = old; old > 0 && line < wanted; ++line)
        lines_[line] = lines_[line - old];
    } else if (wanted < old / 8) {
      lines_ = std::vector<Line>(wanted);
    }
  } catch (const std::bad_alloc&) {
    if (old == 0) throw;  // Otherwise it only estimates less well.
  }
  additions_per_halving_ = kAdditionsPerKey * std::max(keys, kLeastLines);
  additions_until_fit_ = lines_.size();
}

unsigned FrequencySketch::estimate(std::uint64_t hash) const {
  const Line& line = lines_[line_of(hash)];
  const std::uint64_t mixed = mix(hash);
  std::uint64_t least = kMaxCount;
  for (unsigned number = 0; number < kCountersPerKey; ++number) {
    const SketchCounter counter(mixed, number);
    least = std::min(least, line.words[counter.word] >> counter.shift & kMaxCount);
  }
  return static_cast<unsigned>(least);
}

// Only the smallest counters rise: the others are too high already, through other keys.
void FrequencySketch::add(std::uint64_t hash) {
  const unsigned least = estimate(hash);
  if (least == kMaxCount) return;
  Line& line = lines_[line_of(hash)];
  const std::uint64_t mixed = mix(hash);
  for (unsigned number = 0; number < kCountersPerKey; ++number) {
    const SketchCounter counter(mixed, number);
    std::uint64_t& word = line.words[counter.word];
    word += static_cast<std::uint64_t>((word >> counter.shift & kMaxCount) == least)
            << counter.shift;
  }
  additions_until_fit_ -= additions_until_fit_ > 0 ? 1 : 0;
  if (++additions_ >= additions_per_halving_) halve();
}

void FrequencySketch::halve() {
  additions_ = 0;
  for (Line& line : lines_) {
    for (std::uint64_t& word : line.words) word = word >> 1 & 0x7777'7777'7777'7777;
  }
}

}  // namespace nessie::internal
