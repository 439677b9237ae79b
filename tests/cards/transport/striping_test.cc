// Connections over the guest's two devices at once.

#include "cards/transport/on_card.h"
#include "support/logs.h"

namespace rocket::test {
namespace {

class Striping : public CardTest {
 protected:
  static constexpr std::size_t kBytes = 8 * kMiB;

  static NetworkOptions both_cards() {
    NetworkOptions options = network();
    options.rdma.cards = {second_card(), rdma_host()};
    return options;
  }

  static std::uint64_t written_on(const char* card) {
    return cards::counters().traffic(card).write_bytes;
  }

  /// Opens `client` and `server` afresh, and returns once transfers are being striped.
  RemoteRegion open_striped() {
    client = {};
    server = {};
    cards::command("restore");
    listen(fresh_address(), {both_cards()});
    join(client, server, {both_cards()});
    const RemoteRegion remote = lend(kBytes);
    const std::string zeros(256 * kKiB, '\0');
    cards::command("reset-counters");
    EXPECT_TRUE(eventually([&] {
      return perform(Op::write(bytes_of(zeros), remote.at(0))) && written_on("rxe1") > 0;
    }));
    cards::command("reset-counters");
    return remote;
  }

  /// Fails a card once the client has posted part of `ticket`'s transfer on it.
  void fail_in_mid_transfer(const char* card, Ticket ticket) {
    const auto traffic = [&] {
      const cards::DeviceTraffic moved = cards::counters().traffic(card);
      return moved.read_bytes + moved.write_bytes;
    };
    for (const auto deadline = deadline_after(kTimeout); traffic() < kMiB;) {
      ASSERT_LT(Clock::now(), deadline);
      client_worker.poll();
    }
    ASSERT_LT(client->completed(), ticket);
    cards::command(std::string("fail-device ") + card);
  }
};
ROCKET_TEST_IN_GUEST(Striping);

TEST_P(Striping, ALargeTransferUsesBothCardsAndKeepsItsPlaceInTheOrder) {
  const RemoteRegion remote = open_striped();
  const std::string stale = random_bytes(kBytes, 1);
  const std::string data = random_bytes(kBytes - 3, 2);
  std::string copy(kBytes, '-');
  const std::string expected = "new" + data;
  server.after_event = [&] { EXPECT_TRUE(text_at(region, 3, data.size()) == data); };
  const std::array batch{
      Op::write(bytes_of(stale), remote.at(0)), Op::write_with_imm(bytes_of(data), remote.at(3), 7),
      Op::write(bytes_of("new"), remote.at(0)), Op::read(writable(copy), remote.at(0))};
  ASSERT_OK(finish(client, must(client->post(batch))));
  await([&] { return !server.notices.empty(); });
  EXPECT_EQ(server.notices, (std::vector<Peer::Notice>{{7, data.size()}}));
  EXPECT_TRUE(copy == expected);
  for (const char* card : {"rxe0", "rxe1"}) {
    EXPECT_GT(written_on(card), kBytes / 2) << card;
    EXPECT_GT(cards::counters().traffic(card).read_bytes, kBytes / 4) << card;
  }
}

TEST_P(Striping, AWriteIsCompleteOnlyOnceEachCardHasBeenReadFrom) {
  const RemoteRegion remote = open_striped();
  ASSERT_OK(perform(Op::write(bytes_of(random_bytes(kMiB)), remote.at(0))));
  for (const char* card : {"rxe0", "rxe1"}) {
    EXPECT_EQ(cards::counters().traffic(card).read_bytes, 8U) << card;
  }

  // So is a small write, before another card may touch the same bytes.
  ASSERT_OK(perform(Op::write(bytes_of("small"), remote.at(0))));
  cards::command("reset-counters");
  std::string copy(kMiB, '-');
  ASSERT_OK(perform(Op::read(writable(copy), remote.at(0))));
  const cards::Counters counted = cards::counters();
  EXPECT_EQ(counted.traffic("rxe0").read_bytes + counted.traffic("rxe1").read_bytes, kMiB + 8);
}

TEST_P(Striping, AWriteCarriesOnWhicheverCardFails) {
  for (const char* card : {"rxe1", "rxe0"}) {
    SCOPED_TRACE(card);
    const RemoteRegion remote = open_striped();
    const LogCapture log;
    const std::string data = random_bytes(kBytes, card[3]);
    const Ticket ticket = must(client->post(Op::write_with_imm(bytes_of(data), remote.at(0), 7)));
    post(client, Op::send(bytes_of("after")));
    fail_in_mid_transfer(card, ticket);
    ASSERT_OK(finish(client, ticket));
    await([&] { return !server.messages.empty() || server.closed; });
    EXPECT_TRUE(text_of(region.bytes()) == data);
    EXPECT_EQ(server.notices, (std::vector<Peer::Notice>{{7, kBytes}}));
    EXPECT_EQ(server.messages, std::vector<std::string>{"after"});
    EXPECT_CONTAINS(log.text(), "going on with one card fewer");
    EXPECT_OK(perform(Op::write(bytes_of("new region"), lend(4096).at(0))));
  }
}

TEST_P(Striping, AReadCarriesOnWhicheverCardFails) {
  for (const char* card : {"rxe1", "rxe0"}) {
    const RemoteRegion remote = open_striped();
    const std::string data = random_bytes(kBytes, card[3]);
    fill(region, data);
    std::string copy(kBytes, '-');
    const Ticket ticket = must(client->post(Op::read(writable(copy), remote.at(0))));
    fail_in_mid_transfer(card, ticket);
    ASSERT_OK(finish(client, ticket));
    EXPECT_TRUE(copy == data) << card;
  }
}

TEST_P(Striping, MessagesArriveOnceAndInOrderAcrossTheFailureOfTheirCard) {
  cards::set_profiles("slow");  // Sends are then delivered well before they are seen to complete.
  open_striped();
  std::vector<std::string> sent;
  for (std::size_t i = 0; i < 120; ++i) {
    sent.push_back(random_bytes(i * 97 % 5000, i));
    post(client, Op::send(bytes_of(sent.back())));
    post(server, Op::send(bytes_of(sent.back())));
    if (i != 60) continue;
    client->flush();
    server->flush();
    cards::command("fail-device rxe0");
  }
  await([&] { return client.messages.size() + server.messages.size() >= 240 || client.closed; });
  EXPECT_TRUE(client.messages == sent);
  EXPECT_TRUE(server.messages == sent);
}

TEST_P(Striping, WhatCannotSafelyBeRepeatedEndsTheConnection) {
  const RemoteRegion remote = open_striped();
  cards::command("fail-device rxe0");
  const std::array batch{Op::write(bytes_of("the first"), remote.at(0)),
                         Op::write(bytes_of("the second"), remote.at(0))};
  const Ticket ticket = must(client->post(batch));
  client->flush();
  EXPECT_ERROR(finish(client, ticket), Errc::kPeerLost, "could not safely be repeated");
}

TEST_P(Striping, AtomicsEndWithTheCardThatPerformedThem) {
  const RemoteRegion remote = open_striped();
  const LogCapture log;
  cards::command("fail-device rxe0");
  await([&] { return log.has("one card fewer"); });
  ASSERT_OK(perform(Op::fence()));
  std::uint64_t previous = 0;
  EXPECT_ERROR(perform(Op::fetch_add(remote.at(0), 1, previous)), Errc::kPeerLost, "atomics");
}

TEST_P(Striping, AGoodbyeGivesItsReason) {
  open_striped();
  client->close({Errc::kLimit, "enough"});
  await([&] { return server.closed.has_value(); });
  EXPECT_ERROR(server.closed, Errc::kLimit, "enough");
}

TEST_P(Striping, AMistakeEndsEveryPath) {
  const RemoteRegion remote = open_striped();
  const std::string data(kMiB, 'x');
  EXPECT_ERROR(perform(Op::write(bytes_of(data), remote.at(kBytes - kMiB + 1))),
               Errc::kRemoteAccess);
  await([&] { return server.closed.has_value(); });
}

TEST_P(Striping, TheLossOfBothCardsEndsTheConnection) {
  open_striped();
  cards::command("break-connections");
  await([&] { return client.closed && server.closed; });
  EXPECT_ERROR(client.closed, Errc::kPeerLost);
}

TEST_P(Striping, AStaleRequestIsRepeatedThoughAnotherCardIsUnusable) {
  listen(fresh_address());
  NetworkOptions options = network();
  options.rdma.cards = {"203.0.113.1", rdma_host()};  // No interface has the first.
  cards::command("reject-connects 2 10");
  EXPECT_OK(dial(listener.address(), {options}));
}

TEST_P(Striping, ACallerDialsFromTheCardThatItIsGiven) {
  listen("rdma://" + second_card() + ":0");
  NetworkOptions options = network();
  options.rdma.cards = {rdma_host(), second_card()};
  join(client, server, {options});
  EXPECT_EQ(client->atomic_domain(), "rxe1");
  EXPECT_CONTAINS(server->peer(), second_card());

  options.rdma.cards = {"203.0.113.1"};  // No interface has it.
  const auto refused = dial(listener.address(), {options});
  ASSERT_FALSE(refused);
  EXPECT_CONTAINS(refused.error().message(), "from 203.0.113.1");
}

}  // namespace
}  // namespace rocket::test
