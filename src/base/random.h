#pragma once

#include <sys/random.h>

#include <cstdint>

#include "base/check.h"

namespace rocketnet::internal {

/// Random bits from the kernel. Code that runs on a worker calls `Worker::random_seed` instead.
[[nodiscard]] inline std::uint64_t entropy() {
  std::uint64_t value = 0;
  ROCKET_CHECK(::getentropy(&value, sizeof value) == 0);
  return value;
}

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

/// A seeded generator (SplitMix64) whose numbers are never 0 and do not repeat within 2^64 draws.
/// They are predictable, so they are no secrets.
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

}  // namespace rocketnet::internal
