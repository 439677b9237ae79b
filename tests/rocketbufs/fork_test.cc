// What a child of `fork` may do with its parent's objects. It starts threads, which the thread
// sanitizer does not allow.

#include <sys/wait.h>

#include "rocketbufs/rbmq_fixture.h"

namespace rocket::test {

/// Runs `child` in a child process, and returns whether all its expectations held.
inline bool holds_in_child(const std::function<void()>& child) {
  (void)std::fflush(nullptr);
  const pid_t id = ::fork();
  if (id == 0) {
    ::alarm(static_cast<unsigned>(kTimeout / 1s));
    EXPECT_NO_THROW(child());
    (void)std::fflush(nullptr);
    ::_exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  return id > 0 && ::waitpid(id, &status, 0) == id && status == 0;
}

class RbmqFork : public TransportTest, protected WithBroker {};
ROCKET_TEST_ON(RbmqFork, "shm", "tcp");

TEST_P(RbmqFork, TheChildIsToldToConnectAgainAndTheParentIsUnharmed) {
  start_with({{fresh_address()}}, test_options());
  const auto listener = reader({"t"});
  for (const unsigned threads : {0U, 1U}) {
    const std::size_t before = listener->messages.size();
    std::optional<Runtime> runtime(test_options(threads));
    Publisher sender = must(Publisher::connect(address(), *runtime));
    const auto topic = must(sender.topic("t"));
    publish_all(sender, "t", {"before"});
    const auto loan = must(sender.borrow(topic, 5));
    std::memcpy(loan.data(), "loans", 5);

    EXPECT_TRUE(holds_in_child([&] {
      const auto expect_refused = [](const auto& outcome) {
        EXPECT_ERROR(outcome, Errc::kInvalidArgument, "connect again");
      };
      expect_refused(sender.publish("t", "lost"));
      expect_refused(sender.borrow(topic, 5));
      expect_refused(sender.commit(loan, 5));
      expect_refused(sender.flush(kTimeout));
      expect_refused(sender.wait_for_subscribers("t", 1, kTimeout));
      expect_refused(listener->subscriber->error());
      expect_refused(listener->subscriber->subscribe("u", [](const Message&) {}));
      expect_refused(listener->subscriber->unsubscribe("t"));
      expect_refused(Publisher::connect(address(), *runtime));
      expect_refused(broker->drain(kTimeout));
      EXPECT_THROW(runtime->poll(), rocketnet::Exception);
      sender = publisher();
      listener->subscriber.reset();
      broker.reset();
      runtime.reset();
      publish_all(sender, "t", {"child"});
    }));

    ASSERT_OK(sender.commit(loan, 5));
    publish_all(sender, "t", {"after"});
    const Strings got = listener->messages.await(before + 4);
    EXPECT_EQ(Strings(got.begin() + before, got.end()),
              (Strings{"t:before", "t:child", "t:loans", "t:after"}));
  }
  EXPECT_EQ(listener->outages.size(), 0U);
}

class BuffersFork : public BuffersTest {};
ROCKET_TEST_ON(BuffersFork, "shm", "tcp");

TEST_P(BuffersFork, TheChildsCallsFailAndItsCopiesLeaveTheParentAlone) {
  auto reader = subscriber(1, 4096);
  ASSERT_OK(out.create_buffer(1, 4096));
  const Runtime shared = Runtime::shared();
  Seen<int> rings;
  std::optional<Timer> timer(std::in_place, here, [&] { rings.add(1); });
  std::optional<Dialer> dialer(std::in_place, here, [](const auto&) {});
  timer->start(300ms);

  EXPECT_TRUE(holds_in_child([&] {
    EXPECT_ERROR(send(out, 1, "lost"), Errc::kInvalidArgument, "fork");
    EXPECT_ERROR(out.flush(kTimeout), Errc::kInvalidArgument, "fork");
    EXPECT_ERROR(reader->in.subscribe(2, 4096), Errc::kInvalidArgument, "fork");
    EXPECT_ERROR(reader->in.send_control_msg("lost"), Errc::kInvalidArgument, "fork");
    EXPECT_ERROR(Connection::open(listener.address(), here), Errc::kInvalidArgument, "fork");
    EXPECT_FALSE(Runtime::shared().is_inherited());
    reader->in.connection().close();
    reader.reset();
    timer.reset();
    dialer.reset();
    const rOut gone = std::move(out);
    const Listener closed = std::move(listener);
  }));

  ASSERT_OK(send(out, 1, "parent"));
  EXPECT_EQ(reader->data.await(1), Strings{"parent"});
  rings.await(1);
  EXPECT_FALSE(connect().far.error());
}

}  // namespace rocket::test
