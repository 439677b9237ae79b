#include "replication/buffers.h"

#include <gtest/gtest.h>

namespace nessie::internal {
namespace {

TEST(SpareBuffers, HoldABoundedNumberOfBytesAfterEveryBurst) {
  constexpr std::size_t kEach = 256 * kKiB;
  Buffers buffers;
  for (int burst = 0; burst < 2; ++burst) {
    for (int i = 0; i < 32; ++i) buffers.give_back(std::string(kEach, 'x'));
    std::size_t kept = 0;
    for (int i = 0; i < 32; ++i) {
      const std::string buffer = buffers.take();
      EXPECT_EQ(buffer, "");
      if (buffer.capacity() >= kEach) kept += buffer.capacity();
    }
    EXPECT_EQ(kept, Buffers::kMaxBytes);
  }
}

}  // namespace
}  // namespace nessie::internal
