// How many registrations, polls and buffers the transport needs. Times in the guest mean nothing.

#include <infiniband/verbs.h>

#include <algorithm>
#include <list>

#include "cards/transport/on_card.h"

namespace rocket::test {
namespace {

using Costs = CardTest;
ROCKET_TEST_IN_GUEST(Costs);

TEST_P(Costs, ManyPeersShareOnePollAndOnePoolOfReceives) {
  const std::size_t peers = sized(200, 40);
  listen(fresh_address());
  // The clients' worker has a thread of its own, so this thread's counts are the server's.
  std::vector<Peer> near(peers);
  WorkerThread clients;
  std::function<void(std::size_t)> connect_from = [&](std::size_t next) {
    clients.worker().connect(listener.address(), {network()}, [&, next](Result<Connection> made) {
      near[next].take(must(std::move(made)));
      if (next + 1 < peers) return connect_from(next + 1);
      const std::string message(2000, 'x');
      for (Peer& peer : near) must(peer->post(std::vector(40, Op::send(bytes_of(message)))));
    });
  };
  clients.run([&](Worker&) { connect_from(0); });
  std::list<Peer> far;
  const std::int64_t earlier_bytes = cards::thread_counters().receive_bytes;
  std::int64_t most_bytes = 0;
  std::uint64_t most_polls = 0;
  const auto all_arrived = [&] {
    return far.size() == peers &&
           std::ranges::all_of(far, [](const Peer& peer) { return peer.messages.size() == 40; });
  };
  for (const auto deadline = deadline_after(5 * kTimeout); !all_arrived();) {
    ASSERT_LT(Clock::now(), deadline);
    for (Connection& made : std::exchange(accepted, {})) far.emplace_back().take(std::move(made));
    const cards::Counters before = cards::thread_counters();
    server_worker.poll();
    const cards::Counters after = cards::thread_counters();
    if (far.size() == peers) most_polls = std::max(most_polls, after.polls - before.polls);
    most_bytes = std::max(most_bytes, after.receive_bytes - earlier_bytes);
  }
  clients.stop();
  fmt::print("{} peers: {} poll a turn, and at most {} of receives\n", peers, most_polls,
             format_size(most_bytes));
  EXPECT_EQ(most_polls, 1U);
  EXPECT_LE(most_bytes, peers * 24 * kKiB + kMiB);
}

TEST_P(Costs, ALongStreamAlwaysHasARequestInFlight) {
  open_on("slow");
  const std::string data = random_bytes(sized(64, 8) * kMiB);
  const RemoteRegion remote = lend(data.size());
  // The first transfer has the pool grow, and is over only once it has.
  ASSERT_OK(perform(Op::write(bytes_of(data).first(2 * kMiB), remote.at(0))));
  cards::command("reset-counters");
  const Ticket ticket = must(client->post(Op::write(bytes_of(data), remote.at(0))));
  for (const auto deadline = deadline_after(kTimeout); client->completed() < ticket;) {
    ASSERT_LT(Clock::now(), deadline);
    client_worker.poll();
  }
  fmt::print("{} through the pool: the send queue ran empty {} time\n", format_size(data.size()),
             cards::counters().send_queue_drains);
  EXPECT_LE(cards::counters().send_queue_drains, 1U);  // At the end.
  EXPECT_TRUE(text_of(region.bytes()) == data);
}

TEST_P(Costs, ABacklogOfWritesDoesNotKeepCreditsFromThePeer) {
  open_on("slow");
  const std::string data = random_bytes(kMiB);
  const RemoteRegion remote = lend(data.size());
  await_grants();
  const Ticket last = must(client->post(std::vector(32, Op::write(bytes_of(data), remote.at(0)))));
  for (int i = 0; i < 50; ++i) post(server, Op::send(bytes_of(data).first(2000)));
  await([&] { return client.messages.size() > 50; });
  EXPECT_LT(client->completed(), last / 2);
  EXPECT_OK(finish(client, last));
}

TEST_P(Costs, ARegionIsRegisteredInTheBackgroundAndThenUsedInPlace) {
  open(fresh_address());
  const RemoteRegion remote = lend(kMiB);
  const Region local = must(Region::create(kMiB));
  cards::command("reset-counters");
  const auto writes_for_one_transfer = [&] {
    const std::uint64_t before = cards::counters().requests[IBV_WR_RDMA_WRITE];
    must(perform(Op::write(local.bytes(), remote.at(0))));
    return cards::counters().requests[IBV_WR_RDMA_WRITE] - before;
  };
  EXPECT_GT(writes_for_one_transfer(), 1U);
  EXPECT_TRUE(eventually([&] { return writes_for_one_transfer() == 1; }));
  EXPECT_EQ(cards::thread_counters().slow_calls(), 0U);
}

TEST_P(Costs, ARegionThatCannotBePinnedIsCopiedAndKeepsTheConnection) {
  open(fresh_address());
  const RemoteRegion remote = lend(kMiB);
  const Region local = must(Region::create(kMiB));
  cards::command("fail-registrations 1000");
  for (const unsigned seed : {1, 2, 3}) {
    const std::string data = random_bytes(kMiB, seed);
    fill(local, data);
    ASSERT_OK(perform(Op::write(local.bytes(), remote.at(0))));
    EXPECT_TRUE(text_of(region.bytes()) == data);
  }
}

TEST_P(Costs, APinnedRegionIsNotRegisteredAgainWhenItsPeersComeAndGo) {
  listen(fresh_address());
  region = must(Region::create(kMiB, {.atomic_domain = "rxe0"}));
  ASSERT_OK(listener.pin(region, Access::kAll));
  EXPECT_ERROR(listener.pin({}, Access::kAll), Errc::kInvalidArgument);
  cards::command("reset-counters");
  for (int i = 0; i < 3; ++i) {
    Peer near;
    Peer far;
    join(near, far);
    const RemoteRegion remote = must(far->expose(region, Access::kAll));
    ASSERT_OK(perform(near, Op::write(bytes_of("x"), remote.at(0))));
    near->close();
    await([&] { return far.closed.has_value(); });
  }
  EXPECT_EQ(cards::thread_counters().slow_calls(), 0U);
}

TEST_P(Costs, APinSparesItsThreadTheRegistrationAndItsEnd) {
  open(fresh_address());
  region = must(Region::create(kMiB));
  cards::command("reset-counters");
  bool told = false;
  std::optional<RegionPin> pin = server->pin(region, Access::kWrite, [&] { told = true; });
  EXPECT_FALSE(pin->ready());
  await([&] { return told; });
  EXPECT_TRUE(pin->ready());
  EXPECT_TRUE(server->pin(region, Access::kWrite, {}).ready());
  const RemoteRegion remote = must(server->expose(region, Access::kWrite));
  EXPECT_OK(perform(Op::write(bytes_of("x"), remote.at(0))));
  server->revoke(remote);
  pin.reset();
  await([] { return cards::counters().deregistrations > 0; });
  EXPECT_EQ(cards::thread_counters().slow_calls(), 0U);
}

TEST_P(Costs, ClosingPeersThatCannotBeReachedWaitsLongForTheFirstOnly) {
  listen(fresh_address());
  std::vector<Peer> near(10);
  std::vector<Peer> far(near.size());
  for (std::size_t i = 0; i < near.size(); ++i) join(near[i], far[i]);
  // The server is not polled, so it hears nothing of this, and its goodbyes go unanswered.
  cards::command("reset-counters");
  for (Peer& peer : near) peer->close();
  ASSERT_TRUE(eventually([&] { return cards::counters().qp_destroys >= near.size(); }));
  Duration shortest = Duration::max();
  for (Peer& peer : far) {
    const auto start = Clock::now();
    peer->close();
    shortest = std::min<Duration>(shortest, Clock::now() - start);
    EXPECT_TRUE(&peer != &far.front() || shortest >= 20ms);
  }
  EXPECT_LT(shortest, 20ms);
}

}  // namespace
}  // namespace rocket::test
