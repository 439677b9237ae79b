// Nodes with several shards, as those with over 64 GiB have, against a real etcd.

#include <deque>

#include "nessie/sharded_node.h"
#include "support/etcd_server.h"

namespace nessie::test {
namespace {

TEST(ShardedStore, KeepsEveryKeyThroughAHandOverAndARepairOverSharedMemory) {
  ROCKET_NEEDS_ETCD();
  constexpr unsigned kKeys = 200;
  const EtcdServer etcd;
  const std::vector<std::string> addresses = fixed_addresses("tcp", 5);
  std::deque<ShardedNode> nodes;  // The first two get the data roles.
  for (const std::string& address : addresses) {
    NodeOptions options = node_options(address);
    options.shortcut = true;
    options.cluster = {.etcd = {etcd.url()}, .data_nodes = 2, .redundant_nodes = 1};
    nodes.emplace_back(options, 3);
  }
  Client client = connect(addresses.back());
  const auto repaired = [&] {
    const auto schemes = client.schemes();
    return schemes && schemes->back().tolerance == 1;
  };
  const auto expect_every_key = [&] {
    for (unsigned i = 0; i < kKeys; ++i) {
      ASSERT_EQ(client.get(std::to_string(i)), std::string(i, 'v'));
    }
  };
  ASSERT_TRUE(eventually(repaired));
  for (unsigned i = 0; i < kKeys; ++i) must(client.put(std::to_string(i), std::string(i, 'v')));
  EXPECT_EQ(totals(client).keys, kKeys);
  const std::uint64_t sent = client.statistics().network_operations;
  expect_every_key();
  EXPECT_LT(client.statistics().network_operations - sent, kKeys) << "every shard is mapped";

  ASSERT_OK(nodes[0].drain(kTimeout));
  EXPECT_OK(nodes[0].stop());
  expect_every_key();
  ASSERT_TRUE(eventually(repaired));
  EXPECT_OK(nodes[1].stop());  // It hands nothing over, so its values must be decoded.
  expect_every_key();
}

}  // namespace
}  // namespace nessie::test
