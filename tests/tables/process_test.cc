// Tables in stores of real processes, which are stopped and killed.

#include <csignal>

#include "protocol/description.h"
#include "resilience/store.h"
#include "tables/table_rig.h"

namespace nessie::test {
namespace {

/// ADDRESS TABLE: loads the ballast again and again, for an hour at most.
ROCKET_ROLE(ballast_loader) {
  Client client = connect_to_peer(arguments.at(0), Mode::kAuto);
  const Contents ballast = TableLoad::ballast();
  must(client.put("a hashed key, for which it takes a lease", ""));
  for (const auto until = Clock::now() + 1h; Clock::now() < until;) {
    must(client.table(arguments.at(1)).load_all(ballast));
    std::puts("loaded");
    std::this_thread::sleep_for(5ms * scaled(1, 20));
  }
  return 0;
}

/// A write that a killed client had sent may still arrive, so this may have to be repeated.
void erase_ballast(const Table& table) {
  const Contents ballast = TableLoad::ballast();
  std::vector<Operation> batch;
  for (const auto& entry : ballast) batch.push_back(Operation::erase(entry.first));
  table.run(batch);
}

class TableProcesses : public TransportTest {
 protected:
  /// Makes a table under load spread over the nodes and shrink again, and calls `strike` in
  /// between.
  static void grow_and_shrink(PeerStore& store, const std::function<void()>& strike) {
    TableLoad load([&](Mode mode) { return store.connect(mode); }, "t");
    Client client = store.connect();
    load.await_progress();
    Process loader(role("ballast_loader", {store.addresses().front(), "t"}));
    loader.await_line("loaded");
    EXPECT_TRUE(before_long([&] { return table_totals(client).meganode_splits > 0; }));
    loader.kill();
    strike();
    EXPECT_TRUE(before_long([&] {
      const NodeStatistics now = table_totals(client);
      return now.meganodes >= 4 && nodes_with_entries(client) > 1;
    }));
    load.await_progress();
    const NodeStatistics spread = table_totals(client);
    EXPECT_TRUE(before_long([&] {
      erase_ballast(client.table("t"));
      const NodeStatistics now = table_totals(client);
      return now.meganode_merges > spread.meganode_merges && now.meganodes < spread.meganodes &&
             now.moved_keys > spread.moved_keys;
    }));
    load.await_progress();
    EXPECT_TRUE(load.finish());
  }
};

TEST_P(TableProcesses, ADirectStoreStaysLinearizableAsATableSplitsMovesAndMerges) {
  PeerStore store(scheme(), scheme() == "rdma" ? 2 : 3, false, {"--meganode-size", "64K"});
  grow_and_shrink(store, [&] {
    store.node(1).stop();
    std::this_thread::sleep_for(50ms);
    store.node(1).resume();
  });
}

NESSIE_LONG_TEST_ON(TableProcesses, "shm", "tcp", "tls");

using DurableTableProcesses = TableProcesses;

TEST_P(DurableTableProcesses, StayLinearizableThoughANodeIsKilledAmidTheSplits) {
  PeerStore store(scheme(), 3, true, {"--meganode-size", "64K"});
  grow_and_shrink(store, [&] {
    // The one that has split is the likeliest to be at it again.
    Client client = store.connect();
    const std::vector<NodeStatus> nodes = client.status();
    const auto busiest = std::ranges::max_element(
        nodes, {}, [](const NodeStatus& node) { return must(node.statistics).meganode_splits; });
    const auto victim = static_cast<unsigned>(busiest - nodes.begin());
    store.node(victim).kill();
    store.start(victim);
    EXPECT_TRUE(before_long([&] { return client.table("t").exists().has_value(); }));
  });
}

ROCKET_TEST_ON(DurableTableProcesses, "shm", "tcp", "tls");

class TableOfStoppedNode : public TransportTest {};

TEST_P(TableOfStoppedNode, IsScannedAndSearchedByAClientThatHasNeverReadIt) {
  PeerStore store(scheme(), 1, false, {});
  const Contents contents = numbered_contents(0, scaled(5000, 500), 100);
  Client writer = store.connect();
  must(writer.table("t").load_all(contents));
  Client reader = store.connect(Mode::kClient);
  EXPECT_ERROR(reader.get("so that it has joined"), Errc::kNotFound);
  store.node(0).stop();
  EXPECT_TRUE(has_exactly(reader.table("t"), contents));
  EXPECT_EQ(must(reader.table("t").get(contents.rbegin()->first)), contents.rbegin()->second);
  EXPECT_ERROR(reader.table("t").get("absent"), Errc::kNotFound);
  store.node(0).resume();
}

ROCKET_TEST_ON(TableOfStoppedNode, "shm", "rdma");

TEST(TableSurvival, EveryAcknowledgedWriteOutlastsKillMinusNine) {
  PeerStore store("shm", 1, true, {"--sync", "always", "--threads", "2", "--meganode-size", "64K"});
  Contents contents = numbered_contents(0, 2000, 200);
  for (unsigned round = 0; round < 2; ++round) {
    Client client = store.connect();
    const Table table = client.table("t");
    must(table.load_all(contents));
    EXPECT_TRUE(before_long([&] { return table_totals(client).meganodes > 1; }));
    const auto end = std::next(contents.begin(), 300);
    EXPECT_EQ(must(table.erase_range({.to = end->first})), 300);
    contents.erase(contents.begin(), end);
    store.node(0).kill();
    store.start(0);
    for (const Mode mode : {Mode::kClient, Mode::kServer}) {
      Client later = store.connect(mode);
      EXPECT_TRUE(has_exactly(later.table("t"), contents));
    }
  }
}

TEST(TableSurvival, WithSnapshotsAloneACrashLosesOnlyTheLatestWrites) {
  PeerStore store("shm", 1, true,
                  {"--sync", "snapshot", "--snapshot-every", "20ms", "--threads", "2",
                   "--meganode-size", "64K"});
  constexpr std::uint64_t kSaved = 1500;
  Client client = store.connect();
  must(client.table("t").load_all(numbered_contents(0, kSaved, 200)));
  EXPECT_EQ(store.node(0).terminate(), 0);
  store.start(0);
  client = store.connect();
  for (const auto& [key, value] : numbered_contents(kSaved, kSaved + scaled(1000, 200), 200)) {
    must(client.table("t").put(key, value));
  }
  store.node(0).kill();
  store.start(0);
  client = store.connect();
  const std::uint64_t keys = table_totals(client).table_keys;
  EXPECT_GE(keys, kSaved);
  EXPECT_TRUE(has_exactly(client.table("t"), numbered_contents(0, keys, 200)));
}

TEST(TableSurvival, ReplicatedAndCodedTablesOutlastANodeAndThenTheRestartOfAll) {
  constexpr Scheme kRep2 = Scheme::replicated(2);
  constexpr Scheme kSrs21 = Scheme::coded(2, 1);
  Store store("tcp", {.data = 2,
                      .redundant = 1,
                      .spares = 1,
                      .schemes = {kSrs21, kRep2},
                      .flags = {"--memory", "16M", "--meganode-size", "64K"},
                      .durable = true});
  Client& client = store.client();
  const Contents contents = numbered_contents(0, 600, 500);
  const auto expect_intact = [&] {
    for (const Mode mode : {Mode::kClient, Mode::kServer}) {
      Client reader = store.connect(mode);
      EXPECT_TRUE(has_exactly(reader.table("replicated"), contents));
      EXPECT_TRUE(has_exactly(reader.table("coded"), contents));
    }
  };
  TableLoad load([&](Mode mode) { return store.connect(mode); }, "busy", kRep2);
  must(client.table("replicated").load_all(contents, kRep2));
  must(client.table("coded").load_all(contents, kSrs21));
  must(client.table("busy").load_all(TableLoad::ballast()));
  EXPECT_TRUE(before_long([&] { return table_totals(client).meganodes >= 8; }));
  EXPECT_GT(must(client.status().at(0).statistics).table_keys, 0);

  const internal::ClusterConfig before = store.config();
  store.kill({0});
  store.await_successor(0, before);
  expect_intact();
  load.await_progress();
  EXPECT_TRUE(load.finish());
  store.restart_dead();
  store.await_whole();

  const std::vector<std::string> all = internal::split_list(store.addresses());
  for (const std::string& address : all) store.node_at(address).signal(SIGKILL);
  for (const std::string& address : all) store.node_at(address).wait();
  store.restart_dead();
  store.await_whole();
  expect_intact();
}

}  // namespace
}  // namespace nessie::test
