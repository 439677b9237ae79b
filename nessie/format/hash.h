#pragma once

#include <cstdint>

#include "base/random.h"
#include "format/common.h"

namespace nessie::internal {

using rocketnet::internal::entropy;
using rocketnet::internal::kGoldenRatio;
using rocketnet::internal::mix;
using rocketnet::internal::Random;
using rocketnet::internal::scale;

/// XXH3, with the widest instructions that this processor has.
[[nodiscard]] std::uint64_t hash_bytes(Bytes bytes, std::uint64_t seed);

}  // namespace nessie::internal
