// Peers in other processes that stop, die or vanish.

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "base/codec.h"
#include "pair.h"
#include "support/process.h"

namespace rocket::test {
namespace {

/// Lends each caller a region, whose key is its first message, and answers "count" with the number
/// of messages before it.
struct ZeroCopySender final : ConnectionHandler {
  explicit ZeroCopySender(Connection made) : connection(std::move(made)) {
    connection.set_handler(this);
    const Region region = must(Region::create(kMiB, {.atomic_domain = connection.atomic_domain()}));
    must(
        connection.post(Op::send(internal::encode(must(connection.expose(region, Access::kAll))))));
  }
  void on_message(Bytes message) override {
    if (text_of(message) == "count")
      must(connection.post(Op::send(bytes_of(std::to_string(count)))));
    if (text_of(message) == "fork") fork_a_sleeper();
    ++count;
  }
  void on_closed(const Error& why) override { fmt::print("closed: {}\n", why.message()); }

  /// It holds every descriptor for as long as the test holds standard input.
  static void fork_a_sleeper() {
    if (::fork() != 0) return fmt::print("forked\n");
    char byte = 0;
    ::_exit(static_cast<int>(::read(STDIN_FILENO, &byte, 1)));
  }

  Connection connection;
  std::size_t count = 0;
};

ROCKET_ROLE(lender) {
  Worker worker;
  std::list<ZeroCopySender> lenders;
  const Listener listener = must(worker.listen(
      arguments.at(0), [&](Connection made) { lenders.emplace_back(std::move(made)); },
      {network_options()}));
  fmt::print("listening on {}\n", listener.address());
  for (;;) worker.poll(1h);
}

/// The caller of a `lender`.
struct Borrower {
  void connect(const std::string& address, Duration stall_after = 5s, Duration dead_after = 15s) {
    ConnectOptions options{network_options()};
    options.network.stall_after = stall_after;
    options.network.dead_after = dead_after;
    peer.take(must(worker.connect(address, options)));
    must(worker.poll_until([&] { return !peer.messages.empty(); }, kTimeout));
    Bytes key = bytes_of(peer.messages.front());
    remote = internal::take<RemoteRegion>(key).value();
  }

  /// Returns how many messages it took.
  std::size_t fill_the_connection() {
    const std::string body(16 * kKiB, 'x');
    std::size_t sent = 0;
    const auto takes_one = [&] { return peer->post(Op::send(bytes_of(body))).has_value(); };
    while (sent < 8192 && eventually(takes_one, {&worker}, 100ms)) ++sent;
    return sent;
  }

  Result<void> perform(const Op& op) {
    return peer->post(op).and_then([&](Ticket ticket) { return peer->wait(ticket, kTimeout); });
  }

  bool await(const std::function<bool()>& condition, Duration timeout = kTimeout) {
    return eventually(condition, {&worker}, timeout);
  }

