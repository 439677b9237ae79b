// Nodes that host several shards, as those with over 64 GiB do.

#include <set>

#include "base/system.h"
#include "nessie/sharded_node.h"
#include "server/setup.h"

namespace nessie::test {
namespace {

class NessieShards : public TransportTest {
 protected:
  static constexpr unsigned kShards = 3;
  static constexpr unsigned kKeys = 200;

  std::unique_ptr<ShardedNode> start(unsigned node, unsigned shards = kShards) {
    return std::make_unique<ShardedNode>(node_options(peers_[node], peers_), shards);
  }

  static std::string key(unsigned number) { return fmt::format("key {}", number); }
  static void fill(Client& client) {
    for (unsigned i = 0; i < kKeys; ++i) {
      ASSERT_TRUE(eventually([&] { return client.put(key(i), key(i)).has_value(); }));
    }
  }

  const std::vector<std::string> peers_ = fixed_addresses(scheme(), 2);
};

TEST_P(NessieShards, EveryModeFindsEveryKeyAndStatusHasARowForEachNode) {
  const auto first = start(0);
  const auto second = start(1);
  Client writer = connect(peers_[1]);
  fill(writer);
  for (const Mode mode : kModes) {
    Client client = connect(peers_[0], mode);
    for (unsigned i = 0; i < kKeys; ++i) ASSERT_EQ(must(client.get(key(i))), key(i));
  }
  std::set<std::string> scanned;
  ScanPage page;
  do {
    page = must(writer.scan(page.cursor, 65536));
    scanned.insert(page.keys.begin(), page.keys.end());
  } while (page.cursor != 0);
  EXPECT_EQ(scanned.size(), kKeys);

  const std::vector<NodeStatus> nodes = writer.status();
  ASSERT_EQ(nodes.size(), 2);
  EXPECT_EQ(nodes[1].address, peers_[1]);
  EXPECT_GT(must(nodes[1].statistics).memory_bytes, 6 * kMiB);
  EXPECT_EQ(totals(writer).keys, kKeys);
}

TEST_P(NessieShards, ALoneNodeServesAndStopsAtOnce) {
  ShardedNode node(node_options(peers_[0]), kShards);
  Client client = connect(peers_[0]);
  fill(client);
  EXPECT_EQ(totals(client).keys, kKeys);
  EXPECT_OK(node.drain(kTimeout));
  EXPECT_OK(node.stop());
}

TEST_P(NessieShards, ANodeStaysWhileAnyShardHasAKeyAndAllKnowOfTheirLoss) {
  const auto first = start(0);
  auto second = start(1);
  Client client = connect(peers_[0]);
  fill(client);
  // Hashes are divided evenly, so this is in the last shard of the second node.
  const std::string last = key_at(2 * kShards - 1, std::vector(2 * kShards, peers_[0]));
  must(client.put(last, "value"));
  for (unsigned i = 0; i < kKeys; ++i) must(client.erase(key(i)));
  EXPECT_TRUE(
      eventually([&] { return failed_with(second->drain({}), Errc::kWouldBlock, "be lost"); }));

  // A shard that was empty when the drain began holds the node back once it has a key.
  const std::string late = key_at(kShards, std::vector(2 * kShards, peers_[0]));
  must(client.put(late, "value"));
  idle_for(1s);
  must(client.erase(last));
  EXPECT_ERROR(second->drain(500ms), Errc::kWouldBlock, "be lost");
  must(client.put(last, "value"));
  EXPECT_ERROR(second->stop(), Errc::kLost);

  second = start(1);
  EXPECT_TRUE(eventually([&] { return failed_with(client.get(last), Errc::kLost); }));
  must(client.accept_loss());
  EXPECT_ERROR(client.get(last), Errc::kNotFound);
}

TEST_P(NessieShards, PeersWithUnequalNumbersOfShardsAreNamed) {
  const auto first = start(0);
  const auto second = start(1, 1);
  for (const std::string& given : {peers_[0], peers_[1], peers_[0] + "," + peers_[1]}) {
    // A client that hears too late from the other node connects, and learns on first use.
    EXPECT_TRUE(eventually([&] {
      auto client = Client::connect(given, client_options());
      return failed_with(client.and_then([](Client& it) { return it.ping(); }), Errc::kProtocol,
                         "--memory");
    }));
  }
}

NESSIE_LONG_TEST_ON(NessieShards, "shm", "tcp");

TEST(NessieShardCount, RisesWithEach64GiB) {
  EXPECT_EQ(internal::count_shards(kMiB, 1), 1);
  EXPECT_EQ(internal::count_shards(kMaxNodeBytes, 1), 1);
  EXPECT_EQ(internal::count_shards(kMaxNodeBytes + 1, 1), 2);
  EXPECT_EQ(internal::count_shards(3 * kMaxNodeBytes, 3), 3);
  EXPECT_EQ(internal::count_shards(3 * kMaxNodeBytes + 1, 3), 6);
}

TEST(NessieShardCount, TheShardsTogetherMustFitInTheHostsMemory) {
  NodeOptions options = node_options(fresh_address("shm"));
  options.memory_bytes = 16 * kMaxNodeBytes;
  if (rocketnet::internal::check_fits_in_memory("it", options.memory_bytes)) {
    GTEST_SKIP() << "this host could lend that much";
  }
  EXPECT_ERROR(Node::start(options), Errc::kNoMemory, "a node of");
}

}  // namespace
}  // namespace nessie::test
