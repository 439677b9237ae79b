// What each operation does, on every transport and in every mode.

#include <set>

#include "nessie/rig.h"
#include "protocol/description.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

class NessieStore : public TransportTest {
 protected:
  /// Gives `test` a client in each mode in turn, and a key of that client's own.
  static void in_each_mode(const std::function<void(Client&, const std::string&)>& test) {
    const Node node = must(Node::start(node_options(fresh_address())));
    for (const Mode mode : kModes) {
      const std::string key = fmt::format("in mode {}", static_cast<int>(mode));
      SCOPED_TRACE(key);
      Client client = connect(node, mode);
      test(client, key);
    }
  }
};

class NessieFull : public TransportTest {
 protected:
  /// Puts keys "0", "1" and so on until one is refused.
  static std::pair<unsigned, Error> fill(Client& client, std::size_t value_bytes) {
    for (unsigned count = 0;; ++count) {
      const auto put = client.put(std::to_string(count), random_bytes(value_bytes, count));
      if (!put) return {count, put.error()};
    }
  }

  static void expect_filled(Client& client, unsigned count, std::size_t value_bytes) {
    for (unsigned key = 0; key < count; ++key) {
      ASSERT_TRUE(must(client.get(std::to_string(key))) == random_bytes(value_bytes, key)) << key;
    }
  }
};

TEST_P(NessieStore, PutsGetsAndErases) {
  in_each_mode([](Client& client, const std::string& key) {
    EXPECT_ERROR(client.get(key), Errc::kNotFound);
    const Version first = must(client.put(key, "one"));
    const Version second = must(client.put(key, "two"));
    EXPECT_NE(first, second);
    EXPECT_EQ(must(client.get(key)), "two");
    const Outcome found = must(client.run(Operation::inspect(key)));
    EXPECT_EQ(found.version, second);
    EXPECT_EQ(found.bytes, 3);
    EXPECT_OK(client.erase(key));
    EXPECT_ERROR(client.erase(key), Errc::kNotFound);
    EXPECT_ERROR(client.get(key), Errc::kNotFound);
  });
}

TEST_P(NessieStore, TheModeDecidesWhoDoesTheWork) {
  const Node node = must(Node::start(node_options(fresh_address())));
  const unsigned own = clients_can_write(scheme()) ? 0 : 1;
  const std::array<unsigned, 4> requests{own, 1, 2, scheme() == "tcp" ? 2U : own};
  for (std::size_t i = 0; i < kModes.size(); ++i) {
    Client client = connect(node, kModes.at(i));
    const std::uint64_t before = totals(client).requests;
    must(client.put("key", "value"));
    must(client.get("key"));
    EXPECT_EQ(totals(client).requests - before, requests.at(i)) << i;
  }
}

TEST_P(NessieStore, ConditionalWritesTakeEffectOnlyIfTheConditionHolds) {
  in_each_mode([](Client& client, const std::string& key) {
    EXPECT_ERROR(client.put_if_version(key, "no", 1), Errc::kNotFound);
    const Version first = must(client.put_if_absent(key, "one"));
    EXPECT_ERROR(client.put_if_absent(key, "no"), Errc::kExists);
    const Version second = must(client.put_if_version(key, "two", first));
    EXPECT_ERROR(client.put_if_version(key, "no", first), Errc::kExists);
    EXPECT_ERROR(client.run(Operation::erase(key).if_version(first)), Errc::kExists);
    EXPECT_EQ(must(client.get(key)), "two");
    EXPECT_OK(client.run(Operation::erase(key).if_version(second)));
  });
}

TEST_P(NessieStore, IncrementsCountAndRefuseWhatIsNoNumber) {
  in_each_mode([](Client& client, const std::string& key) {
    EXPECT_EQ(must(client.increment(key, 5)), 5);
    EXPECT_EQ(must(client.increment(key, -7)), -2);
    EXPECT_EQ(must(client.get(key)), "-2");
    EXPECT_ERROR(client.increment(key, INT64_MIN), Errc::kInvalidArgument, "64 bits");
    for (const std::string& text : {std::string(), std::string("1 "), std::string(5000, '1')}) {
      must(client.put(key, text));
      EXPECT_ERROR(client.increment(key), Errc::kInvalidArgument, "whole number");
      EXPECT_EQ(must(client.get(key)), text);
    }
  });
}

