// The promises of rocketnet/connection.h, on every transport.

#include <algorithm>

#include "pair.h"

namespace rocket::test {
namespace {

using Contract = ConnectedTest;
ROCKET_TEST_ON(Contract, "shm", "tcp", "tls", "sim", "rdma", "srdma");

/// Both sides of each size at which some transport changes its method.
constexpr std::array<std::size_t, 16> kSizes{0,    1,    7,    8,     9,     220,   221,   1024,
                                             1025, 2040, 2041, 16384, 16385, 65536, 65537, 300001};

TEST_P(Contract, MessagesOfEverySizeArriveWholeAndInOrderBothWays) {
  std::vector<std::string> sent;
  for (const std::size_t bytes : kSizes) sent.push_back(random_bytes(bytes, bytes));
  sent.push_back(random_bytes(kMaxSendBytes));
  for (const std::string& message : sent) {
    const Bytes bytes = bytes_of(message);
    post(client, Op::send(bytes));
    post(server, Op::send(bytes.first(bytes.size() / 3), bytes.subspan(bytes.size() / 3)));
  }
  await([&] { return client.messages.size() + server.messages.size() == 2 * sent.size(); });
  EXPECT_TRUE(server.messages == sent);
  EXPECT_TRUE(client.messages == sent);
}

TEST_P(Contract, WritesAndReadsOfEverySizeTouchExactlyTheirBytes) {
  const RemoteRegion remote = lend(kSizes.back() + 16);
  for (const std::size_t bytes : kSizes) {
    SCOPED_TRACE(bytes);
    std::memset(region.data(), '.', region.size());
    const std::string data = random_bytes(bytes, bytes);
    ASSERT_OK(perform(Op::write(bytes_of(data), remote.at(3))));
    EXPECT_TRUE(text_at(region, 0, bytes + 6) == "..." + data + "...");

    std::string copy(bytes + 2, '-');
    ASSERT_OK(perform(Op::read(writable(copy).subspan(1, bytes), remote.at(3))));
    EXPECT_TRUE(copy == "-" + data + "-");
  }
}

TEST_P(Contract, AtomicsReturnTheWordAsItWas) {
  if (atomics_are_refused()) return;
  const RemoteAddress word = lend(4096).at(4088);
  constexpr std::uint64_t kValue = 0x1122334455667788;
  std::uint64_t previous = 1;
  ASSERT_OK(perform(Op::compare_swap(word, 0, kValue, previous)));
  EXPECT_EQ(previous, 0U);
  ASSERT_OK(perform(Op::compare_swap(word, 0, 5, previous)));
  EXPECT_EQ(previous, kValue);
  ASSERT_OK(perform(Op::fetch_add(word, ~std::uint64_t{0}, previous)));
  EXPECT_EQ(previous, kValue);
  std::memcpy(&previous, region.data() + word.offset, sizeof previous);
  EXPECT_EQ(previous, kValue - 1);
}

TEST_P(Contract, AWriteLargerThanADevicesMessageArrivesAsOne) {
  const std::string data = random_bytes(8 * kMiB + 4097);
  const RemoteRegion remote = lend(data.size());
  const Region local = must(Region::create(data.size()));
  fill(local, data);
  server.after_event = [&] { EXPECT_TRUE(text_at(region, 0, data.size()) == data); };
  ASSERT_OK(perform(Op::write_with_imm(local.bytes().first(data.size()), remote.at(0), 7)));
  await([&] { return !server.notices.empty(); });
  EXPECT_EQ(server.notices, (std::vector<Peer::Notice>{{7, data.size()}}));

  std::memset(local.data(), 0, local.size());
  ASSERT_OK(perform(Op::read(local.bytes(), remote.at(0))));
  EXPECT_TRUE(text_at(local, 0, data.size()) == data);
}

TEST_P(Contract, ANotificationFollowsEveryWriteBeforeIt) {
  constexpr std::size_t kRounds = 150;
  constexpr std::size_t kBytes = 3000;
  const std::string data = random_bytes(kRounds * kBytes);
  const RemoteRegion remote = lend(data.size());
  std::size_t seen = 0;
  server.after_event = [&] {
    EXPECT_TRUE(text_at(region, seen * kBytes, kBytes) == data.substr(seen * kBytes, kBytes));
    EXPECT_EQ(server.notices.size(), ++seen / 2);
  };
  for (std::uint32_t i = 0; i < kRounds; ++i) {
    const Bytes part = bytes_of(data).subspan(i * kBytes, kBytes);
    post(client, Op::write(part, remote.at(i * kBytes)).unconfirmed());
    post(client, i % 2 == 0 ? Op::send({}) : Op::write_with_imm({}, remote.at(0), ~i));
  }
  await([&] { return seen == kRounds; });
  EXPECT_EQ(server.notices.back(), (Peer::Notice{~std::uint32_t{kRounds - 1}, 0}));
}

TEST_P(Contract, ReadsAndAtomicsSeeTheWritesBeforeThemInABatch) {
  const RemoteRegion remote = lend(8192);
  for (std::uint64_t round = 1; round <= 20; ++round) {
    const std::string stale = random_bytes(5000, ~round);
    const std::string data = random_bytes(5000, round);
    std::string copy(data.size(), '-');
    std::uint64_t previous = 0;
    const std::array batch{
        Op::write(bytes_of(stale), remote.at(8)), Op::write(bytes_of(data), remote.at(8)),
        Op::write(std::as_bytes(std::span(&round, 1)), remote.at(0)),
        Op::read(writable(copy), remote.at(8)),
        client->has_atomics()
            ? Op::fetch_add(remote.at(0), 1, previous)
            : Op::read(std::as_writable_bytes(std::span(&previous, 1)), remote.at(0))};
    ASSERT_OK(finish(client, must(client->post(batch))));
    EXPECT_TRUE(copy == data);
    EXPECT_EQ(previous, round);
  }
}

TEST_P(Contract, RandomMixturesOfOperationsAgreeWithAModel) {
  constexpr std::size_t kSpan = 256 * kKiB;
  const RemoteRegion remote = lend(kSpan);
  const std::string heap = random_bytes(kSpan);
  const Region source = must(Region::create(kSpan));
  const Region sink = must(Region::create(kSpan));
  fill(source, heap);
  std::string model(kSpan, '\0');
  std::vector<std::string> messages;
  std::vector<Peer::Notice> notices;
  sim::Random random(7);
  const auto some_size = [&] { return random.below(std::size_t{2} << random.below(17)); };

  for (int round = 0; round < 60; ++round) {
    for (auto count = random.below(12); count > 0; --count) {
      const std::size_t bytes = some_size();
      const std::size_t at = random.below(kSpan - bytes);
      const Bytes from = (random.chance(0.5) ? bytes_of(heap) : source.bytes())
                             .subspan(random.below(kSpan - bytes), bytes);
      Op op = Op::write(from, remote.at(at));
      if (random.chance(0.3)) {
        op = Op::send(from);
        messages.emplace_back(text_of(from));
      } else {
        model.replace(at, bytes, text_of(from));
        if (random.chance(0.5)) {
          notices.push_back({static_cast<std::uint32_t>(random.next()), bytes});
          op = Op::write_with_imm(from, remote.at(at), notices.back().imm);
        }
      }
      post(client, random.chance(0.5) ? op : op.unconfirmed());
    }
    const std::size_t bytes = some_size();
    const std::size_t at = random.below(kSpan / 2);
    std::string copy(some_size(), '-');
    post(client, Op::read(sink.bytes().first(bytes), remote.at(at)));
    ASSERT_OK(perform(Op::read(writable(copy), remote.at(at))));
    ASSERT_TRUE(copy == model.substr(at, copy.size())) << round;
    ASSERT_TRUE(text_at(sink, 0, bytes) == model.substr(at, bytes)) << round;
  }
  await([&] { return server->counters().notifications == messages.size() + notices.size(); });
  EXPECT_TRUE(text_of(region.bytes()) == model);
  EXPECT_TRUE(server.messages == messages);
  EXPECT_EQ(server.notices, notices);
}

TEST_P(Contract, AtomicsFromTwoConnectionsLoseNoUpdate) {
  if (atomics_are_refused()) return;
  const RemoteRegion remote = lend(8);
  Peer near;
  Peer far;
  join(near, far);
  const RemoteRegion same = must(far->expose(region, Access::kAtomic));
  std::vector<std::uint64_t> previous(600);
  for (std::size_t i = 0; i < previous.size(); i += 2) {
    post(client, Op::fetch_add(remote.at(0), 1, previous[i]));
    post(near, Op::fetch_add(same.at(0), 1, previous[i + 1]));
  }
  await([&] { return client->completed() + near->completed() == previous.size(); });
  std::sort(previous.begin(), previous.end());
  for (std::size_t i = 0; i < previous.size(); ++i) ASSERT_EQ(previous[i], i);
}

TEST_P(Contract, ARegionOfAnotherAtomicDomainIsRefusedAtomicsOnly) {
  if (atomics_are_refused()) return;
  EXPECT_EQ(server->atomic_domain().empty(), scheme() != "rdma");
  region = must(Region::create(8, {.atomic_domain = scheme() == "rdma" ? "" : "mlx5_0"}));
  const RemoteRegion remote = must(server->expose(region, Access::kAll));
  EXPECT_EQ(remote.access, Access::kRead | Access::kWrite);
  EXPECT_OK(perform(Op::write(bytes_of("x"), remote.at(0))));
  std::uint64_t previous = 0;
  EXPECT_ERROR(perform(Op::fetch_add(remote.at(0), 1, previous)), Errc::kRemoteAccess);
  EXPECT_EQ(text_at(region, 0, 1), "x");
}

TEST_P(Contract, ARangeMayWrapAroundAMirroredRegion) {
  const RemoteRegion remote = lend(1, Access::kAll, {.mirrored = true});
  ASSERT_EQ(remote.bytes, region.size());
  ASSERT_OK(perform(Op::write(bytes_of("wrap"), remote.at(remote.bytes - 2))));
  EXPECT_EQ(text_at(region, 0, 2), "ap");
  EXPECT_EQ(text_at(region, region.size() - 2, 4), "wrap");
}

TEST_P(Contract, AnExposureKeepsItsRegionAlive) {
  const RemoteRegion remote = lend(4096);
  fill(region, "kept");
  region = {};
  std::string copy(4, '-');
  ASSERT_OK(perform(Op::read(writable(copy), remote.at(0))));
  EXPECT_EQ(copy, "kept");
}

TEST_P(Contract, AKeyWorksAsSoonAsItsMessageArrives) {
  constexpr std::size_t kRegions = 400;  // More grants than a Unix socket holds.
  client.after_event = [&] {
    RemoteRegion remote;
    std::memcpy(static_cast<void*>(&remote), client.messages.back().data(), sizeof remote);
    must(client->post(Op::write(bytes_of("k"), remote.at(0))));
  };
  std::vector<Region> regions;
  for (std::size_t i = 0; i < kRegions; ++i) {
    const RemoteRegion remote = lend(1);
    regions.push_back(region);
    must(server->post(Op::send(std::as_bytes(std::span(&remote, 1)))));
  }
  ASSERT_OK(finish(client, kRegions));
  for (const Region& each : regions) ASSERT_EQ(text_at(each, 0, 1), "k");
}

TEST_P(Contract, OneSidedOperationsNeedNoPollAtTheTarget) {
  ASSERT_EQ(client->one_sided(), scheme() == "shm" || scheme() == "sim" || scheme() == "rdma");
  const RemoteRegion remote = lend(8);
  const Ticket ticket = must(client->post(Op::write(bytes_of("x"), remote.at(0))));
  if (client->one_sided()) {
    EXPECT_OK(client->wait(ticket, kTimeout));
  } else {
    EXPECT_ERROR(client->wait(ticket, 20ms), Errc::kTimeout);
    EXPECT_OK(finish(client, ticket));  // The deadline failed the call, and not the operation.
  }
  EXPECT_EQ(text_at(region, 0, 1), "x");
}

TEST_P(Contract, CountersCountOperationsBatchesAndBytes) {
  if (atomics_are_refused()) return;
  const RemoteRegion remote = lend(4096);
  post(server, Op::send(bytes_of("the key")));
  await([&] { return !client.messages.empty(); });
  std::string into(5, '-');
  std::uint64_t previous = 0;
  const std::array batch{
      Op::read(writable(into), remote.at(0)), Op::write(bytes_of("abc"), remote.at(8)),
      Op::write_with_imm(bytes_of("de"), remote.at(16), 1),
      Op::fetch_add(remote.at(24), 1, previous), Op::send(bytes_of("fg"), bytes_of("hi"))};
  const std::uint64_t doorbells = client->counters().doorbells;
  EXPECT_EQ(must(client->post(batch)), 5U);
  client->flush();
  const Counters& counters = client->counters();
  EXPECT_EQ(counters.doorbells, doorbells + 1);
  await([&] {
    return server->counters().notifications == 2 && !client.completions.empty() &&
           client.completions.back() == 5;
  });
  EXPECT_EQ(std::tuple(counters.batches, counters.reads, counters.writes, counters.atomics,
                       counters.sends),
            std::tuple(1U, 1U, 2U, 1U, 1U));
  EXPECT_EQ(std::tuple(counters.bytes_read, counters.bytes_written, counters.bytes_sent),
            std::tuple(5U, 5U, 4U));
  EXPECT_EQ(std::ranges::adjacent_find(client.completions, std::greater_equal()),
            client.completions.end());
}

}  // namespace
}  // namespace rocket::test
