// Nodes with data directories and --peers, which return with the right folders and with wrong ones.

#include "durability/durable_rig.h"
#include "durability/lineage.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

class DurablePeers : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(start(0));
    ASSERT_OK(start(1));
    write("first");
  }

  [[nodiscard]] std::string folder_of(unsigned node) const {
    return folder.path(std::to_string(node));
  }
  Result<void> start(unsigned node, bool accept_loss = false, unsigned threads = 2) {
    nodes.at(node).reset();
    NodeOptions options = durable_options(peers[node], folder_of(node), peers);
    options.threads = threads;
    options.cluster.accept_loss = accept_loss;
    return Node::start(options).map([&](Node started) { nodes[node] = std::move(started); });
  }
  void write(const std::string& prefix) {
    Client client = connect(peers[0]);
    put_keys(client, contents, prefix, 40);
  }
  /// Stops node 1 once node 0 has heard of its present run, and so hears of all its writes.
  void stop_second() {
    const std::string path = folder_of(0) + "/shard-1-of-2/peers";
    const auto lineage_in = [](const std::string& file) {
      constexpr std::size_t kBefore = sizeof(rocketnet::storage::FileHeader) + 32;
      const std::string bytes = std::filesystem::exists(file) ? read_file(file) : "";
      if (bytes.size() < kBefore + 32) return internal::Lineage();
      const std::string payload = bytes.substr(kBefore, bytes.size() - kBefore - 32);
      return internal::decode_lineage(rocketnet::bytes_of(payload)).value();
    };
    ASSERT_TRUE(eventually([&] {
      const internal::Lineage own = lineage_in(folder_of(1) + "/shard-1-of-2/peers");
      return !own.runs.empty() && own.runs.back().position.segment == 0 &&
             lineage_in(path).peers[2].run == own.runs.back().run;
    }));
    nodes[1].reset();
  }

  LogCapture logged;
  TempDir folder;
  std::vector<std::string> peers = fixed_addresses("shm", 2);
  std::array<std::optional<Node>, 2> nodes;
  Contents contents;
};

TEST_F(DurablePeers, ReturnWholeOneByOneAndAllAtOnceEvenAtOtherAddresses) {
  Client client = connect(peers[0]);
  stop_second();
  ASSERT_OK(start(1));
  EXPECT_TRUE(holds(client, contents));
  nodes = {};
  peers = fixed_addresses("shm", 2);
  ASSERT_OK(start(1));
  ASSERT_OK(start(0));
  client = connect(peers[1]);
  EXPECT_TRUE(holds(client, contents));
  EXPECT_OK(nodes[0]->check_ready());
}

TEST_F(DurablePeers, AnEmptyFolderIsRefusedUntilTheLossIsAccepted) {
  stop_second();
  std::filesystem::remove_all(folder_of(1));
  EXPECT_ERROR(start(1), Errc::kLost, "--accept-loss");
  EXPECT_ERROR(start(1), Errc::kLost, "--accept-loss");
  ASSERT_OK(start(1, true));
  contents.clear();
  write("first");
  ASSERT_OK(start(1));
  Client client = connect(peers[1]);
  EXPECT_TRUE(holds(client, contents));
}

TEST_F(DurablePeers, AnOldCopyIsRefusedHoweverOftenItIsTried) {
  const std::string copy = folder.path("copy");
  const std::string latest = folder.path("latest");
  stop_second();
  replace_folder(copy, folder_of(1));
  ASSERT_OK(start(1));
  write("later");
  stop_second();
  replace_folder(latest, folder_of(1));
  replace_folder(folder_of(1), copy);
  for (int attempt = 0; attempt < 3; ++attempt) EXPECT_ERROR(start(1), Errc::kLost, "an old copy");
  replace_folder(folder_of(1), latest);
  ASSERT_OK(start(1));
  Client client = connect(peers[1]);
  EXPECT_TRUE(holds(client, contents));
}

TEST_F(DurablePeers, ANodeStopsServingWhenAPeerThatKnowsOfItsLossReturns) {
  stop_second();
  nodes[0].reset();
  std::filesystem::remove_all(folder_of(1));
  ASSERT_OK(start(1));
  ASSERT_OK(start(0));
  ASSERT_TRUE(eventually([&] { return logged.has("--accept-loss"); }));
  EXPECT_ERROR(nodes[1]->check_health(), Errc::kLost);
  ClientOptions impatient = client_options();
  impatient.timeout = 300ms;
  const std::string key = key_at(1, peers);
  EXPECT_TRUE(eventually([&] {
    const auto found = Client::connect(peers[0], impatient).and_then([&](Client client) {
      return client.get(key);
    });
    return !found && found.error().message().find("--accept-loss") != std::string::npos;
  }));
}

TEST_F(DurablePeers, AChangeOfThreadsOnOneNodeIsReportedAndCanBeUndone) {
  stop_second();
  ASSERT_OK(start(1, false, 3));
  EXPECT_ERROR(nodes[1]->check_ready(), Errc::kProtocol, "the same --threads");
  ASSERT_OK(start(1));
  Client client = connect(peers[1]);
  EXPECT_TRUE(holds(client, contents));
}

TEST_F(DurablePeers, AnotherNodesFolderIsRefused) {
  nodes = {};
  replace_folder(folder_of(1), folder_of(0));
  EXPECT_ERROR(start(1), Errc::kInvalidArgument, "belongs to number 1 of --peers");
}

TEST_F(DurablePeers, ThatDisagreeOnHavingADataDirectorySaySo) {
  nodes[1].reset();
  NodeOptions without = node_options(peers[1], peers);
  without.threads = 2;
  nodes[1] = must(Node::start(without));
  ASSERT_TRUE(eventually([&] { return !nodes[0]->check_ready(); }));
  EXPECT_ERROR(nodes[0]->check_ready(), Errc::kProtocol, "give every node one, or none");
  EXPECT_TRUE(eventually([&] { return logged.has("has no --data-dir"); }));
  for (const std::string& address : peers) {
    EXPECT_ERROR(Client::connect(address, client_options()), Errc::kProtocol, "--data-dir");
  }
}

TEST(Lineage, CoversAMarkOnlyIfItsRunGotThatFar) {
  internal::Lineage lineage;
  lineage.add_run(7, 1000);
  EXPECT_TRUE(lineage.covers({7, 1000, {9, 999}}));
  lineage.runs.back().position = {2, 500};
  EXPECT_TRUE(lineage.covers({7, 1000, {2, 500}}));
  EXPECT_FALSE(lineage.covers({7, 1000, {2, 501}}));
  EXPECT_FALSE(lineage.covers({8, 1000, {1, 56}}));
  for (unsigned run = 0; run < internal::Lineage::kMaxRuns; ++run) lineage.add_run(100 + run, 2000);
  EXPECT_TRUE(lineage.covers({7, 1000, {2, 500}}));
  EXPECT_FALSE(lineage.covers({8, 2000, {1, 56}}));
}

}  // namespace
}  // namespace nessie::test