TEST_P(NessieStore, AKeyEndsAtItsExpiryAndItsMemoryComesBack) {
  in_each_mode([](Client& client, const std::string& key) {
    const Expiry later = expires_in(1h);
    must(client.put(key, "1", later));
    must(client.increment(key));
    EXPECT_EQ(must(client.run(Operation::inspect(key))).expiry, later);
    must(client.run(Operation::expire(key, expires_in(20ms))));
    EXPECT_TRUE(eventually([&] { return !client.get(key); }));
    EXPECT_OK(client.put_if_absent(key, "again", expires_in(-1ms)));
    EXPECT_ERROR(client.get(key), Errc::kNotFound);
  });
  const Node node = must(Node::start(node_options(fresh_address())));
  must(connect(node).put("brief", "value", expires_in(20ms)));
  Client client = connect(node);
  EXPECT_TRUE(eventually([&] { return totals(client).entries == 0; }));
  EXPECT_EQ(totals(client).expired, 1);
}

TEST_P(NessieStore, AnyBytesOfAnyLengthRoundTrip) {
  in_each_mode([](Client& client, const std::string&) {
    for (const std::size_t key_bytes : {std::size_t{0}, std::size_t{256}, kMaxKeyBytes}) {
      const std::string key = random_bytes(key_bytes);
      for (const std::size_t bytes : {0, 1, 1000, 9000, 300'000}) {
        const std::string value = random_bytes(bytes, bytes + key_bytes);
        must(client.put(key, value));
        EXPECT_TRUE(must(client.get(key)) == value) << key_bytes << " and " << bytes;
      }
    }
  });
}

TEST_P(NessieStore, WhatIsTooLargeIsRefusedAndChangesNothing) {
  const auto huge = must(rocketnet::Region::create(kMaxValueBytes + 1, {.reserve = false}));
  in_each_mode([&](Client& client, const std::string& key) {
    must(client.put(key, "12345678"));
    const std::string_view bytes = rocketnet::text_of(huge.bytes());
    EXPECT_ERROR(client.put(bytes.substr(0, kMaxKeyBytes + 1), ""), Errc::kTooLarge, "16 KiB");
    EXPECT_ERROR(client.put(key, bytes.substr(0, kMaxValueBytes + 1)), Errc::kTooLarge, "512 MiB");
    EXPECT_ERROR(client.put(key, bytes.substr(0, 9 * kMiB)), Errc::kNoMemory, "--memory");
    std::array<std::byte, 8> buffer{};
    EXPECT_ERROR(client.get(key, std::span(buffer).first(7)), Errc::kTooLarge, "buffer");
    EXPECT_EQ(must(client.get(key, buffer)).bytes, 8);
    EXPECT_EQ(rocketnet::text_of(buffer), "12345678");
  });
}

TEST_P(NessieStore, ABatchKeepsTheOrderOfEachKey) {
  in_each_mode([](Client& client, const std::string& key) {
    const std::array keys{key + "a", key + "b", key + "c"};
    std::vector<std::string> read(scaled(600, 30));
    std::vector<Operation> batch;
    for (std::size_t i = 0; i < read.size(); ++i) {
      batch.push_back(Operation::increment(keys.at(i % 3), 1));
      batch.push_back(Operation::get(keys.at(i % 3), read[i]));
    }
    client.run(batch);
    for (std::size_t i = 0; i < read.size(); ++i) ASSERT_EQ(read[i], std::to_string(i / 3 + 1));
  });
}

TEST_P(NessieStore, ASessionRunsOperationsInTheCallersLoopUpToItsLimit) {
  const Node node = must(Node::start(node_options(fresh_address())));
  Client client = connect(node, Mode::kAuto);
  rocketnet::Worker worker;
  Session session = client.session(worker);
  std::vector<std::string> keys;
  std::vector<Operation> puts;
  for (int i = 0; i <= 1024; ++i) keys.push_back(std::to_string(i));
  for (const std::string& key : keys) puts.push_back(Operation::put(key, key));
  std::size_t succeeded = 0;
  const auto count = [&](Operation& done) { succeeded += done.result ? 1 : 0; };
  for (int i = 0; i < 1024; ++i) must(session.start(puts[i], count));
  EXPECT_ERROR(session.start(puts.back(), count), Errc::kWouldBlock);
  while (session.open() > 0) session.poll(10ms);
  EXPECT_EQ(succeeded, 1024);
  EXPECT_EQ(must(client.get("1023")), "1023");
}

TEST_P(NessieStore, AScanListsEveryKeyOfEveryNodeOnce) {
  const auto peers = fixed_addresses(scheme(), 2);
  std::vector<Node> nodes;
  for (const std::string& peer : peers) {
    NodeOptions options = node_options(peer, peers);
    options.keys = 200;
    nodes.push_back(must(Node::start(options)));
  }
  Client client = connect(peers[1]);
  std::multiset<std::string> keys{"", std::string(1000, 'k')};
  for (int i = 0; i < 200; ++i) keys.insert(std::to_string(i));
  for (const std::string& key : keys) must(client.put(key, "value"));
  must(client.put("expired", "value", expires_in(-1ms)));

  std::multiset<std::string> listed;
  ScanPage page;
  do {
    page = must(client.scan(page.cursor, 100));
    listed.insert(page.keys.begin(), page.keys.end());
  } while (page.cursor != 0);
  EXPECT_TRUE(listed == keys);
  EXPECT_ERROR(client.scan(UINT64_MAX), Errc::kInvalidArgument, "cursor");
}

TEST_P(NessieFull, FullMemoryRefusesLosesNothingAndRecovers) {
  for (const Mode mode : {Mode::kClient, Mode::kServer}) {
    const Node node = must(Node::start(node_options(fresh_address())));
    Client client = connect(node, mode);
    const auto [count, error] = fill(client, 20'000);
    EXPECT_ERROR(error, Errc::kNoMemory, "--memory");
    EXPECT_GT(count * 20'000, 8 * kMiB * 80 / 100);
    expect_filled(client, count, 20'000);
    // What is freed is scattered, and in cells of the wrong size.
    for (unsigned key = 0; key < count; key += 2) must(client.erase(std::to_string(key)));
    EXPECT_OK(client.put("large", random_bytes(2 * kMiB)));
    for (unsigned key = 1; key < count; key += 2) {
      ASSERT_TRUE(must(client.get(std::to_string(key))) == random_bytes(20'000, key));
    }
  }
}

TEST_P(NessieFull, TheSmallestKeysFillTheMemoryWhateverTheHint) {
  NodeOptions options = node_options(fresh_address());
  options.keys = 1;
  options.memory_bytes = kMiB;
  const Node node = must(Node::start(options));
  Client client = connect(node);
  const auto [count, error] = fill(client, scheme() == "shm" ? 8 : 300);
  EXPECT_ERROR(error, Errc::kNoMemory, "--memory");
  EXPECT_GT(totals(client).used_bytes, kMiB * 80 / 100);
  EXPECT_EQ(client.statistics().migrations > 0, clients_can_write(scheme()));
  expect_filled(client, count, scheme() == "shm" ? 8 : 300);
}

TEST_P(NessieFull, AnEvictingStoreTakesEveryWrite) {
  for (const std::size_t bytes : {8, 20'000}) {
    NodeOptions options = node_options(fresh_address());
    options.evict = true;
    options.keys = 200;
    options.memory_bytes = 2 * kMiB;
    const Node node = must(Node::start(options));
    Client client = connect(node);
    for (unsigned key = 0; key < 500; ++key) {
      const std::string value = random_bytes(bytes, key);
      must(client.put(std::to_string(key), value));
      ASSERT_TRUE(must(client.get(std::to_string(key))) == value);
    }
    EXPECT_GT(totals(client).keys, 50);
  }
}

TEST_P(NessieStore, NodesThatDisagreeOnTheirPeersAreRefused) {
  const LogCapture log;
  const auto peers = fixed_addresses(scheme(), 2);
  const Node first = must(Node::start(node_options(peers[0], peers)));
  Client early = connect(first);
  must(early.put(key_at(0, peers), "kept"));
  const Node second = must(Node::start(node_options(peers[1], {peers[1], peers[0]})));
  EXPECT_TRUE(eventually(
      [&] { return failed_with(early.put(key_at(1, peers), ""), Errc::kProtocol, "--peers"); }));
  EXPECT_TRUE(eventually([&] {
    return failed_with(Client::connect(peers[0], client_options()), Errc::kProtocol, "same order");
  }));
  EXPECT_TRUE(eventually([&] { return log.has("disagree on --peers"); }));
  EXPECT_EQ(must(early.get(key_at(0, peers))), "kept");
}

TEST_P(NessieStore, ClientsOfTwoTransportsShareAStore) {
  NodeOptions options = node_options(fresh_address());
  options.listen.push_back(rocket::test::fresh_address(scheme() == "tcp" ? "shm" : "tcp"));
  const Node node = must(Node::start(options));
  const unsigned each = scaled(2000, 100);
  std::vector<std::jthread> threads;
  for (const std::string& address : node.addresses()) {
    threads.emplace_back([&] {
      Client client = connect(address);
      for (unsigned i = 0; i < each; ++i) EXPECT_OK(client.increment("count"));
    });
  }
  threads.clear();
  EXPECT_EQ(must(connect(node).get("count")), std::to_string(2 * each));
}

TEST_P(NessieStore, NonsenseFromOneCallerHarmsNoOther) {
  using rocketnet::internal::encode;
  using rocketnet::internal::RpcHeader;
  using rocketnet::internal::RpcKind;
  const Node node = must(Node::start(node_options(fresh_address())));
  Client client = connect(node, Mode::kServer);
  must(client.put("a key that nonsense is too short to name", "kept"));
  rocketnet::Worker worker;
  rocket::sim::Random random(1);
  for (unsigned round = 0; round < scaled(40, 4); ++round) {
    auto caller = must(worker.connect(node.addresses().front(), {.network = network()}));
    const internal::JoinRequest join{.session = round};
    const RpcHeader greeting{1, static_cast<std::uint32_t>(internal::Method::kJoin),
                             RpcKind::kRequest, sizeof join};
    if (round % 4 != 0) must(caller.post(rocketnet::Op::send(encode(greeting), encode(join))));
    for (int i = 0; i < 50; ++i) {
      const auto small = [&](unsigned bound) {
        return static_cast<std::uint8_t>(random.below(bound));
      };
      const auto any = [&] { return static_cast<std::int64_t>(random.next()) >> random.below(64); };
      // Every method reads its fields from the front of these.
      const internal::OperateRequest fields{Verb{small(8)},  Condition{small(4)},
                                            small(9),        static_cast<std::uint32_t>(any()),
                                            random.below(2), any(),
                                            any(),           small(2)};
      const std::string rest = std::string(rocketnet::text_of(encode(fields))) +
                               random_bytes(8 + random.below(16), random.next());
      const RpcHeader header{
          small(9),
          small(4) == 0 ? static_cast<std::uint32_t>(internal::Method::kOperate) : small(16),
          small(2) == 0 ? RpcKind::kRequest : static_cast<RpcKind>(0x100 + small(7)),
          static_cast<std::uint16_t>(small(8) == 0 ? small(40) : sizeof fields + small(9))};
      (void)caller.post(rocketnet::Op::send(encode(header), rocketnet::bytes_of(rest)));
    }
    (void)caller.post(rocketnet::Op::send(rocketnet::bytes_of("too short")));
    ASSERT_TRUE(eventually([&] { return caller.error().has_value(); }, {&worker}));
    EXPECT_ERROR(caller.error(), Errc::kProtocol, "Nessie");
  }
  EXPECT_EQ(must(client.get("a key that nonsense is too short to name")), "kept");
}

/// The first message of a client of protocol version 1.
struct OldGreeting {
  std::uint64_t type = 3;
  std::array<std::uint64_t, 3> unused{};
  std::uint64_t version = 1;
};

TEST_P(NessieStore, AnOlderClientIsToldToUpgrade) {
  const Node node = must(Node::start(node_options(fresh_address())));
  rocketnet::Worker worker;
  auto caller = must(worker.connect(node.addresses().front(), {.network = network()}));
  must(caller.post(rocketnet::Op::send(rocketnet::internal::encode(OldGreeting()))));
  ASSERT_TRUE(eventually([&] { return caller.error().has_value(); }, {&worker}));
  EXPECT_ERROR(caller.error(), Errc::kProtocol, "upgrade the older side");
}

TEST_P(NessieStore, AnOlderNodeIsNamedAsSuch) {
  struct OldNode : rocketnet::ConnectionHandler {
    void on_message(rocketnet::Bytes bytes) override {
      EXPECT_LT(bytes.size(), sizeof(OldGreeting)) << "or it would not close the connection";
      caller.close(Error(Errc::kProtocol, "the peer does not speak Nessie's protocol"));
    }
    rocketnet::Connection caller;
  };
  rocketnet::Worker worker;
  OldNode old;
  const auto accept = [&](rocketnet::Connection caller) {
    old.caller = std::move(caller);
    old.caller.set_handler(&old);
  };
  const auto listener = must(worker.listen(fresh_address(), accept, {.network = network()}));
  const std::jthread server([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) worker.poll(10ms);
  });
  EXPECT_ERROR(Client::connect(listener.address(), {.network = network()}), Errc::kProtocol,
               "older version of Nessie");
}

ROCKET_TEST_ON_REAL(NessieStore);
NESSIE_LONG_TEST_ON(NessieFull, "shm", "tcp");

TEST(NessieLimits, TheLargestValueRoundTrips) {
  if (scaled(0, 1) == 1) GTEST_SKIP() << "it takes 1.6 GiB, and runs in the release build";
  NodeOptions options = node_options(fresh_address("shm"));
  options.memory_bytes = 640 * kMiB;
  const Node node = must(Node::start(options));
  std::string value = random_bytes(kMiB + 1);
  while (value.size() < kMaxValueBytes) value.append(value, 0, kMaxValueBytes - value.size());
  const std::string key(kMaxKeyBytes, 'k');
  Client client = connect(node);
  must(client.put(key, value));
  EXPECT_TRUE(must(client.get(key)) == value);
}

/// The sizes change by a large factor every second. `ROCKET_TEST_SOAK=60s` makes it last a minute.
TEST(NessieLimits, OverwritingA70PercentFullStoreWithShiftingSizesNeverRunsOutOfRoom) {
  const char* const soak = std::getenv("ROCKET_TEST_SOAK");
  const Duration length = must(rocketnet::parse_duration(soak != nullptr ? soak : "6s"));
  constexpr unsigned kWriters = 2;
  constexpr std::array<std::size_t, 6> kSizes{300, 40'000, 2000, 500'000, 100, 9000};
  NodeOptions options = node_options(fresh_address("shm"));
  options.memory_bytes = 64 * kMiB;
  const Node node = must(Node::start(options));
  Client client = connect(node);
  const std::string pool = random_bytes(kMiB);
  const auto begun = Clock::now();
  std::atomic<std::uint64_t> puts = 0;

  // Each writer keeps its share of the data, as users count it, at 70% of the memory.
  const auto write = [&](unsigned writer) {
    rocket::sim::Random random(writer);
    std::vector<std::string_view> values;
    const auto key = [&](std::size_t i) { return fmt::format("{}:{:06}", writer, i); };
    const auto cost = [](std::string_view value) { return value.size() + 8 + 48; };
    const std::size_t share = options.memory_bytes * 7 / 10 / kWriters;
    std::size_t held = 0;
    for (Duration spent{}; spent < length; spent = Clock::now() - begun, ++puts) {
      const std::size_t usual = kSizes.at(spent / 1s % kSizes.size());
      const std::string_view value =
          std::string_view(pool).substr(random.below(1000), usual + random.below(usual / 2));
      for (; held + cost(value) > share + usual; values.pop_back()) {
        ASSERT_OK(client.erase(key(values.size() - 1)));
        held -= cost(values.back());
      }
      const std::size_t i =
          held + cost(value) < share ? values.size() : random.below(values.size());
      if (i == values.size()) values.emplace_back(), held += cost({});
      ASSERT_OK(client.put(key(i), value))
          << value.size() << " bytes after " << spent / 1ms << " ms";
      held += value.size() - std::exchange(values[i], value).size();
    }
    for (std::size_t i = 0; i < values.size(); ++i)
      ASSERT_TRUE(must(client.get(key(i))) == values[i]);
  };
  {
    const std::jthread other(write, 1);
    write(0);
  }
  const NodeStatistics statistics = totals(client);
  fmt::print("{} puts; {} entries compacted\n", puts.load(), statistics.compacted);
  EXPECT_GT(statistics.compacted + scaled(0, 1), 0);
}

}  // namespace
}  // namespace nessie::test
