#include "rbmq/native/burst_clock.h"

#include <gtest/gtest.h>

#include <thread>

namespace rbmq::internal::native {
namespace {

TEST(BurstClock, GivesNoTimeFromBeforeAPause) {
  BurstClock clock;
  // Each round stops at another place among the records that share a reading.
  for (int round = 0; round < 17; ++round) {
    for (int record = 0; record < 1000 + round; ++record) (void)clock.now();
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    const auto after_pause = std::chrono::system_clock::now();
    EXPECT_GT(clock.now(), after_pause - std::chrono::milliseconds(25));
    EXPECT_FALSE(clock.is_in_burst());
  }
}

}  // namespace
}  // namespace rbmq::internal::native
