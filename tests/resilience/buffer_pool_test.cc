#include "replication/buffer_pool.h"

#include <gtest/gtest.h>

namespace nessie::internal {
namespace {

TEST(SpareBuffers, HoldABoundedNumberOfBytesAfterEveryBurst) {
  constexpr std::size_t kEach = 256 * kKiB;
  BufferPool buffers;
  for (int burst = 0; burst < 2; ++burst) {
    for (int i = 0; i < 32; ++i) buffers.recycle(std::string(kEach, 'x'));
    std::size_t kept = 0;
    for (int i = 0; i < 32; ++i) {
      const std::string buffer = buffers.take();
      EXPECT_EQ(buffer, "");
      if (buffer.capacity() >= kEach) kept += buffer.capacity();
    }
    EXPECT_EQ(kept, BufferPool::kMaxBytes);
  }
}

}  // namespace
}  // namespace nessie::internal
