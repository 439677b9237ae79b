// The samples were written by the first version of each format, and must never be made again.

#include <filesystem>
#include <sstream>

#include "rbmq/replication/cluster_state.h"
#include "rbmq/replication/data_directory.h"
#include "replication/calls.h"
#include "support/results.h"
#include "support/source.h"

namespace rbmq::internal::replication::test {
namespace {

std::string sample(const std::string& name) {
  return rocket::test::in_source("tests/replication/samples/" + name);
}

/// Each key is on a line that begins with `=`, and its value on those that follow.
rocket::sim::MemoryStore::Entries sample_entries() {
  rocket::sim::MemoryStore::Entries entries;
  std::istringstream text(rocket::test::read_file(sample("etcd-1.txt")));
  std::string key;
  for (std::string line; std::getline(text, line);) {
    if (line.starts_with('=')) {
      key = line.substr(1);
      entries[key].pair = {key, "", 1};
    } else {
      entries[key].pair.value += key.ends_with("/head") ? line : line + '\n';
    }
  }
  return entries;
}

TEST(Formats, ABrokerJoinsTheClusterOfTheSampleOfEtcd) {
  SimulatedCluster cluster({.brokers = 0});
  cluster.etcd.entries() = sample_entries();
  ASSERT_OK(cluster.join(cluster.add_host()));
  const Metadata& metadata = cluster.metadata();
  EXPECT_EQ(metadata.cluster_id, "00c0ffee00c0ffee");
  EXPECT_EQ(cluster[0].id, 6);
  EXPECT_EQ(metadata.brokers.at(1).endpoints, (Endpoints{"tcp://10.0.0.1:7400", "kafka 1", 9092}));
  EXPECT_TRUE(metadata.brokers.at(3).retiring);
  EXPECT_FALSE(metadata.brokers.contains(5));
  ASSERT_EQ(metadata.topics.size(), 2);
  const TopicInfo& orders = metadata.topics.at("orders");
  EXPECT_EQ(orders.config, (ConfigMap{{"cleanup.policy", "compact, delete"}}));
  EXPECT_EQ(orders.placement, Placement::kCounted);
  EXPECT_EQ(orders.partitions.at(0), (PartitionInfo{{1, 2, 4, 3}, {1, 2}, 1, 8, {3}, 2}));
  // Its leader has restarted since.
  EXPECT_EQ(orders.partitions.at(1).leader, kNoBroker);
  EXPECT_TRUE(metadata.topics.at("__queue_groups").is_internal);
}

TEST(Formats, ALoneBrokerOpensTheSampleOfItsFolder) {
  SimulatedCluster cluster({.brokers = 0});
  SimulatedBroker& broker = cluster.add_host();
  broker.alone = true;
  const std::string root = sample("alone-1");
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    const std::string path = entry.path();
    if (entry.is_regular_file())
      broker.disk.set_contents("/data" + path.substr(root.size()), rocket::test::read_file(path));
  }
  ASSERT_OK(cluster.join(broker));
  ASSERT_EQ(cluster.metadata().topics.size(), 1);
  EXPECT_EQ(cluster.metadata().topics.at("orders").partitions.size(), 2);
  EXPECT_EQ(term_of(cluster, "orders")->config().retention_ms, 3'600'000);
}

TEST(Formats, LaterOnesAreRefused) {
  for (const std::string key : {"/rbmq/rbmq/now/head", "/rbmq/rbmq/change/000000000000002a"}) {
    SimulatedCluster cluster({.brokers = 0});
    cluster.etcd.entries() = sample_entries();
    std::string& value = cluster.etcd.entries().at(key).pair.value;
    value.at(value.find('1')) = '2';
    EXPECT_ERROR(cluster.join(cluster.add_host()), Errc::kUnsupported, "upgrade");
  }
  rocket::sim::Disk disk(1);
  ASSERT_OK(rocketnet::must(rocketnet::storage::Folder::create(disk, "/data"))
                .write_document("broker", {{'B', 'R', 'K', 'R'}, 2}, ""));
  EXPECT_ERROR(DataDirectory::open(disk, "/data", true, 1), Errc::kUnsupported);
}

TEST(Formats, AChangeThatMakesNoSenseIsDamage) {
  const std::string start =
      "rbmq-metadata 1 change 1 0\ncluster c 1\nbroker 1 1 1 0 - - 0\ntopic a t 0 0\n";
  const auto apply = [](const std::string& text) {
    Touched touched;
    return ClusterState().apply(text, touched);
  };
  EXPECT_OK(apply(start + "p 0 0 1 1 1 - -1\n"));
  for (const char* const line :
       {"p 1 0 1 1 1 - -1", "p 0 0 2 1 1 - -1", "p 0 0 2 2 2 - -1", "p 0 0 1 1,1 1 - -1",
        "p 0 0 1 1 1 1 -1", "p 0 0 1 1 1 -", "p 0 0 1 1 1 - -1\nforget 1", "topic b t 0 0",
        "topic a u 0 0", "topic b u 0 0 k %f", "in b", "cluster d 1", "unheard of"}) {
    EXPECT_ERROR(apply(start + line), Errc::kLost, "damaged") << line;
  }
  EXPECT_ERROR(apply("rbmq-metadata 1 change 2 0\n"), Errc::kLost, "change 1 is missing");
}

}  // namespace
}  // namespace rbmq::internal::replication::test
