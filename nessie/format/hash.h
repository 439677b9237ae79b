#pragma once

#include <cstdint>

#include "format/common.h"

namespace nessie::internal {

/// XXH3, with the widest instructions that this processor has.
[[nodiscard]] std::uint64_t hash_bytes(Bytes bytes, std::uint64_t seed);

/// From the kernel. For identities, which must differ between processes.
[[nodiscard]] std::uint64_t entropy();

/// The finaliser of SplitMix64: a bijection in which every bit affects every other.
constexpr std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

/// Maps a hash evenly onto [0, range) by its high bits, without dividing.
constexpr std::uint64_t scale(std::uint64_t hash, std::uint64_t range) {
  __extension__ using Wide = unsigned __int128;
  return static_cast<std::uint64_t>((static_cast<Wide>(hash) * range) >> 64);
}

inline constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

/// Random-looking numbers, none of them 0, that do not repeat within 2^64 draws.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(mix(seed)) {}

  std::uint64_t next() {
    state_ += kGoldenRatio;
    if (state_ == 0) state_ += kGoldenRatio;
    return mix(state_);
  }
  std::uint64_t below(std::uint64_t bound) { return scale(next(), bound); }

 private:
  std::uint64_t state_;
};

}  // namespace nessie::internal
