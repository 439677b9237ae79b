#include "format/hash.h"

#include <sys/random.h>

#ifdef NESSIE_XXH3_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

namespace nessie::internal {

std::uint64_t hash_bytes(Bytes bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::uint64_t entropy() {
  std::uint64_t value = 0;
  ROCKET_CHECK(::getentropy(&value, sizeof value) == 0);
  return value;
}

}  // namespace nessie::internal