  Worker worker;
  Peer peer;
  RemoteRegion remote;
};

class Liveness : public TransportTest, public Borrower {
 protected:
  Process lender{role("lender", {fresh_address()})};
  std::string address = lender.await_line("listening on ");
};
ROCKET_TEST_ON(Liveness, "shm", "tcp", "tls", "rdma", "srdma");

TEST_P(Liveness, AStoppedPeerIsStalledButNotDeadAndLosesNothing) {
  connect(address, 500ms, 1s);
  lender.stop();
  if (peer->one_sided()) {
    std::uint64_t previous = 1;
    std::string copy(2, '-');
    EXPECT_OK(perform(Op::write(bytes_of("on"), remote.at(8))));
    EXPECT_OK(perform(Op::read(writable(copy), remote.at(8))));
    EXPECT_OK(
        perform(peer->has_atomics()
                    ? Op::compare_swap(remote.at(0), 0, 5, previous)
                    : Op::read(std::as_writable_bytes(std::span(&previous, 1)), remote.at(0))));
    EXPECT_EQ(std::pair(copy, previous), std::pair(std::string("on"), std::uint64_t{0}));
  }
  const std::size_t sent = fill_the_connection();
  ASSERT_TRUE(await([&] { return !peer.stalls.empty() && peer.stalls.back(); }));
  idle_for(scheme() == "tcp" ? 4s : 1s, {&worker});  // Well past `dead_after`.
  EXPECT_TRUE(peer->stalled());
  ASSERT_FALSE(peer.closed) << peer.closed->message();

  lender.resume();
  ASSERT_TRUE(await([&] { return peer->post(Op::send(bytes_of("count"))).has_value(); }));
  ASSERT_TRUE(await([&] { return peer.messages.size() == 2 && !peer.stalls.back(); }));
  EXPECT_EQ(peer.messages.back(), std::to_string(sent));
}

TEST_P(Liveness, AnIdlePeerAnswersProbesAndSleepsBetweenThem) {
  connect(address, 2s);
  ASSERT_OK(perform(Op::fence()));
  idle_for(500ms, {&worker});
  const Duration before = lender.cpu_time();
  idle_for(2500ms, {&worker});
  EXPECT_FALSE(peer->stalled());
  EXPECT_LT(lender.cpu_time() - before, 500ms);  // One that spun would take five times this.
  EXPECT_EQ(peer->counters().sends, 0U);
}

TEST_P(Liveness, AKilledPeerIsReportedWithinTwoSecondsToAnIdleConnection) {
  connect(address);
  lender.kill();
  EXPECT_TRUE(await([&] { return peer.closed.has_value(); }, 2s));
  EXPECT_ERROR(peer.closed, Errc::kPeerLost, "died");
}

TEST_P(Liveness, AKilledPeerFailsAFullConnectionWithinTwoSeconds) {
  connect(address);
  lender.stop();
  const std::size_t sent = fill_the_connection();
  lender.kill();
  EXPECT_ERROR(peer->wait(sent, 2s), Errc::kPeerLost);
}

TEST_P(Liveness, NoReadSucceedsOnTheMemoryOfADeadPeer) {
  connect(address);
  lender.kill();
  std::string copy(8, '-');
  EXPECT_ERROR(perform(Op::read(writable(copy), remote.at(0))), Errc::kPeerLost);
}

using SharedMemoryLiveness = Liveness;
ROCKET_TEST_ON(SharedMemoryLiveness, "shm");

TEST_P(SharedMemoryLiveness, AForkedChildDoesNotHideItsParentsDeath) {
  connect(address);
  ASSERT_OK(perform(Op::send(bytes_of("fork"))));
  lender.await_line("forked");
  lender.kill();
  EXPECT_TRUE(await([&] { return peer.closed.has_value(); }, 2s));
  EXPECT_ERROR(peer.closed, Errc::kPeerLost);
}

/// Runs in a network namespace of its own, and puts a lender in another. Then the lender's address
/// is taken away, so that its host drops everything without a word.
ROCKET_ROLE(vanishing_host) {
  Arguments words = role("lender", {"tcp://0.0.0.0:7000"});
  words.insert(words.begin(), {"unshare", "--net"});
  Process lender(words);
  lender.await_line("listening on ");
  const auto configure = [&](const std::string& script) {
    const Outcome outcome =
        run({"sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; far=\"nsenter -n -t $0\"; " + script,
             std::to_string(lender.id())});
    if (outcome.status != 0) throw std::runtime_error("no namespaces: " + outcome.errors);
  };
  configure(
      "ip link add near type veth peer name far netns $0;"
      "ip address add 192.0.2.1/24 dev near; ip link set near up;"
      "$far ip address add 192.0.2.2/24 dev far; $far ip link set far up");

  std::array<Borrower, 3> borrowers;
  auto& [idle, sending, blocked] = borrowers;
  for (Borrower& each : borrowers) each.connect("tcp://192.0.2.2:7000", 500ms, 1s);
  lender.stop();
  blocked.fill_the_connection();
  configure("$far ip address flush dev far");
  must(sending.peer->post(Op::send(bytes_of("anyone?"))));
  const auto all_ended = [&] {
    return std::ranges::all_of(borrowers, [](Borrower& it) { return it.peer.closed.has_value(); });
  };
  (void)eventually(all_ended, {&idle.worker, &sending.worker, &blocked.worker}, 45s);
  for (Borrower& each : borrowers) {
    fmt::print("{} ",
               each.peer.closed && each.peer.closed->code() == Errc::kPeerLost ? "lost" : "open");
  }
  return 0;
}

TEST(VanishedHost, IsNoticedByAnIdleASendingAndABlockedTcpConnection) {
  Arguments words = role("vanishing_host");
  words.insert(words.begin(), {"unshare", "--map-root-user", "--net"});
  const Outcome outcome = run(words);
  if (outcome.errors.starts_with("unshare:") || contains(outcome.errors, "no namespaces")) {
    GTEST_SKIP() << "this host lets us make no network: " << outcome.errors;
  }
  EXPECT_EQ(outcome.output, "lost lost lost ") << outcome.errors;
}

}  // namespace
}  // namespace rocket::test
