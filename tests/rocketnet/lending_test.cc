// Over loopback, tcp:// sends the pages of a large write or read by reference.

#include <algorithm>
#include <array>
#include <csignal>

#include "pair.h"

namespace rocket::test {
namespace {

class Lending : public ConnectedTest {
 protected:
  static constexpr std::size_t kBytes = 64 * kKiB;  // The least that is lent.

  Region source = must(Region::create(kBytes));
};
ROCKET_TEST_ON(Lending, "tcp");

TEST_P(Lending, AnUnconfirmedWriteKeepsItsSourceUntilThePeerHasReadIt) {
  const RemoteRegion target = lend(kBytes);
  const std::string bytes = random_bytes(kBytes);
  fill(source, bytes);
  const Ticket ticket = post(client, Op::write(source.bytes(), target.at(0)).unconfirmed());
  for (int i = 0; i < 100; ++i) client_worker.poll();
  EXPECT_LT(client->completed(), ticket);

  ASSERT_OK(finish(client, ticket));
  std::ranges::fill(source.bytes(), std::byte{0});
  EXPECT_TRUE(text_at(region, 0, kBytes) == bytes);
}

TEST_P(Lending, ASourceThatIsReusedAfterClosingIsNeverAnnounced) {
  const RemoteRegion target = lend(kBytes);
  // The first write opens the windows, so that all of the second is in the peer's socket.
  ASSERT_OK(perform(Op::write(source.bytes(), target.at(0))));
  must(client->post(Op::write_with_imm(source.bytes(), target.at(0), 1)));
  must(client->post(Op::send(bytes_of("it has landed"))));
  client->flush();
  client->close();
  std::ranges::fill(source.bytes(), std::byte{'x'});

  await([&] { return server.closed.has_value(); });
  EXPECT_EQ(server.closed->code(), Errc::kPeerLost);
  EXPECT_TRUE(server.notices.empty());
  EXPECT_TRUE(server.messages.empty());
}

TEST_P(Lending, AReadOfMemoryThatIsReusedAfterClosingFails) {
  const RemoteRegion target = lend(kBytes);
  const std::string bytes = random_bytes(kBytes);
  fill(region, bytes);
  ASSERT_OK(perform(Op::read(source.bytes(), target.at(0))));
  EXPECT_TRUE(text_at(source, 0, kBytes) == bytes);

  const Ticket ticket = post(client, Op::read(source.bytes(), target.at(0)));
  client->flush();
  idle_for(std::chrono::milliseconds(50), {&server_worker});
  server->close();
  std::ranges::fill(region.bytes(), std::byte{'x'});
  await([&] { return client.closed.has_value(); });
  EXPECT_LT(client->completed(), ticket);
}

TEST_P(Lending, WritesThatOverfillTheSocketArriveWholeAndInOrder) {
  constexpr std::uint32_t kWrites = 64;
  constexpr std::size_t kStride = 300 * kKiB + 1;
  source = must(Region::create(kWrites * kStride));
  const RemoteRegion target = lend(source.size());
  fill(source, random_bytes(source.size()));
  std::vector<Peer::Notice> expected;
  for (std::uint32_t i = 0; i < kWrites; ++i) {
    // Lent ones, between copied ones of both kinds.
    const std::size_t size = std::array<std::size_t, 4>{kStride, kStride, 100, 5000}[i % 4];
    const Bytes from = source.bytes().subspan(i * kStride, size);
    must(client->post(Op::write_with_imm(from, target.at(i * kStride), i)));
    client->flush();
    expected.push_back({i, size});
  }
  ASSERT_OK(perform(Op::fence()));
  EXPECT_EQ(server.notices, expected);
  for (const auto [i, size] : expected) {
    EXPECT_TRUE(text_at(region, i * kStride, size) == text_at(source, i * kStride, size)) << i;
  }
}

TEST_P(Lending, APeerThatHasGoneRaisesNoSignal) {
  const auto handler = std::signal(SIGPIPE, SIG_DFL);
  source = must(Region::create(32 * kMiB));
  const RemoteRegion target = lend(source.size());
  server->close();
  const Ticket ticket = must(client->post(Op::write(source.bytes(), target.at(0))));
  client->flush();
  EXPECT_FALSE(finish(client, ticket));
  (void)std::signal(SIGPIPE, handler);
}

}  // namespace
}  // namespace rocket::test
