#include <cstring>

#include "rocketbufs/rbmq_records.h"

namespace rbmq {

// The 32-bit MurmurHash2 of the key, with the seed that Kafka's Java client uses. No library of the
// distribution offers that hash.
std::uint32_t partition_of(Bytes key, std::uint32_t partitions) {
  constexpr std::uint32_t kSeed = 0x9747b28c;
  constexpr std::uint32_t kMultiplier = 0x5bd1e995;
  std::uint32_t hash = kSeed ^ static_cast<std::uint32_t>(key.size());
  for (std::uint32_t word = 0; key.size() >= sizeof word; key = key.subspan(sizeof word)) {
    std::memcpy(&word, key.data(), sizeof word);
    word *= kMultiplier;
    hash = (hash * kMultiplier) ^ ((word ^ (word >> 24)) * kMultiplier);
  }
  if (!key.empty()) {
    std::uint32_t rest = 0;
    std::memcpy(&rest, key.data(), key.size());
    hash = (hash ^ rest) * kMultiplier;
  }
  hash = (hash ^ (hash >> 13)) * kMultiplier;
  return ((hash ^ (hash >> 15)) & INT32_MAX) % partitions;
}

}  // namespace rbmq
