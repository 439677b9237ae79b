// A child of `fork` that finds its parent's workers and connections in its hands.

#include <poll.h>
#include <sys/wait.h>

#include "pair.h"
#include "rocketnet/events.h"
#include "rocketnet/metrics.h"
#include "support/http.h"

namespace rocket::test {
namespace {

class Forked : public TransportTest {
 protected:
  void SetUp() override { pair->open(fresh_address()); }

  /// Runs `body` in a child, whose failed expectations fail the test.
  static void in_child(const std::function<void()>& body) {
    (void)std::fflush(nullptr);
    const pid_t child = ::fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      ::alarm(60);
      try {
        body();
      } catch (const std::exception& thrown) {
        ADD_FAILURE() << thrown.what();
      }
      (void)std::fflush(nullptr);
      ::_exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }

  std::unique_ptr<Pair> pair = std::make_unique<Pair>();
};
ROCKET_TEST_ON(Forked, "shm", "tcp", "tls", "rdma");

TEST_P(Forked, TheChildGetsErrorsAndTheParentsMessagesArriveOnce) {
  constexpr Errc kBad = Errc::kInvalidArgument;
  const Ticket queued = must(pair->client->post(Op::send(bytes_of("once"))));
  in_child([&] {
    EXPECT_ERROR(pair->client->post(Op::send(bytes_of("child"))), kBad, "fork");
    EXPECT_ERROR(pair->client->wait(queued, 1s), kBad, "fork");
    EXPECT_ERROR(pair->server->error(), kBad, "fork");
    pair->client->flush();
    Worker& worker = pair->client_worker;
    EXPECT_THROW(worker.poll(), Exception);
    EXPECT_ERROR(worker.poll_until([] { return false; }, 1ms), kBad, "fork");
    EXPECT_ERROR(worker.submit([] {}), kBad, "fork");
    EXPECT_ERROR(worker.listen(fresh_address(), {}), kBad, "fork");
    if (!HasFailure()) {
      EXPECT_ERROR(worker.connect(pair->listener.address()), kBad, "fork");
    }
  });
  EXPECT_OK(pair->perform(Op::send(bytes_of("parent"))));
  pair->await([&] { return pair->server.messages.size() >= 2; });
  EXPECT_EQ(pair->server.messages, (std::vector<std::string>{"once", "parent"}));
}

TEST_P(Forked, DestroyingThemInTheChildLeavesTheParentsWorking) {
  const RemoteRegion remote = pair->lend(kMiB);
  const Region source = must(Region::create(kMiB));
  EXPECT_OK(pair->perform(Op::write(source.bytes(), remote.at(0))));
  MetricsServer metrics = must(MetricsServer::start("127.0.0.1:0", {}, {}));
  Worker timed;
  auto timer = std::make_unique<Timer>(timed, [] {});
  timer->start(200ms);
  ASSERT_TRUE(timed.arm() || !timer->running());
  in_child([&] {
    pair.reset();
    timer.reset();
    metrics = {};
  });
  EXPECT_OK(pair->perform(Op::write(source.bytes(), remote.at(0))));
  EXPECT_OK(pair->perform(Op::fence()));
  EXPECT_OK(pair->dial(pair->listener.address()));
  EXPECT_EQ(fetch(metrics.url() + "/health").status, 200);
  pollfd alarm{timed.descriptor(), POLLIN, 0};
  EXPECT_TRUE(!timer->running() || ::poll(&alarm, 1, 10'000) == 1);
}

using ForkedAnew = Forked;
ROCKET_TEST_ON(ForkedAnew, "shm", "tcp", "tls");

TEST_P(ForkedAnew, TheChildsOwnWorkersWork) {
  in_child([&] {
    Pair own;
    own.open(fresh_address());
    EXPECT_OK(own.perform(Op::fence()));
  });
}

}  // namespace
}  // namespace rocket::test
