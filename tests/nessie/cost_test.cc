// What operations cost, by RocketNet's counters, and what keys cost in memory.

#include "format/entry.h"
#include "format/size_class.h"
#include "nessie/rig.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

struct Cost {
  std::uint64_t round_trips = UINT64_MAX;
  std::uint64_t atomics = 0;
  std::uint64_t bytes = 0;
  std::uint64_t migrations = 0;
};

Cost cost_of(Client& client, const std::function<void()>& action) {
  const ClientStatistics before = client.statistics();
  action();
  const ClientStatistics after = client.statistics();
  return {after.network_batches - before.network_batches,
          after.network_atomics - before.network_atomics,
          after.network_bytes - before.network_bytes, after.migrations - before.migrations};
}

/// Leasing, recycling and a loaded machine add to an operation now and then.
Cost least_cost_of(Client& client, const std::function<void()>& action) {
  Cost least;
  for (int i = 0; i < 30; ++i) {
    const Cost cost = cost_of(client, action);
    if (std::pair(cost.round_trips, cost.bytes) < std::pair(least.round_trips, least.bytes))
      least = cost;
  }
  return least;
}

class NessieCost : public TransportTest {
 protected:
  static Node start(const std::string& address, const std::vector<std::string>& peers = {},
                    std::uint64_t keys = 0, bool shortcut = false) {
    NodeOptions options = node_options(address, peers);
    options.grace = 1s;
    options.keys = keys;
    options.shortcut = shortcut;
    return must(Node::start(options));
  }

  static Client uncached(const Node& node, const std::function<void(ClientOptions&)>& adjust = {}) {
    ClientOptions options = client_options();
    options.cache_bytes = 0;
    if (adjust) adjust(options);
    return must(Client::connect(node.addresses().front(), options));
  }
};

