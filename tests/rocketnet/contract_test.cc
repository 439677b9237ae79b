// The promises of rocketnet/connection.h, on every transport.

#include "pair.h"

namespace rocket::test {
namespace {

using Contract = ConnectedTest;
ROCKET_TEST_ON_ALL(Contract);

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
        Op::read(writable(copy), remote.at(8)), Op::fetch_add(remote.at(0), 1, previous)};
    ASSERT_OK(finish(client, must(client->post(batch))));
    EXPECT_TRUE(copy == data);
    EXPECT_EQ(previous, round);
  }
}

TEST_P(Contract, AtomicsFromTwoConnectionsLoseNoUpdate) {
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
  ASSERT_EQ(client->one_sided(), scheme() != "tcp");
  const RemoteRegion remote = lend(8);
  const Ticket ticket = must(client->post(Op::write(bytes_of("x"), remote.at(0))));
  if (client->one_sided()) {
    EXPECT_OK(client->wait(ticket, kPatience));
  } else {
    EXPECT_ERROR(client->wait(ticket, 20ms), Errc::kTimeout);
    EXPECT_OK(finish(client, ticket));  // The deadline failed the call, and not the operation.
  }
  EXPECT_EQ(text_at(region, 0, 1), "x");
}

TEST_P(Contract, CountersCountOperationsBatchesAndBytes) {
  const RemoteRegion remote = lend(4096);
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

// Limits and back-pressure

TEST_P(Contract, AnInvalidOperationRefusesItsWholeBatchAndKeepsTheConnection) {
  const RemoteRegion remote = lend(4096);
  const std::string large(kMaxSendBytes, 'x');
  std::uint64_t previous = 0;
  const auto after_a_send = [&](const Op& op) {
    return client->post(std::array{Op::send(bytes_of("never")), op});
  };
  EXPECT_ERROR(after_a_send(Op::send(bytes_of(large), bytes_of("x"))), Errc::kTooLarge, "1 MiB");
  EXPECT_ERROR(after_a_send(Op::fetch_add(remote.at(4), 1, previous)), Errc::kInvalidArgument,
               "multiple of 8");
  EXPECT_ERROR(after_a_send(Op::read({region.data(), kMaxTransferBytes + 1}, remote.at(0))),
               Errc::kTooLarge, "1 GiB");
  EXPECT_ERROR(client->post(std::vector(kMaxOutstanding + 1, Op::fence())), Errc::kTooLarge);
  EXPECT_ERROR(server->expose({}, Access::kRead), Errc::kInvalidArgument);

  EXPECT_EQ(post(client, Op::send(bytes_of("first"))), 1U);
  await([&] { return !server.messages.empty(); });
  EXPECT_EQ(server.messages.front(), "first");
}

TEST_P(Contract, TheLargestBatchCompletesAndAnEmptyOneIsHarmless) {
  const RemoteRegion remote = lend(kMaxOutstanding);
  const std::string data = random_bytes(kMaxOutstanding);
  fill(region, data);
  std::string copy(data.size(), '-');
  std::vector<Op> batch;
  for (std::size_t i = 0; i < copy.size(); ++i) {
    batch.push_back(Op::read(writable(copy).subspan(i, 1), remote.at(i)));
  }
  EXPECT_EQ(must(client->post(std::span<const Op>())), 0U);
  client->flush();
  ASSERT_OK(finish(client, must(client->post(batch))));
  EXPECT_TRUE(copy == data);
}

TEST_P(Contract, APeerThatDoesNotPollPushesBackAndLosesNothing) {
  const std::string body(8 * kKiB, 'x');
  std::size_t sent = 0;
  for (int refusals = 0; refusals < 200; client_worker.poll()) {
    const auto ticket = client->post(Op::send(bytes_of(std::to_string(sent)), bytes_of(body)));
    ASSERT_TRUE(ticket || ticket.error().code() == Errc::kWouldBlock);
    refusals = ticket ? 0 : refusals + 1;
    sent += ticket ? 1 : 0;
    ASSERT_LT(sent * body.size(), 128 * kMiB) << "nothing bounds the queue";
  }
  const std::size_t told = client.completions.size();
  await([&] { return server.messages.size() == sent && client.completions.size() > told; });
  for (std::size_t i = 0; i < sent; ++i)
    ASSERT_TRUE(server.messages[i] == std::to_string(i) + body);
}

TEST_P(Contract, BothEndsMayFloodAtOnce) {
  constexpr std::size_t kRounds = 1000;
  const RemoteRegion far = lend(4096);
  const RemoteRegion near = must(client->expose(must(Region::create(4096)), Access::kWrite));
  const std::string data = random_bytes(1500);
  for (std::uint32_t i = 0; i < kRounds; ++i) {
    post(client, Op::write_with_imm(bytes_of(data), far.at(0), i));
    post(server, Op::write_with_imm(bytes_of(data), near.at(0), i));
    if (i % 3 == 0) post(client, Op::send(bytes_of(data)));
  }
  await([&] { return client.notices.size() == kRounds && server.notices.size() == kRounds; });
  for (std::uint32_t i = 0; i < kRounds; ++i)
    ASSERT_EQ(client.notices[i].imm + server.notices[i].imm, 2 * i);
}

// Wrong keys, rights and bounds

TEST_P(Contract, AWrongKeyRightOrBoundEndsThatConnectionOnly) {
  struct Mistake {
    const char* cause;
    Access access;
    std::function<Op(RemoteRegion)> make;
  };
  const Bytes two = bytes_of("xx");
  std::uint64_t word = 0;
  const MutableBytes into = std::as_writable_bytes(std::span(&word, 1));
  const std::vector<Mistake> mistakes{
      {"key is unknown", Access::kAll,
       [&](auto it) {
         return Op::write(two, {it.key ^ 0x550055, 0});
       }},
      {"right", Access::kRead, [&](auto it) { return Op::write(two, it.at(0)); }},
      {"right", Access::kWrite, [&](auto it) { return Op::read(into, it.at(0)); }},
      {"right", Access::kRead | Access::kWrite,
       [&](auto it) { return Op::fetch_add(it.at(0), 1, word); }},
      {"bounds", Access::kAll, [&](auto it) { return Op::write(two, it.at(it.bytes - 1)); }},
      {"bounds", Access::kAll, [&](auto it) { return Op::read(into, it.at(UINT64_MAX - 3)); }},
      {"bounds", Access::kAll, [&](auto it) { return Op::fetch_add(it.at(it.bytes), 1, word); }}};
  const RemoteRegion remote = lend(4096);
  for (const Mistake& mistake : mistakes) {
    Peer near;
    Peer far;
    join(near, far);
    const Op op = mistake.make(must(far->expose(region, mistake.access)));
    ASSERT_OK(near->post(std::array{Op::fence(), op, Op::send(two)}));
    await([&] { return near.closed && far.closed; });
    EXPECT_ERROR(near.closed, Errc::kRemoteAccess, mistake.cause);
    EXPECT_EQ(near->completed(), 1U) << mistake.cause;
    EXPECT_TRUE(far.messages.empty() || op.kind != OpKind::kWrite);  // It may overtake the rest.
    EXPECT_ERROR(near->post(Op::fence()), Errc::kRemoteAccess);
  }
  EXPECT_TRUE(text_of(region.bytes()) == std::string(region.size(), '\0'));
  EXPECT_OK(perform(Op::write(two, remote.at(remote.bytes - 2))));
}

TEST_P(Contract, ARevokedKeyIsRefusedThoughItsSlotIsUsedAgain) {
  const RemoteRegion old = lend(4096);
  ASSERT_OK(perform(Op::write(bytes_of("x"), old.at(0))));
  server->revoke(old);
  const RemoteRegion fresh = lend(4096);
  post(server, Op::send(bytes_of("revoked")));
  await([&] { return !client.messages.empty(); });
  EXPECT_OK(perform(Op::write(bytes_of("y"), fresh.at(0))));
  EXPECT_ERROR(perform(Op::write(bytes_of("z"), old.at(0))), Errc::kRemoteAccess, "revoked");
  EXPECT_EQ(text_at(region, 0, 1), "y");
}

// Events and endings

TEST_P(Contract, ClosingAfterAFenceLosesNothingAndGivesTheReason) {
  const std::string message = random_bytes(20000);
  for (int i = 0; i < 40; ++i) post(client, Op::send(bytes_of(message)));
  ASSERT_OK(perform(Op::fence()));
  await([&] { return server.messages.size() == 40; });
  post(client, Op::send(bytes_of("last")));
  ASSERT_OK(perform(Op::fence()));
  client->close({Errc::kLimit, "too many\ntopics"});
  await([&] { return server.closed.has_value(); });
  EXPECT_EQ(server.messages.back(), "last");
  EXPECT_ERROR(server.closed, Errc::kLimit, "too many\\x0atopics");
  EXPECT_FALSE(client.closed);
  client->close();
  EXPECT_ERROR(client->post(Op::fence()), Errc::kLimit);
}

TEST_P(Contract, EventsAndTheEndWaitForAHandler) {
  const RemoteRegion remote = lend(8);
  server->set_handler(nullptr);
  post(client, Op::send(bytes_of("early")));
  post(client, Op::write_with_imm(bytes_of("abc"), remote.at(0), 9));
  ASSERT_OK(perform(Op::fence()));
  client.connection = {};
  await([&] { return server->error().has_value(); });
  server_worker.poll();
  server->set_handler(&server);
  await([&] { return server.closed.has_value(); });
  EXPECT_EQ(server.messages, std::vector<std::string>{"early"});
  EXPECT_EQ(server.notices, (std::vector<Peer::Notice>{{9, 3}}));
  EXPECT_ERROR(server.closed, Errc::kClosed);
}

TEST_P(Contract, AHandlerMayDestroyItsConnectionAndHearsNoMore) {
  server.after_event = [&] { server.connection = {}; };
  ASSERT_OK(client->post(std::vector(10, Op::send(bytes_of("m")))));
  await([&] { return client.closed.has_value(); });
  EXPECT_ERROR(client.closed, Errc::kClosed);
  EXPECT_EQ(server.messages.size(), 1U);
  EXPECT_FALSE(server.closed);
}

TEST_P(Contract, AHandlerThatThrowsEndsItsConnection) {
  server.after_event = [] { throw std::runtime_error("out of cheese"); };
  post(client, Op::send({}));
  await([&] { return client.closed && server.closed; });
  EXPECT_ERROR(server.closed, Errc::kAborted, "out of cheese");
  EXPECT_ERROR(client.closed, Errc::kAborted, "out of cheese");
}

TEST_P(Contract, AHandlerThatWaitsIsRefusedAndDoesNotHang) {
  server.after_event = [&] {
    EXPECT_ERROR(server->wait(1, 1h), Errc::kDeadlock);
    EXPECT_ERROR(server_worker.connect(listener.address()), Errc::kDeadlock);
  };
  post(client, Op::send({}));
  await([&] { return !server.messages.empty(); });
}

TEST_P(Contract, AConnectionOutlivesItsListenerAndIsSafeAfterItsWorker) {
  Peer orphan;
  {
    Worker brief;
    brief.connect(listener.address(), {.network = network(), .tag = "brief"},
                  [&](Result<Connection> made) { orphan.take(must(std::move(made))); });
    ASSERT_TRUE(eventually([&] { return !accepted.empty(); }, {&brief, &server_worker}));
  }
  EXPECT_EQ(accepted.front().tag(), "brief");
  EXPECT_ERROR(orphan->post(Op::fence()), Errc::kClosed);
  EXPECT_ERROR(orphan->wait(1, 1h), Errc::kClosed);
  await([&] { return accepted.front().error().has_value(); });
  EXPECT_ERROR(accepted.front().error(), Errc::kClosed);

  const std::string address = listener.address();
  listener = {};
  EXPECT_ERROR(dial(address, {.network = network(), .retry_for = {}}), Errc::kRefused);
  EXPECT_OK(perform(Op::fence()));
}

TEST_P(Contract, ManyConnectionsMayEndAtOnce) {
  std::vector<Peer> near(40);
  std::vector<Peer> far(near.size());
  for (std::size_t i = 0; i < near.size(); ++i) join(near[i], far[i]);
  for (std::size_t i = 0; i < near.size(); ++i) {
    post(far[i], Op::send(bytes_of("in flight")));
    near[i].connection = {};
  }
  await([&] { return std::ranges::all_of(far, [](Peer& it) { return it.closed.has_value(); }); });
  EXPECT_OK(perform(Op::fence()));
}

}  // namespace
}  // namespace rocket::test
