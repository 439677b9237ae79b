// The server layer's threads and budget. tests/resp covers the stream server.

#include <array>
#include <future>
#include <set>

#include "base/byte_budget.h"
#include "server/background_thread.h"
#include "server/buffer_pool.h"
#include "server/worker_group.h"
#include "support/results.h"

namespace rocketnet::internal {
namespace {

using namespace rocket::test;
using namespace std::chrono_literals;

TEST(ByteBudget, GrantsUpToItsLimitAndTakesBackWhatAChargeHeld) {
  ByteBudget budget(100);
  ByteBudget::Charge first(budget);
  EXPECT_TRUE(first.try_resize(60));
  {
    ByteBudget::Charge second(budget);
    EXPECT_FALSE(second.try_resize(41));
    EXPECT_TRUE(second.try_resize(40));
    const ByteBudget::Charge moved = std::move(second);
    EXPECT_EQ(budget.left(), 0);
  }
  EXPECT_EQ(budget.used(), 60);
}

TEST(ByteBudget, AllowsTheAllowanceAndAnyDecreaseEvenWhenOverrun) {
  ByteBudget budget(100);
  ByteBudget::Charge large(budget);
  large.resize(300);
  ByteBudget::Charge small(budget, 10);
  EXPECT_TRUE(small.has_room(10));
  EXPECT_FALSE(small.has_room(11));
  EXPECT_TRUE(small.try_resize(10));
  EXPECT_FALSE(small.try_resize(11));
  EXPECT_TRUE(large.try_resize(200));
  EXPECT_EQ(budget.used(), 200);
}

TEST(BufferPool, HoldsABoundedNumberOfBytesAfterEveryBurst) {
  constexpr std::size_t kEach = 256 * kKiB;
  BufferPool buffers(2 * kMiB);
  for (int burst = 0; burst < 2; ++burst) {
    for (int i = 0; i < 32; ++i) buffers.recycle(std::string(kEach, 'x'));
    std::size_t kept = 0;
    for (int i = 0; i < 32; ++i) {
      const std::string buffer = buffers.take();
      EXPECT_EQ(buffer, "");
      if (buffer.capacity() >= kEach) kept += buffer.capacity();
    }
    EXPECT_EQ(kept, 2 * kMiB);
  }
}

class WorkerGroupTest : public testing::Test {
 protected:
  static constexpr unsigned kSize = 3;

  void SetUp() override {
    ASSERT_OK(group_.start(
        [this](unsigned index, Duration timeout) { group_.worker(index).poll(timeout); },
        [this](unsigned index) { ++finishes_.at(index); }));
  }

  std::array<int, kSize> finishes_{};
  WorkerGroup group_{"the server", "server-test", {}, kSize};
};

TEST_F(WorkerGroupTest, AsksEachWorkerOnAThreadOfItsOwn) {
  const auto threads = must(group_.ask_all<std::thread::id>(
      1min, [](unsigned, const auto& reply) { reply(std::this_thread::get_id()); }));
  std::set<std::thread::id> distinct(threads.begin(), threads.end());
  distinct.insert(std::this_thread::get_id());
  EXPECT_EQ(distinct.size(), kSize + 1);
}

TEST_F(WorkerGroupTest, AQuestionThatIsDroppedUnansweredTimesOut) {
  EXPECT_ERROR(group_.ask_all<int>(std::chrono::milliseconds(200), [](unsigned, const auto&) {}),
               Errc::kTimeout);
}

TEST_F(WorkerGroupTest, IsUnhealthyOnlyWhileAnyThreadIsStuck) {
  for (unsigned index = 0; index < kSize; ++index) {
    std::promise<void> release;
    ASSERT_OK(
        group_.worker(index).submit([stuck = release.get_future().share()] { stuck.wait(); }));
    EXPECT_ERROR(group_.check_health({}, 10ms), Errc::kTimeout, "the server's thread");
    release.set_value();
    EXPECT_OK(group_.check_health({}, 1min));
  }
}

TEST_F(WorkerGroupTest, RepeatsADrainUntilAllSucceedTogetherAndIsThenNotReady) {
  EXPECT_OK(group_.check_ready({}));
  std::array<unsigned, kSize> rounds{};
  EXPECT_OK(group_.drain(1min, [&](unsigned index) -> Result<void> {
    // Each worker fails in one round, the last one after it has succeeded twice.
    if (rounds.at(index)++ == index) return fail(Errc::kWouldBlock, "busy");
    return {};
  }));
  EXPECT_EQ(rounds, (std::array{4U, 4U, 4U}));
  EXPECT_ERROR(group_.check_ready({}), Errc::kWouldBlock, "is stopping");
}

TEST_F(WorkerGroupTest, FinishesEachWorkerOnceAndThenRefusesCalls) {
  EXPECT_OK(group_.stop());
  EXPECT_OK(group_.stop());
  EXPECT_EQ(finishes_, (std::array{1, 1, 1}));
  EXPECT_ERROR(group_.check_health(), Errc::kClosed, "has stopped");
}

// This poll never touches the worker, so the thread sanitizer sees whether `stop` alone orders it.
TEST(WorkerGroup, FinishesAfterAllThatTheStoppingThreadDid) {
  int written = 0;
  int seen = 0;
  WorkerGroup group("the server", "server-test", {});
  ASSERT_OK(group.start([](unsigned, Duration) { std::this_thread::yield(); },
                        [&](unsigned) { seen = written; }));
  written = 1;
  EXPECT_OK(group.stop());
  EXPECT_EQ(seen, 1);
}

TEST(BackgroundThread, RunsTasksOnItsOwnThread) {
  std::promise<bool> was_current;
  BackgroundThread thread;
  thread.start();
  thread.post([&] { was_current.set_value(thread.is_current()); });
  EXPECT_TRUE(was_current.get_future().get());
  EXPECT_FALSE(thread.is_current());
}

}  // namespace
}  // namespace rocketnet::internal
