// Workers that sleep, wake one another, and live in another program's loop.

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <list>

#include "base/system.h"
#include "core/spin_history.h"
#include "pair.h"
#include "rocketnet/events.h"

namespace rocket::test {
namespace {

/// Returns each message, and lends every caller the same region.
class EchoServer {
 public:
  EchoServer(const std::string& address, WaitPolicy wait) : thread_({.wait = wait}) {
    thread_.run([&](Worker& worker) {
      listener_ = must(worker.listen(address, [this](Connection made) { welcome(std::move(made)); },
                                     {network_options()}));
    });
  }
  ~EchoServer() { thread_.stop(); }
  [[nodiscard]] const std::string& address() const { return listener_.address(); }

 private:
  void welcome(Connection made) {
    Peer& peer = peers_.emplace_back();
    peer.take(std::move(made));
    peer.after_event = [&peer] { must(peer->post(Op::send(bytes_of(peer.messages.back())))); };
    if (!region_)
      region_ = must(Region::create(4 * kKiB, {.atomic_domain = peer->atomic_domain()}));
    const RemoteRegion remote = must(peer->expose(region_, Access::kAll));
    must(peer->post(Op::send(std::as_bytes(std::span(&remote, 1)))));
  }

  WorkerThread thread_;
  Listener listener_;
  Region region_;
  std::list<Peer> peers_;
};

/// Waits for the region that an `EchoServer` lends.
RemoteRegion await_loan(Worker& worker, const Peer& peer) {
  must(worker.poll_until([&] { return !peer.messages.empty(); }, kTimeout));
  RemoteRegion remote;
  std::memcpy(static_cast<void*>(&remote), peer.messages.front().data(), sizeof remote);
  return remote;
}

/// Drives `worker` only as another loop would. False if a wake-up was lost.
bool embed(Worker& worker, const std::function<bool()>& done) {
  for (;;) {
    while (!done() && !worker.arm()) worker.poll();
    if (done()) return true;
    pollfd watched{worker.descriptor(), POLLIN, 0};
    if (::poll(&watched, 1, static_cast<int>(kTimeout / 1ms)) == 0) return false;
    worker.poll();
  }
}

using Threads = TransportTest;
ROCKET_TEST_ON_ALL(Threads);

// In these two, a lost wake-up would wait for the next tick, and so many of them exceed the
// deadline.
constexpr std::size_t kRounds = 1000;

TEST_P(Threads, SleepingWorkersNeverMissAWakeUp) {
  const EchoServer server(fresh_address(), WaitPolicy::kSleep);
  Worker worker({.wait = WaitPolicy::kSleep});
  Peer peer;
  peer.take(must(worker.connect(server.address(), {network()})));
  peer.after_event = [&] {
    // Now and then one that fills the connection, so that the sender sleeps too.
    const std::string message(peer.messages.size() % 250 == 0 ? 600 * kKiB : 8, 'x');
    must(peer->post(Op::send(bytes_of(message))));
  };
  EXPECT_OK(worker.poll_until([&] { return peer.messages.size() > kRounds; }, kTimeout));
}

TEST_P(Threads, AWorkerRunsInsideAnotherLoop) {
  const EchoServer server(fresh_address(), WaitPolicy::kAdaptive);
  Worker worker;
  Peer peer;
  peer.after_event = [&] { must(peer->post(Op::send(bytes_of("again")))); };
  worker.connect(server.address(), {network()},
                 [&](Result<Connection> made) { peer.take(must(std::move(made))); });
  const auto deadline = deadline_after(kTimeout);
  EXPECT_TRUE(
      embed(worker, [&] { return peer.messages.size() > kRounds || Clock::now() > deadline; }));
  EXPECT_GT(peer.messages.size(), kRounds);
}

TEST_P(Threads, ClientsOnSeveralThreadsShareARegionAndLoseNoUpdate) {
  if (scheme() == "rdma" && !card_has_atomics()) GTEST_SKIP() << "the card has no atomics";
  constexpr std::size_t kEach = 200;
  const EchoServer server(fresh_address(), WaitPolicy::kAdaptive);
  std::vector<std::uint64_t> seen(4 * kEach);
  const Region shared = must(Region::create(32 * kKiB));
  const auto client = [&](std::size_t first) {
    Worker worker;
    Peer peer;
    peer.take(must(worker.connect(server.address(), {network()})));
    EXPECT_OK(peer->expose(shared, Access::kRead));
    const RemoteRegion remote = await_loan(worker, peer);
    for (std::uint64_t& previous : std::span(seen).subspan(first, kEach)) {
      ASSERT_OK(peer->wait(must(peer->post(Op::fetch_add(remote.at(0), 1, previous))), kTimeout));
    }
  };
  {
    std::vector<std::jthread> clients;
    for (std::size_t first = 0; first < seen.size(); first += kEach)
      clients.emplace_back(client, first);
  }
  std::sort(seen.begin(), seen.end());
  for (std::size_t i = 0; i < seen.size(); ++i) ASSERT_EQ(seen[i], i);
}

#ifndef NDEBUG
TEST(ThreadOwnershipDeathTest, AConnectionMayChangeThreadsOnlyWhileItsWorkerIsNotPolled) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  Pair pair;
  pair.open("tcp://127.0.0.1:0");
  const auto post_from_another_thread = [&] {
    std::jthread([&] { EXPECT_OK(pair.client->post(Op::fence())); }).join();
  };
  post_from_another_thread();
  ASSERT_OK(pair.client_worker.submit(post_from_another_thread));
  EXPECT_DEATH(pair.client_worker.poll(), "polled_by_another_thread");
}
#endif

TEST(Spins, AreRareWhileTheyFailAndReturnOnceOneSucceeds) {
  internal::SpinHistory record;
  const auto spins_in = [&](int waits, bool they_succeed) {
    int spins = 0;
    for (int i = 0; i < waits; ++i) {
      if (!record.should_spin()) continue;
      ++spins;
      record.note_spin(they_succeed);
    }
    return spins;
  };
  EXPECT_EQ(spins_in(4, false), 4);
  EXPECT_LT(spins_in(1000, false), 40);
  EXPECT_GT(spins_in(32, true), 0);
  EXPECT_EQ(spins_in(100, true), 100);
  record.note_sleep(std::chrono::seconds(1));
  EXPECT_EQ(spins_in(100, true), 0);
}

// In each round, two clients write its number in a word of their own and then read the other's.
// Even x86 would let the reads go first, and then both could miss the other's write.
TEST(SharedMemory, AWriteTakesEffectBeforeTheReadThatFollowsIt) {
  constexpr std::uint64_t kRaces = 100'000;
  constexpr std::size_t kApart = 256;
  const EchoServer server(fresh_address("shm"), WaitPolicy::kSleep);
  std::array<std::vector<bool>, 2> missed{std::vector<bool>(kRaces), std::vector<bool>(kRaces)};
  const auto client = [&](std::size_t self) {
    Worker worker;
    Peer peer;
    peer.take(must(worker.connect(server.address(), {network_options()})));
    const RemoteRegion remote = await_loan(worker, peer);
    std::uint64_t round = 0;
    std::uint64_t seen = 0;
    const std::array batch{
        Op::write(std::as_bytes(std::span(&round, 1)), remote.at(self * kApart)),
        Op::read(std::as_writable_bytes(std::span(&seen, 1)), remote.at((1 - self) * kApart))};
    // Rounds pass only while both have a core, so a busy machine runs fewer.
    const auto deadline = deadline_after(2s);
    for (round = 1; round < kRaces && Clock::now() < deadline; ++round) {
      must(peer->post(batch));
      missed[self][round] = seen < round;
      while (seen < round && Clock::now() < deadline) must(peer->post(batch[1]));
    }
  };
  {
    const std::jthread first(client, 0);
    const std::jthread second(client, 1);
  }
  for (std::uint64_t round = 1; round < kRaces; ++round) {
    ASSERT_FALSE(missed[0][round] && missed[1][round]) << "in round " << round;
  }
}

TEST(Tasks, FromManyThreadsAllRunInEachThreadsOrder) {
  for (const WaitPolicy wait : {WaitPolicy::kAdaptive, WaitPolicy::kBusy, WaitPolicy::kSleep}) {
    WorkerThread thread({.wait = wait});
    std::array<int, 3> counts{};
    {
      std::vector<std::jthread> submitters;
      for (int& count : counts) {
        submitters.emplace_back([&thread, &count] {
          for (int i = 0; i < 2000; ++i) {
            must(thread.worker().submit([&count, i] { count += count == i ? 1 : 0; }));
          }
        });
      }
    }
    thread.run([](Worker&) {});
    EXPECT_EQ(counts, (std::array{2000, 2000, 2000}));
  }
}

TEST(Tasks, AreBoundedAndOutliveOneThatThrows) {
  Worker worker;
  std::size_t ran = 0;
  ASSERT_OK(worker.submit([] { throw std::runtime_error("first"); }));
  for (int i = 1; i < 65536; ++i) ASSERT_OK(worker.submit([&] { ++ran; }));
  EXPECT_ERROR(worker.submit([] {}), Errc::kWouldBlock);
  EXPECT_THROW(worker.poll(), std::runtime_error);
  worker.poll();
  EXPECT_EQ(ran, 65535U);
}

TEST(Tasks, LeftByOneThatThrewEndWithTheirWorker) {
  const auto captured = std::make_shared<int>();
  Listener survivor;  // It keeps what stands behind the worker.
  {
    Worker worker;
    survivor = must(worker.listen(fresh_address("shm"), {}));
    ASSERT_OK(worker.submit([] { throw std::runtime_error("first"); }));
    ASSERT_OK(worker.submit([captured] {}));
    EXPECT_THROW(worker.poll(), std::runtime_error);
  }
  EXPECT_EQ(captured.use_count(), 1);
}

TEST(Embedding, TheDescriptorAnnouncesTimersWatchesAndTasks) {
  Worker worker;
  int events = 0;
  Timer timer(worker, [&] { ++events; });
  timer.start(5ms);
  EXPECT_TRUE(embed(worker, [&] { return events == 1; }));

  const internal::Fd counter(::eventfd(0, EFD_CLOEXEC));
  std::optional<Watch> watch;
  watch.emplace(worker, counter.get(), [&](Readiness ready) {
    events += ready.readable ? 1 : 0;
    watch.reset();
  });
  const std::jthread other([&] {
    std::this_thread::sleep_for(10ms);
    ::eventfd_write(counter.get(), 1);
    std::this_thread::sleep_for(10ms);
    must(worker.submit([&] { ++events; }));
  });
  EXPECT_TRUE(embed(worker, [&] { return events == 3; }));
}

TEST(Timers, FireInOrderOnceAndNotWhenCancelled) {
  Worker worker;
  std::string fired;
  Timer late(worker, [&] { fired += 'l'; });
  Timer cancelled(worker, [&] { fired += 'c'; });
  Timer never(worker, [&] { fired += 'n'; });
  std::optional<Timer> early;
  early.emplace(worker, [&] {
    early.reset();
    fired += 'e';
  });
  const auto start = Clock::now();
  never.start(Duration::max());
  late.start(1ms);
  early->start(2ms);
  late.start(20ms);
  cancelled.start(1ms);
  cancelled.cancel();
  ASSERT_OK(worker.poll_until([&] { return !late.running(); }, Duration::max()));
  EXPECT_GE(Clock::now() - start, 20ms);
  EXPECT_EQ(fired, "el");
  EXPECT_EQ(worker.poll(1ms), 0U);
}

}  // namespace
}  // namespace rocket::test