TEST_P(NessieCost, AGetTakesTwoRoundTripsAndAnUpdateThreeWithOneSwap) {
  const Node node = start(fresh_address());
  Client client = uncached(node);
  const Cost update = least_cost_of(client, [&] { must(client.put("key", "value")); });
  EXPECT_EQ(update.round_trips, clients_can_write(scheme()) ? 3 : 1);
  EXPECT_EQ(update.atomics, clients_can_write(scheme()) ? 1 : 0);
  const Cost get = least_cost_of(client, [&] { must(client.get("key")); });
  EXPECT_EQ(get.round_trips, 2);
  EXPECT_EQ(get.atomics, 0);
  EXPECT_EQ(least_cost_of(client, [&] { EXPECT_FALSE(client.get("absent")); }).round_trips, 2);

  for (const std::size_t bytes : {100'000, 100'500, 99'000}) {
    const std::string value = random_bytes(bytes, bytes);
    must(client.put("large", value));
    EXPECT_EQ(
        least_cost_of(client, [&] { EXPECT_TRUE(must(client.get("large")) == value); }).round_trips,
        2);
  }

  Client asking = connect(node, Mode::kServer);
  EXPECT_EQ(least_cost_of(asking, [&] { must(asking.put("key", "value")); }).round_trips, 1);
}

TEST_P(NessieCost, ACachedGetTakesOneRoundTripAndIsNeverStale) {
  const Node node = start(fresh_address());
  Client reader = connect(node);
  Client writer = connect(node);
  for (const unsigned seed : {1, 2}) {
    const std::string value = random_bytes(20'000, seed);
    must(writer.put("key", value));
    const auto get = [&] { EXPECT_TRUE(must(reader.get("key")) == value); };
    get();
    EXPECT_LT(cost_of(reader, get).bytes, 200);
    EXPECT_TRUE(eventually([&] { return least_cost_of(reader, get).round_trips == 1; }));
  }
}

TEST_P(NessieCost, FilterBitsAndMultipleReadsSpareTheReadingOfOtherKeys) {
  const Node node = start(fresh_address(), {}, 100);
  Client writer = uncached(node);
  for (int key = 200; key < 900; ++key)
    must(writer.put(std::to_string(key), std::string(9000, 'v')));
  const auto bytes_to_miss = [&](bool filter_bits, bool multiple_reads) {
    Client client = uncached(node, [&](ClientOptions& options) {
      options.filter_bits = filter_bits;
      options.multiple_reads = multiple_reads;
    });
    return cost_of(client,
                   [&] {
                     for (int key = 100; key < 200; ++key)
                       EXPECT_FALSE(client.get(std::to_string(key)));
                   })
        .bytes;
  };
  const std::uint64_t plain = bytes_to_miss(false, false);
  EXPECT_LT(bytes_to_miss(true, false), plain / 5);
  EXPECT_LT(bytes_to_miss(false, true), plain / 50);
}

TEST_P(NessieCost, AMigrationMovesNoValue) {
  if (!clients_can_write(scheme())) GTEST_SKIP() << "the card has no atomics";
  constexpr std::size_t kBytes = 16 * kKiB;
  const Node node = start(fresh_address(), {}, 100);
  Client client = uncached(node);
  // The index is then about half full, just short of its first split.
  const std::uint64_t slots = totals(client).slots;
  for (unsigned key = 0; key < slots / 2; ++key) must(client.put(fmt::format("small {}", key), ""));
  std::uint64_t migrations = 0;
  for (int key = 0; migrations < 5; ++key) {
    const Cost put =
        cost_of(client, [&] { must(client.put(std::to_string(key), std::string(kBytes, 'v'))); });
    ASSERT_LT(put.bytes, 2 * kBytes);
    ASSERT_LT(key, 5000);
    migrations += put.migrations;
    must(client.erase(std::to_string(key)));
  }
}

TEST_P(NessieCost, TenTimesTheKeysCostNoMore) {
  const auto cost_with = [](unsigned keys) {
    const Node node = start(fresh_address(), {}, keys);
    Client loader = connect(node);
    std::vector<std::string> names;
    std::vector<Operation> puts;
    for (unsigned key = 0; key < keys; ++key) names.push_back(fmt::format("{:08}", key));
    for (const std::string& name : names) puts.push_back(Operation::put(name, "value"));
    loader.run(puts);
    for (const Operation& put : puts) EXPECT_OK(put.result);
    Client client = uncached(node);
    return cost_of(client, [&] {
      for (unsigned key = 0; key < 100; ++key) {
        must(client.get(names[key]));
        must(client.run(Operation::inspect(names[keys - 1 - key])));
      }
    });
  };
  const Cost few = cost_with(scaled(2000, 300));
  const Cost many = cost_with(scaled(20'000, 3000));
  EXPECT_LE(many.round_trips, few.round_trips * 105 / 100);
  EXPECT_LE(many.bytes, few.bytes * 110 / 100);
}

NESSIE_LONG_TEST_ON(NessieCost, "tcp");

/// Only the first node offers shared memory, so it stands for the client's own host.
class NessiePlacement : public NessieCost {};

TEST_P(NessiePlacement, ALocalValueStaysOffTheNetworkAndOutlivesItsWriterAndItsNode) {
  const auto peers = fixed_addresses(scheme(), 2);
  std::optional<Node> near = start(peers[0], peers, 0, true);
  const Node far = start(peers[1], peers);
  const std::string key = key_at(1, peers);
  const std::string value = random_bytes(kMiB);
  {
    Client client = uncached(far);
    const auto put = [&] { must(client.put(key, value)); };
    ASSERT_TRUE(eventually([&] { return cost_of(client, put).bytes < kKiB; }));
    const Cost get = least_cost_of(client, [&] { EXPECT_TRUE(must(client.get(key)) == value); });
    EXPECT_EQ(get.round_trips, 1);
    EXPECT_LT(get.bytes, 100);

    Client homing =
        uncached(far, [](ClientOptions& options) { options.placement = Placement::kHome; });
    EXPECT_GT(cost_of(homing, [&] { must(homing.put(key_at(1, peers, 1), value)); }).bytes, kMiB);
  }
  EXPECT_TRUE(must(uncached(far).get(key)) == value);
  const LogCapture quiet;
  near.reset();
  EXPECT_TRUE(must(uncached(far).get(key)) == value);
}

ROCKET_TEST_ON(NessiePlacement, "tcp");

TEST(NessieOverhead, IsAtMost54BytesAnEntry15PercentOfTheDataAnd31BytesOfIndex) {
  const auto allowed = [](std::size_t data) { return data + 64 + data * 15 / 100; };
  constexpr std::size_t kIndexBytes = 10;
  // The worst case of each class is the least that needs it. Only 257 keys have under two bytes.
  std::size_t smallest = 2;
  for (unsigned number = 0; number < internal::kSizeClasses.count; ++number) {
    const internal::SizeClass& shape = internal::size_class(number);
    ASSERT_EQ(internal::class_for(smallest + sizeof(internal::EntryHeader)), number);
    EXPECT_LE(shape.footprint() + kIndexBytes, allowed(smallest)) << "class " << number;
    smallest = shape.cell_bytes + 1 - sizeof(internal::EntryHeader);
  }
  for (const std::size_t bytes : {0, 256, 1000}) {
    NodeOptions options = node_options(fresh_address("shm"));
    options.keys = 5000;
    const Node node = must(Node::start(options));
    Client client = connect(node);
    for (unsigned key = 0; key < options.keys; ++key)
      must(client.put(fmt::format("{:08}", key), std::string(bytes, 'v')));
    const NodeStatistics statistics = totals(client);
    EXPECT_LE(statistics.used_bytes, options.keys * (allowed(8 + bytes) - kIndexBytes));
    EXPECT_LE(8 * statistics.slots, options.keys * 31);
  }
}

}  // namespace
}  // namespace nessie::test
