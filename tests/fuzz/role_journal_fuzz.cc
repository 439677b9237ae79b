// Whatever the records of a role's journal say, their replay must stay within its memory.

#include "replication/member/role_image.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace nessie::internal;
  // Little is accepted before a role's first record, so each input starts within one.
  for (const std::uint32_t role : {0U, 2U}) {
    RoleImage image({.memory_bytes = kMiB, .slots = 1024});
    ROCKET_CHECK(image.begin_term(
        {.slots = 1024, .role = role, .data_nodes = 2, .redundant_nodes = 1, .groups = 1}));
    std::ignore = image.replay(std::as_bytes(std::span(data, size)));
    for (const HomeImage& home : image.homes) std::ignore = home.has_all_values();
  }
  return 0;
}
