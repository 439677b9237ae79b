// The server layer's threads and budget. tests/resp covers the stream server.

#include <future>

#include "base/byte_budget.h"
#include "server/background_thread.h"
#include "server/server_thread.h"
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

class ServerThreadTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(thread_.start([this](Duration timeout) { thread_.worker().poll(timeout); },
                            [this] { ++finishes_; }));
  }

  int finishes_ = 0;
  ServerThread thread_{"the server", "server-test", {}};
};

TEST_F(ServerThreadTest, IsUnhealthyOnlyWhileItsThreadIsStuck) {
  std::promise<void> release;
  ASSERT_OK(thread_.worker().submit([stuck = release.get_future().share()] { stuck.wait(); }));
  EXPECT_ERROR(thread_.check_health({}, 10ms), Errc::kTimeout, "the server's thread");
  release.set_value();
  EXPECT_OK(thread_.check_health({}, 1min));
}

TEST_F(ServerThreadTest, RepeatsADrainUntilItSucceedsAndIsThenNotReady) {
  EXPECT_OK(thread_.check_ready({}));
  int steps = 0;
  EXPECT_OK(thread_.drain(1min, [&]() -> Result<void> {
    if (++steps < 3) return fail(Errc::kWouldBlock, "busy");
    return {};
  }));
  EXPECT_EQ(steps, 3);
  EXPECT_ERROR(thread_.check_ready({}), Errc::kWouldBlock, "is stopping");
}

TEST_F(ServerThreadTest, FinishesOnceAndThenRefusesCalls) {
  EXPECT_OK(thread_.stop());
  EXPECT_OK(thread_.stop());
  EXPECT_EQ(finishes_, 1);
  EXPECT_ERROR(thread_.check_health(), Errc::kClosed, "has stopped");
}

// This poll never touches the worker, so the thread sanitizer sees whether `stop` alone orders it.
TEST(ServerThread, FinishesAfterAllThatTheStoppingThreadDid) {
  int written = 0;
  int seen = 0;
  ServerThread thread("the server", "server-test", {});
  ASSERT_OK(thread.start([](Duration) { std::this_thread::yield(); }, [&] { seen = written; }));
  written = 1;
  EXPECT_OK(thread.stop());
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
