// Resilience per key, with failures in chosen orders. In a store of the usual shape, roles 0 to 2
// are the data nodes, and 3 and 4 the redundant ones.

#include "nessie/ring.h"

#include <list>
#include <map>

#include "support/logs.h"

namespace nessie::test {
namespace {

constexpr Scheme kNone{};
constexpr Scheme kRep2 = Scheme::replicated(2);
constexpr Scheme kRep3 = Scheme::replicated(3);
constexpr Scheme kSrs21 = Scheme::coded(2, 1);
constexpr Scheme kSrs22 = Scheme::coded(2, 2);
constexpr Scheme kSrs32 = Scheme::coded(3, 2);

std::string noise(std::uint64_t seed, std::size_t bytes) {
  rocket::sim::Random random(seed);
  std::string text(bytes, '\0');
  for (std::size_t i = 0; i < bytes; i += 7) text[i] = static_cast<char>(1 + random.below(255));
  return text;
}

/// What a store should hold.
struct Model {
  void put(Client& client, const std::string& key, std::size_t bytes, Scheme scheme) {
    const std::string& value = values[key] = noise(++writes, bytes);
    must(client.run(Operation::put(key, value).with_scheme(scheme)));
  }
  /// With `length` 0, of many lengths.
  void fill(Client& client, unsigned keys, Scheme scheme, std::size_t length = 0) {
    constexpr std::array<std::size_t, 8> kLengths{0, 1, 100, 100, 1000, 1010, 3000, 20'000};
    std::vector<Operation> batch;
    for (unsigned i = 0; i < keys; ++i) {
      ++writes;
      const std::size_t bytes =
          length != 0 ? length : kLengths.at((writes + writes / 11) % kLengths.size());
      const auto entry =
          values.insert_or_assign(fmt::format("{} {}", to_string(scheme), i), noise(writes, bytes))
              .first;
      batch.push_back(Operation::put(entry->first, entry->second).with_scheme(scheme));
    }
    client.run(batch);
    for (const Operation& put : batch) must(put.result);
  }
  [[nodiscard]] testing::AssertionResult held_by(Client& client) const {
    std::vector<std::string> found(values.size());
    std::vector<Operation> batch;
    for (const auto& [key, value] : values)
      batch.push_back(Operation::get(key, found[batch.size()]));
    client.run(batch);
    for (const Operation& get : batch) {
      if (get.result && *get.text == values.at(std::string(get.key))) continue;
      return testing::AssertionFailure()
             << get.key << ": " << (get.result ? "another value" : get.result.error().message());
    }
    return testing::AssertionSuccess();
  }

  std::map<std::string, std::string> values;
  std::uint64_t writes = 0;
};

Client connect_with(Ring& ring, std::initializer_list<Scheme> schemes) {
  Client client = ring.connect();
  for (const Scheme scheme : schemes) must(client.create_scheme(scheme));
  return client;
}

class Schemes : public testing::Test {
  LogCapture log_;
};
class Failover : public Schemes {};

TEST_F(Schemes, EveryOperationWorksUnderEachInEveryMode) {
  Ring ring(Ring::Shape{});
  const Client admin = connect_with(ring, {kRep2, kRep3, kSrs21});
  for (const Mode mode : kModes) {
    Client client = ring.connect(mode);
    for (const Scheme chosen : {kNone, kRep2, kRep3, kSrs21, kSrs32}) {
      SCOPED_TRACE(to_string(chosen));
      const std::string large = noise(1, 300'000);
      const Outcome put = must(client.run(Operation::put("k", large).with_scheme(chosen)));
      EXPECT_EQ(client.get("k"), large);
      EXPECT_ERROR(client.put_if_absent("k", "x"), Errc::kExists);
      EXPECT_OK(client.run(Operation::put("k", "41").if_version(put.version).with_scheme(chosen)));
      EXPECT_EQ(client.increment("k"), 42);
      const Expiry expiry = expires_in(1h);
      const Outcome expiring = must(client.run(Operation::expire("k", expiry)));
      EXPECT_TRUE(expiring.scheme == chosen);

      EXPECT_OK(client.move("k", kRep3));
      const Outcome moved = must(client.run(Operation::inspect("k")));
      EXPECT_TRUE(moved.scheme == kRep3 && moved.version == expiring.version &&
                  moved.expiry == expiry);
      EXPECT_EQ(client.get("k"), "42");
      EXPECT_OK(client.erase("k"));
      EXPECT_ERROR(client.get("k"), Errc::kNotFound);
      EXPECT_ERROR(client.move("k", chosen), Errc::kNotFound);
    }
  }
}

TEST_F(Schemes, AreCreatedDefaultedAndDroppedOnlyWhenEmpty) {
  Ring ring(Ring::Shape{});
  Client client = ring.connect();
  EXPECT_ERROR(client.run(Operation::put("k", "v").with_scheme(kRep2)), Errc::kUnsupported,
               "create it");
  EXPECT_ERROR(client.create_scheme(Scheme::coded(4, 1)), Errc::kInvalidArgument);
  EXPECT_ERROR(client.set_default_scheme(kRep2), Errc::kNotFound);
  EXPECT_TRUE(must(client.run(Operation::put("k", "v"))).scheme == kSrs32);

  ASSERT_OK(client.create_scheme(kRep2));
  ASSERT_OK(client.set_default_scheme(kRep2));
  EXPECT_TRUE(must(client.run(Operation::increment("n", 1))).scheme == kRep2);
  EXPECT_ERROR(client.drop_scheme(kRep2), Errc::kInvalidArgument);
  EXPECT_ERROR(client.drop_scheme(kSrs32), Errc::kExists, "1 key");
  EXPECT_OK(client.move("n", kSrs32));  // The refusal has left it open.
  for (const char* key : {"k", "n"}) ASSERT_OK(client.move(key, kRep2));
  ASSERT_OK(client.drop_scheme(kSrs32));
  EXPECT_ERROR(client.move("k", kSrs32), Errc::kUnsupported);

  const std::vector<SchemeStatus> left = must(client.schemes());
  ASSERT_EQ(left.size(), 2);
  EXPECT_TRUE(left[1].scheme == kRep2 && left[1].is_default);
  EXPECT_EQ(left[1].keys, 2);
}

TEST_F(Schemes, TheirSettingsAreRefusedWithoutEtcd) {
  const std::pair<const char*, ClusterOptions> cases[] = {
      {"--data-nodes", {.data_nodes = 3}},    {"--redundant-nodes", {.redundant_nodes = 2}},
      {"--scheme", {.scheme = kRep2}},        {"--lease", {.lease = 5s}},
      {"--etcd-ca", {.etcd_ca = "ca.pem"}},   {"--etcd-cert", {.etcd_cert = "own.pem"}},
      {"--etcd-key", {.etcd_key = "own.key"}}};
  for (const auto& [flag, cluster] : cases) {
    NodeOptions options = node_options(fresh_address("shm"));
    options.cluster = cluster;
    EXPECT_ERROR(Node::start(options), Errc::kInvalidArgument, std::string(flag) + " needs --etcd");
  }
}

TEST_F(Schemes, NeedAStoreWithEtcd) {
  const Node node = must(Node::start(node_options(fresh_address("shm"))));
  Client client = connect(node);
  EXPECT_OK(client.run(Operation::put("k", "v").with_scheme(kNone)));
  EXPECT_ERROR(client.run(Operation::put("k", "v").with_scheme(kRep2)), Errc::kUnsupported,
               "--etcd");
  EXPECT_ERROR(client.move("k", kRep2), Errc::kUnsupported);
  EXPECT_ERROR(client.create_scheme(kRep2), Errc::kUnsupported);
  EXPECT_EQ(must(node.status().statistics).keys, 1);
}

TEST_F(Schemes, WritesKeepOrSetTheExpiryAsWithoutEtcd) {
  Ring ring({.data_nodes = 1, .redundant_nodes = 1, .scheme = kRep2});
  Client client = ring.connect();
  expect_expiries_kept(client, "key");
}

TEST_F(Schemes, ReadsAreOneSided) {
  Ring ring(Ring::Shape{});
  Client client = ring.connect(Mode::kClient);
  ASSERT_OK(client.put("k", "v"));
  const std::uint64_t requests = client.statistics().requests;
  for (int i = 0; i < 100; ++i) EXPECT_EQ(client.get("k"), "v");
  EXPECT_EQ(client.statistics().requests, requests);
}

TEST_F(Schemes, AFullHomeRefusesThenMovesMemoryBetweenSizes) {
  Ring ring({.data_nodes = 1, .redundant_nodes = 1, .scheme = kRep2, .memory_bytes = kMiB});
  Client client = connect_with(ring, {Scheme::coded(1, 1)});
  Model model;
  const std::string value = noise(1, 2000);
  Result<Outcome> put;
  for (unsigned i = 0; put; ++i) {
    const std::string key = std::to_string(i);
    put = client.run(
        Operation::put(key, value).with_scheme(i % 16 == 0 ? kRep2 : Scheme::coded(1, 1)));
    if (put) model.values[key] = value;
  }
  EXPECT_ERROR(put, Errc::kNoMemory);
  EXPECT_GT(model.values.size() * value.size(), kMiB * 85 / 100);
  std::erase_if(model.values, [&](const auto& entry) {
    return std::stoi(entry.first) % 8 != 0 && client.erase(entry.first).has_value();
  });
  EXPECT_TRUE(ring.eventually([&] { return client.put("large", noise(2, 400'000)).has_value(); }));
  model.values["large"] = noise(2, 400'000);
  EXPECT_GT(must(ring.status(0).statistics).compacted, 0);
  ring.lose({0});
  EXPECT_TRUE(model.held_by(client));
}

TEST_F(Schemes, AFullIndexRefusesAndFitsItsSuccessor) {
  Ring ring({.data_nodes = 1, .redundant_nodes = 1, .scheme = kRep2, .keys = 300});
  Client client = ring.connect(Mode::kClient);
  Model model;
  Result<Version> put;
  while (put) {
    const std::string key = std::to_string(model.values.size());
    if ((put = client.put(key, key))) model.values[key] = key;
  }
  EXPECT_ERROR(put, Errc::kLimit);
  EXPECT_GE(model.values.size(), 300);
  ring.lose({0});
  EXPECT_TRUE(model.held_by(client));
  EXPECT_EQ(must(client.scan(0)).keys.size(), model.values.size());
}

TEST_F(Schemes, EvictedAndExpiredKeysLeaveTheFollowersToo) {
  for (const std::uint32_t keys : {50U, 5000U}) {
    Ring ring({1, 1, Scheme::coded(1, 1), kMiB, keys, true});
    Client client = ring.connect();
    for (int i = 0; i < 300; ++i)
      ASSERT_OK(client.put(std::to_string(i), noise(i, keys == 50 ? 10 : 6000)));
    ASSERT_OK(client.put("brief", "v", expires_in(-1ms)));
    ASSERT_TRUE(ring.eventually([&] { return must(ring.status(0).statistics).expired == 1; }));
    ASSERT_OK(client.run(Operation::expire("299", kNever)));  // Commits all that came before.
    const NodeStatistics before = must(ring.status(0).statistics);
    EXPECT_GT(before.evicted, 0);
    ring.lose({0});
    EXPECT_EQ(must(ring.status(0).statistics).keys, before.keys);
    EXPECT_EQ(must(ring.status(0).statistics).lost, 0);
  }
}

TEST_F(Schemes, ExpiredKeysAreNotCountedEvenBeforeTheyAreErased) {
  Ring ring({.data_nodes = 1, .redundant_nodes = 1, .scheme = kRep2});
  Client client = ring.connect();
  ASSERT_OK(client.put("lasting", "v", expires_in(1h)));
  for (int i = 0; i < 20; ++i) ASSERT_OK(client.put(std::to_string(i), "v", expires_in(-1ms)));
  ring.kill({1});  // Nothing can be erased now.
  EXPECT_GT(ring.status(0).schemes.back().keys, 1);
  EXPECT_EQ(must(client.status().at(0).statistics).keys, 1);
}

TEST_F(Failover, AnyTwoRolesMayBeLostAgainAndAgain) {
  Ring ring(Ring::Shape{});
  Client client = connect_with(ring, {kRep3, kSrs22});
  Model model;
  for (unsigned first = 0; first < 5; ++first) {
    for (unsigned second = first + 1; second < 5; second += scaled(1, 2)) {
      for (const Scheme chosen : {kRep3, kSrs22, kSrs32}) model.fill(client, 60, chosen);
      ring.kill({first, second});
      ring.replace({first, second});
      ASSERT_TRUE(model.held_by(client)) << "after losing " << first << " and " << second;
      ring.await_repair();
    }
  }
}

TEST_F(Failover, NodesWithSeveralShardsRestoreEveryCodingGroupAndReportTheSum) {
  constexpr unsigned kKeysEach = 150;
  Ring ring({.memory_bytes = 6 * kMiB, .shards = 3});
  Client client = connect_with(ring, {kRep3});
  Model model;
  for (const Ring::Roles& lost : {Ring::Roles{0, 1}, {2, 3}, {0, 4}}) {
    for (const Scheme scheme : {kSrs32, kRep3}) model.fill(client, kKeysEach, scheme);
    ring.kill(lost);
    ring.replace(lost);
    ASSERT_TRUE(model.held_by(client)) << "during the repair";
    ring.await_repair();
    for (const Mode mode : kModes) {
      Client reader = ring.connect(mode);
      EXPECT_TRUE(model.held_by(reader));
    }
  }
  for (const Scheme scheme : {kSrs32, kRep3}) {
    EXPECT_EQ(ring.status(scheme).keys, kKeysEach);
    EXPECT_EQ(ring.status(scheme).tolerance, 2);
  }
  EXPECT_EQ(must(ring.status(0).statistics).memory_bytes, 6 * kMiB);
  EXPECT_EQ(totals(client).keys, 2 * kKeysEach);
  EXPECT_ERROR(client.drop_scheme(kRep3), Errc::kExists, "150 keys");
}

TEST_F(Failover, CopiesBeyondTheRedundantNodesLieOnDataNodes) {
  Ring ring({.data_nodes = 3, .redundant_nodes = 1, .scheme = kRep3});
  Client client = ring.connect();
  Model model;
  model.fill(client, 60, kRep3);
  ring.lose({0, 3});
  ring.lose({0, 1});
  EXPECT_TRUE(model.held_by(client));
}

TEST_F(Failover, ADeltaThatReachedOneParityIsCompletedAtTheOther) {
  for (const unsigned behind : {3, 4}) {
    Ring ring(Ring::Shape{});
    Client client = ring.connect();
    Model model;
    model.fill(client, 600, kSrs32, 1000);
    // The new value gets one of these cells, which share their stripes with other homes' values.
    std::erase_if(model.values, [&](const auto& entry) {
      return ring.home_of(entry.first) == 0 && entry.first.ends_with('7') &&
             client.erase(entry.first);
    });
    ring.deafen(behind, 0);
    const std::string key = ring.key_at(0);
    const std::string& value = model.values[key] = noise(0, 1000);
    const std::uint64_t before = ring.status(7 - behind).schemes.back().redundant_bytes;
    Operation put = Operation::put(key, value);
    const auto writer = ring.connect_in_background();
    writer->start(put);
    EXPECT_TRUE(ring.eventually(
        [&] { return ring.status(7 - behind).schemes.back().redundant_bytes > before; }));
    EXPECT_ERROR(ring.connect().get(key), Errc::kNotFound) << "it is not committed";

    ring.lose({0, 1});
    writer->wait();
    EXPECT_ERROR(put.result, Errc::kTimeout);
    Client reader = ring.connect();
    EXPECT_TRUE(model.held_by(reader));
  }
}

TEST_F(Failover, RepairIsRightWhileTheStripesAreBeingWritten) {
  Ring ring({.memory_bytes = 8 * kMiB});
  Client client = ring.connect();
  Model cold;
  cold.fill(client, scaled(3000, 300), kSrs32, 1000);
  const auto writer = ring.connect_in_background();
  for (const Ring::Roles& roles : {Ring::Roles{0}, {1, 2}, {0, 3}}) {
    ring.kill(roles);
    std::vector<std::string*> values;
    std::vector<Operation> puts;
    for (auto& [key, value] : cold.values) {
      if (ring.home_of(key) != (roles.front() == 0 ? 1 : 0) || puts.size() == 1000) continue;
      values.push_back(&value);
      puts.push_back(Operation::put(key, value));
    }
    // Some puts are always open, each of which starts another as it ends.
    bool repaired = false;
    std::size_t started = 0;
    const std::function<void(Operation&)> put_again = [&](Operation& put) {
      EXPECT_OK(put.result);
      if (repaired) return;
      const auto next = (static_cast<std::size_t>(&put - puts.data()) + 8) % (puts.size() / 8 * 8);
      (*values[next])[++started % 1000] ^= 1;
      writer->start(puts[next], put_again);
    };
    for (std::size_t i = 0; i < 8; ++i) writer->start(puts[i], put_again);
    ring.replace(roles);
    // Decoding starts at once, and only serving waits for the old lease.
    ASSERT_TRUE(ring.eventually([&] {
      return std::ranges::all_of(roles, [&](unsigned role) {
        const NodeStatus status = ring.status(role);
        return role > 2 ||
               (status.schemes.back().keys > 0 && status.schemes.back().unrestored_keys == 0);
      });
    }));
    repaired = true;
    writer->wait();
    EXPECT_GT(started, 0);
    ring.await_repair();
    ASSERT_TRUE(cold.held_by(client));
  }
}

TEST_F(Failover, ASuccessorRepairsPastAVacantRoleAndMayBeLostItself) {
  Ring ring(Ring::Shape{});
  Client client = ring.connect();
  Model model;
  model.fill(client, 200, kSrs32);
  ring.kill({0, 1});
  ring.vacate(1);
  ring.replace({0});
  // Both parities stand in for the vacant role. Its keys must wait, but these need not.
  Model first_home;
  for (const auto& entry : model.values) {
    if (ring.home_of(entry.first) == 0) first_home.values.insert(entry);
  }
  EXPECT_TRUE(first_home.held_by(client));
  ring.kill({0});
  ring.replace({0});
  ring.kill({0});
  ring.replace({1, 0});
  EXPECT_TRUE(model.held_by(client));
}

TEST_F(Failover, AnOldValueNeverComesBack) {
  Ring ring(Ring::Shape{});
  Client client = connect_with(ring, {kRep2, kRep3});
  std::vector<std::string> keys;
  for (const Scheme old : {kRep3, kSrs32}) {
    const auto next = [&] {
      keys.push_back(ring.key_at(0, static_cast<unsigned>(keys.size())));
      must(client.run(Operation::put(keys.back(), "old").with_scheme(old)));
      return keys.back();
    };
    ASSERT_OK(client.erase(next()));
    ASSERT_OK(client.move(next(), kNone));
    ASSERT_OK(client.run(Operation::put(next(), "new").with_scheme(kNone)));
    ASSERT_OK(client.run(Operation::put(next(), "new").with_scheme(kRep2)));
  }
  const std::string kept = ring.key_at(0, 99);
  const Version version = must(client.put(kept, "kept"));
  ring.lose({0, 3});
  for (const std::string& key : keys) EXPECT_ERROR(client.get(key), Errc::kLost) << key;
  EXPECT_OK(client.put_if_version(kept, "still", version));
  EXPECT_EQ(ring.status(kRep2).wiped_homes, 1);
  EXPECT_EQ(ring.status(kRep3).wiped_homes, 0);
  ASSERT_OK(client.accept_loss());
  for (const std::string& key : keys) EXPECT_ERROR(client.get(key), Errc::kNotFound) << key;
}

TEST_F(Failover, AMoveThatWaitsForAPutMovesTheNewValue) {
  Ring ring(Ring::Shape{});
  Client client = connect_with(ring, {kRep3});
  const std::string key = ring.key_at(0);
  ASSERT_OK(client.put(key, "old"));
  ring.deafen(3, 0);
  Operation put = Operation::put(key, "newer");
  Operation move = Operation::move(key, kRep3);
  const auto putter = ring.connect_in_background();
  const auto mover = ring.connect_in_background();
  putter->start(put);
  EXPECT_TRUE(ring.eventually([&] { return ring.status(kSrs32).value_bytes == 5; }));
  const std::uint64_t requests = must(ring.status(0).statistics).requests;
  mover->start(move);
  EXPECT_TRUE(ring.eventually([&] { return must(ring.status(0).statistics).requests > requests; }));
  ring.reconnect_all();
  putter->wait();
  mover->wait();
  EXPECT_OK(put.result);
  EXPECT_OK(move.result);
  ring.lose({0, 1});
  EXPECT_EQ(client.get(key), "newer");
  EXPECT_TRUE(must(client.run(Operation::inspect(key))).scheme == kRep3);
}

TEST_F(Failover, AValueThatIsReadOrWrittenIsRestoredAheadOfTheRest) {
  constexpr Scheme kSrs31 = Scheme::coded(3, 1);
  Ring ring({.memory_bytes = 32 * kMiB});
  Client client = connect_with(ring, {kSrs31});
  Model model;
  // These come first, and cannot be decoded while a second home is away. Trying takes seconds.
  for (unsigned i = 0; i < 200; ++i) model.put(client, ring.key_at(0, i), 120'000, kSrs31);
  const std::array keys{ring.key_at(0, 200), ring.key_at(0, 201), ring.key_at(0, 202)};
  for (const std::string& key : keys) model.put(client, key, 1000, kSrs32);
  model.put(client, ring.key_at(1), 1000, kSrs32);
  model.put(client, ring.key_at(2), 1000, kSrs32);
  ring.kill({0, 1});
  ring.vacate(1);
  ring.replace({0});

  EXPECT_EQ(client.get(keys[0]), model.values[keys[0]]);
  model.put(client, keys[1], 1000, kSrs32);  // Its delta needs the old bytes.
  EXPECT_EQ(ring.status(0).schemes.at(1).unrestored_keys, 1);
  ring.replace({1});
  ring.await_repair();
  std::erase_if(model.values, [](const auto& entry) { return entry.second.size() > 1000; });
  ring.lose({0, 2});
  EXPECT_TRUE(model.held_by(client));
}

TEST_F(Failover, AReplacedHomeServesNothingAndReturnsAsASpare) {
  for (const bool paused : {true, false}) {
    Ring ring(Ring::Shape{});
    const std::string key = ring.key_at(0);
    std::vector<Client> early;
    for (const Mode mode : {Mode::kClient, Mode::kServer, Mode::kHybrid}) {
      early.push_back(ring.connect(mode));
      ASSERT_OK(early.back().put(key, "old"));
      ASSERT_EQ(early.back().get(key), "old");
    }
    const std::string old_address = ring.status(0).address;
    paused ? ring.pause(0) : ring.cut_off(0);
    ring.replace({0});
    Client late = ring.connect();
    ASSERT_OK(late.put(key, "new"));
    EXPECT_EQ(early[0].get(key), "new");
    ring.resume_all();
    EXPECT_EQ(early[1].get(key), "new");
    const Result<Outcome> put = early[2].run(Operation::put(key, "newer").with_scheme(kNone));
    EXPECT_EQ(late.get(key), put ? "newer" : "new");

    ring.reconnect_all();
    EXPECT_TRUE(ring.eventually([&] {
      return std::ranges::any_of(late.status(), [&](const NodeStatus& node) {
        return node.address == old_address && node.statistics && node.role == NodeRole::kSpare;
      });
    }));
  }
}

TEST_F(Failover, AReaderThatHadLeftAHomeAloneFindsItsSuccessorThoughTheHomeIsSilent) {
  Ring ring(Ring::Shape{});
  const std::string key = ring.key_at(0);
  Client reader = ring.connect(Mode::kClient);
  ASSERT_OK(reader.put(key, "old"));
  ASSERT_EQ(reader.get(key), "old");
  ring.idle_for(600ms);  // Its read lease is renewed once more, and then lapses.
  ring.pause(0);
  ring.replace({0});
  EXPECT_EQ(reader.get(key), "old");
  ring.resume_all();
}

TEST_F(Failover, AWriteWaitsOutABrokenConnectionAndIsAppliedOnce) {
  Ring ring(Ring::Shape{});
  Client client = ring.connect();
  Model model;
  model.fill(client, 60, kSrs32);
  const std::string key = ring.key_at(0);
  ring.deafen(3, 0);
  const std::uint64_t keys = ring.status(kSrs32).keys;
  Operation increment = Operation::increment(key, 1);
  const auto adder = ring.connect_in_background();
  adder->start(increment);
  EXPECT_TRUE(ring.eventually([&] { return ring.status(kSrs32).keys > keys; }));
  ring.idle_for(120ms);
  ring.reconnect_all();
  adder->wait();
  EXPECT_EQ(must(increment.result).number, 1);
  model.values[key] = "1";
  ring.lose({0, 2});
  EXPECT_TRUE(model.held_by(client));
}

TEST_F(Failover, WithoutASpareOnlyWritesThatNeedTheRoleAreRefused) {
  Ring ring(Ring::Shape{});
  Client client = connect_with(ring, {kRep2});
  ASSERT_OK(client.put("k", "before"));
  ring.kill({4});
  ring.vacate(4);
  EXPECT_TRUE(ring.eventually([&] { return must(client.schemes()).at(1).tolerance == 1; }));
  Client hasty = ring.connect(Mode::kAuto, 100ms);
  EXPECT_TRUE(ring.eventually([&] {
    return static_cast<bool>(failed_with(hasty.put("other", "v"), Errc::kPeerLost, "vacant"));
  }));
  EXPECT_EQ(client.get("k"), "before");
  EXPECT_OK(client.run(Operation::put("shallow", "v").with_scheme(kRep2)));

  Operation put = Operation::put("k", "after");
  const auto waiter = ring.connect_in_background();
  waiter->start(put);
  ring.idle_for(100ms);
  ring.replace({4});
  waiter->wait();
  EXPECT_OK(put.result);
}

TEST_F(Failover, PastItsToleranceAKeyIsLostAndTheParitiesAreCleanAgain) {
  Ring ring(Ring::Shape{});
  Client client = ring.connect(Mode::kClient);
  Model model;
  model.fill(client, 300, kSrs32);
  ring.lose({0, 1, 2});
  std::vector<std::string> lost;
  for (const auto& [key, value] : model.values) {
    const Result<std::string> found = client.get(key);
    if (found != value) {
      ASSERT_ERROR(found, Errc::kLost) << key;
      lost.push_back(key);
    }
  }
  // How many can still be decoded depends on which values happen to share a stripe.
  ASSERT_GT(lost.size(), 10);
  EXPECT_EQ(ring.status(kSrs32).lost_keys, lost.size());
  EXPECT_ERROR(client.increment(lost[0]), Errc::kLost);
  EXPECT_OK(client.erase(lost[1]));
  for (const std::string& key : lost) model.values.erase(key);
  for (const std::string& key : std::span(lost).subspan(2))
    model.put(client, key, key.size() * 99, kSrs32);

  ring.lose({0, 1});
  EXPECT_TRUE(model.held_by(client));
  EXPECT_ERROR(client.get(lost[0]), Errc::kLost);
  EXPECT_ERROR(client.get(lost[1]), Errc::kNotFound);
}

TEST_F(Failover, HistoriesWithMovesStayLinearizable) {
  Ring ring(Ring::Shape{});
  const Client admin = connect_with(ring, {kRep3, kSrs22});
  SharedHistory history;
  std::vector<std::unique_ptr<BackgroundClient>> clients;
  std::list<Workload> workloads;
  for (unsigned number = 0; number < kModes.size(); ++number) {
    clients.push_back(ring.connect_in_background(kModes.at(number)));
    workloads.emplace_back(*clients.back(), Player(7, number, 12, {0, 200, 9000}), history,
                           std::vector{kRep3, kSrs22, kSrs32}, 5ms);
  }
  for (const Ring::Roles& roles : {Ring::Roles{0, 1}, {2, 3}, {4, 0}, {}}) {
    const std::size_t goal = history.events.size() + scaled(1000, 100);
    EXPECT_TRUE(ring.eventually([&] { return history.events.size() >= goal; }));
    ring.lose(roles);
  }
  for (Workload& workload : workloads) workload.finish();
  EXPECT_TRUE(linearizable(history.events));
  EXPECT_EQ(std::ranges::count(history.events, Answer::kRefused, &Event::answer), 0);
  EXPECT_EQ(history.first_loss, "");
}

}  // namespace
}  // namespace nessie::test
