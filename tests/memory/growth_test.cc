// A node's memory is a limit: what it takes, what it gives back, and what fits.

#include <filesystem>

#include "memory/measured_node.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

class MemoryGrowth : public PolicyTest {};

/// `ROCKET_TEST_KEYS=20000000` makes it the full size.
TEST_P(MemoryGrowth, AStoreWithNoSizesTakesManyKeysAndLargeValuesAndGivesTheMemoryBack) {
  const char* const given = std::getenv("ROCKET_TEST_KEYS");
  const std::uint64_t keys = given != nullptr ? std::stoull(given) : scaled(600'000, 10'000);
  const unsigned large_values = given != nullptr ? 5 : 1;
  MeasuredNode node(GetParam(), {});
  Client client = node.connect();
  EXPECT_GE(totals(client).memory_bytes,
            std::min(rocketnet::host_memory().total_bytes / 4, kMaxNodeBytes));
  const std::size_t start = node.footprint();
  const std::size_t resident = node.process().resident_bytes();
  EXPECT_LT(start, 32 * kMiB);

  ASSERT_EQ(put_keys(client, 0, keys, 16), keys);
  const std::size_t with_keys = node.footprint();
  std::string value = random_bytes(kMiB);
  while (value.size() < 100 * kMiB) value.append(value, 0, kMiB);
  for (unsigned i = 0; i < large_values; ++i) ASSERT_OK(client.put(std::to_string(i), value));
  EXPECT_GT(node.footprint(), keys * 72 + large_values * 100 * kMiB);
  EXPECT_TRUE(must(client.get("0")) == value);
  EXPECT_EQ(count_keys(client, 0, keys, 10), keys / 10);

  erase_keys(client, keys, {});
  for (unsigned i = 0; i < large_values; ++i) must(client.erase(std::to_string(i)));
  const std::size_t slack = given != nullptr ? 64 * kMiB : 24 * kMiB;
  EXPECT_TRUE(eventually(
      [&] {
        // A direct node maps its region three times, and the kernel counts each.
        return node.footprint() <= start + slack &&
               (scaled(0, 1) == 1 || node.process().resident_bytes() <= resident + 64 * kMiB);
      },
      {}, 120s));
  fmt::print("{} MiB at the start, {} with the keys, and {} at the end; resident {} and {}\n",
             start / kMiB, with_keys / kMiB, node.footprint() / kMiB, resident / kMiB,
             node.process().resident_bytes() / kMiB);
  // What was given back is as good as new.
  ASSERT_EQ(put_keys(client, 0, 5000, 4000), 5000);
  EXPECT_EQ(count_keys(client, 0, 5000), 5000);
}

TEST_P(MemoryGrowth, ScatteredSurvivorsArePackedSoThatTheRestCanBeGivenBack) {
  constexpr std::uint64_t kKeys = 20'000;
  MeasuredNode node(GetParam(), {.memory_bytes = 256 * kMiB});
  Client client = node.connect();
  const std::size_t start = node.region_bytes();
  ASSERT_EQ(put_keys(client, 0, kKeys, 4000), kKeys);
  EXPECT_GT(node.region_bytes(), start + 70 * kMiB);
  erase_keys(client, kKeys, [](std::uint64_t key) { return key % 16 != 0; });
  EXPECT_TRUE(eventually(
      [&] {
        // Readers and writers go on while entries move and pages are punched out.
        EXPECT_EQ(put_keys(client, kKeys, kKeys + 4, 4000), kKeys + 4);
        EXPECT_EQ(count_keys(client, 0, kKeys, 16), kKeys / 16);
        EXPECT_EQ(count_keys(client, kKeys, kKeys + 4), 4);
        return node.region_bytes() < start + 30 * kMiB;
      },
      {}, 60s))
      << node.region_bytes() - start;
}

TEST_P(MemoryGrowth, KeysThatOneClientWritesAndAnotherErasesDoNotPileUp) {
  constexpr std::uint64_t kRound = 1000;
  MeasuredNode node(GetParam(), {.memory_bytes = 512 * kMiB});
  Client writer = node.connect();
  Client eraser = node.connect();
  const std::size_t start = node.region_bytes();
  // One key in 16 stays, so no span comes free as a whole.
  for (std::uint64_t first = 0; first < 24 * kRound; first += kRound) {
    ASSERT_EQ(put_keys(writer, first, first + kRound, 4000), first + kRound);
    erase_keys(eraser, first + kRound,
               [&](std::uint64_t key) { return key >= first && key % 16 != 0; });
    ASSERT_TRUE(eventually([&] { return totals(eraser).entries == (first + kRound + 15) / 16; }));
  }
  EXPECT_LT(node.region_bytes(), start + 32 * kMiB);
}

