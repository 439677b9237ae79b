#pragma once

#include <cstdint>

#include "base/random.h"
#include "format/table_key.h"

namespace nessie::internal {

using rocketnet::internal::entropy;
using rocketnet::internal::kGoldenRatio;
using rocketnet::internal::mix;
using rocketnet::internal::Random;
using rocketnet::internal::scale;

/// XXH3, with the widest instructions that this processor has.
[[nodiscard]] std::uint64_t hash_bytes(Bytes bytes, std::uint64_t seed);

/// Which of a store's `shards` is the home of a stored key. A client, which has the hash of a key
/// that is no table's, scales that itself.
[[nodiscard]] inline unsigned shard_of_key(Bytes key, std::uint64_t store_id,
                                           std::uint64_t shards) {
  const std::uint64_t hash = hash_bytes(bytes_of(routing_part(text_of(key))), store_id);
  return static_cast<unsigned>(scale(hash, shards));
}

}  // namespace nessie::internal