TEST_P(MemoryGrowth, AValueIsStoredWhereEveryOtherSmallOneWasErased) {
  const std::size_t memory_bytes = scaled(64, 4) * kMiB;
  MeasuredNode node(GetParam(), {.memory_bytes = memory_bytes});
  Client client = node.connect();
  const std::uint64_t keys = put_keys(client, 0, memory_bytes / 200, 200);
  EXPECT_GT(keys * (40 + 16 + 200 + 8), memory_bytes * 95 / 100);
  EXPECT_ERROR(client.put("large", random_bytes(460'000)), Errc::kNoMemory, "--memory");
  erase_keys(client, keys, [](std::uint64_t key) { return key % 2 == 0; });
  const std::string value = random_bytes(460'000);
  ASSERT_OK(client.put("large", value));
  EXPECT_TRUE(must(client.get("large")) == value);
  EXPECT_EQ(count_keys(client, 1, keys, 2), keys / 2);
}

TEST_P(MemoryGrowth, LargeValuesAreMovedToJoinTheGapsBetweenThem) {
  MeasuredNode node(GetParam(), {.memory_bytes = 64 * kMiB});
  Client client = node.connect();
  // No gap will be as long as any value that stays.
  for (unsigned key = 0; key < 8; ++key) {
    ASSERT_EQ(put_keys(client, key, key + 1, key % 2 == 0 ? 4'900'000 : 11'000'000), key + 1);
    // A lease that the client has taken ahead would put the next value elsewhere.
    client = node.connect();
  }
  erase_keys(client, 8, [](std::uint64_t key) { return key % 2 == 0; });
  EXPECT_ERROR(client.put("larger", std::string(24 * kMiB, 'v')), Errc::kNoMemory);
  ASSERT_EQ(put_keys(client, 9, 10, 20'000'000), 10);
  EXPECT_EQ(count_keys(client, 1, 10, 2), 5);
  EXPECT_GT(totals(client).compacted, 0);
}

TEST_P(MemoryGrowth, HundredsOfSmallGapsAreJoined) {
  constexpr std::uint64_t kKeys = 2 * 320;
  MeasuredNode node(GetParam(), {.memory_bytes = 64 * kMiB});
  Client client = node.connect();
  // Values of one block and of two, whose spans lie mixed.
  for (std::uint64_t key = 0; key < kKeys; ++key) {
    ASSERT_EQ(put_keys(client, key, key + 1, key % 2 == 0 ? 65'000 : 130'000), key + 1);
  }
  erase_keys(client, kKeys, [](std::uint64_t key) { return key % 2 == 0; });
  ASSERT_EQ(put_keys(client, kKeys, kKeys + 1, 24'000'000), kKeys + 1);
  EXPECT_EQ(count_keys(client, 0, kKeys + 1), kKeys / 2 + 1);
}

TEST_P(MemoryGrowth, AShortageOfTheHostsMemoryIsAnErrorThatEndsWithIt) {
  const TempDir root;
  std::filesystem::create_directories(root.path("proc"));
  const auto set_available = [&](std::size_t bytes) {
    root.write("next", fmt::format("MemTotal: 4194304 kB\nMemAvailable: {} kB\n", bytes / kKiB));
    std::filesystem::rename(root.path("next"), root.path("proc/meminfo"));
  };
  set_available(1024 * kMiB);
  MeasuredNode node(GetParam(), {.memory_bytes = 128 * kMiB, .host_root = root.path()});
  Client client = node.connect();
  ASSERT_EQ(put_keys(client, 0, 100, 60'000), 100);

  set_available(0);
  std::uint64_t keys = 100;
  // The node looks every so often, and until then may take what it last saw.
  const std::string value(60'000, 'v');
  for (; keys < 1500 && put_keys(client, keys, keys + 1, value.size()) > keys; ++keys) {
    if (keys % 8 == 0) std::this_thread::sleep_for(5ms);
  }
  ASSERT_LT(keys, 1500);
  EXPECT_ERROR(client.put("large", std::string(32 * kMiB, 'v')), Errc::kNoMemory,
               "host has no memory");
  EXPECT_EQ(count_keys(client, 0, keys), keys);

  set_available(1024 * kMiB);
  EXPECT_TRUE(
      eventually([&] { return client.put("large", std::string(32 * kMiB, 'v')).has_value(); }));
}

NESSIE_TEST_BOTH_POLICIES(MemoryGrowth);

// What the client tells the node would fill the way to it many times over.
TEST(MemoryOfAStoppedNode, IsStillTakenAndReadByItsClients) {
  MeasuredNode node("direct", {.memory_bytes = 128 * kMiB, .evict = true});
  Client client = node.connect();
  must(client.put("first", "value"));
  node.process().stop();
  ASSERT_EQ(put_keys(client, 0, 20'000, 4000), 20'000);
  EXPECT_EQ(count_keys(client, 0, 20'000), 20'000);
  node.process().resume();
  EXPECT_EQ(totals(client).keys, 20'001);
}

TEST(MemoryOfPeers, GrowsWhenTheyAreRestartedWithMore) {
  const auto peers = fixed_addresses("shm", 2);
  const LogCapture quiet;
  std::vector<Node> nodes;
  const auto start = [&](const std::string& address, std::size_t memory_bytes) {
    NodeOptions options = node_options(address, peers);
    options.memory_bytes = memory_bytes;
    options.cluster.accept_loss = true;
    return must(Node::start(options));
  };
  for (const std::string& peer : peers) nodes.push_back(start(peer, 2 * kMiB));
  Client client = connect(peers[0]);
  EXPECT_LT(put_keys(client, 0, 200, 60'000), 70);
  for (std::size_t i = 0; i < peers.size(); ++i) {
    (void)nodes[i].stop();  // It reports the keys that end with it.
    nodes[i] = start(peers[i], 8 * kMiB);
  }
  client = connect(peers[0]);
  EXPECT_EQ(totals(client).memory_bytes, 16 * kMiB);
  EXPECT_EQ(put_keys(client, 0, 200, 60'000), 200);
}

}  // namespace
}  // namespace nessie::test
