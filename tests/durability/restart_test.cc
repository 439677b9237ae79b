// One node with a data directory, stopped and started again, with the same settings and with
// others.

#include "durability/durable_rig.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

class Restart : public testing::Test {
 protected:
  /// Stops the node that is running, if any.
  Client start() {
    if (node) must(node->stop());
    node.reset();
    node = must(Node::start(options));
    return connect(*node, Mode::kAuto);
  }

  Result<Node> start_in_vain() {
    node.reset();
    return Node::start(options);
  }

  TempDir folder;
  NodeOptions options = durable_options(fixed_addresses("shm", 1)[0], folder.path("data"));
  std::optional<Node> node;
  Contents contents;
};

TEST_F(Restart, KeepsValuesVersionsExpiriesAndErasuresUnderEachSyncModeInTurn) {
  const Expiry expiry = expires_in(1h);
  Client client = start();
  for (const SyncMode next :
       {SyncMode::kInterval, SyncMode::kSnapshot, SyncMode::kAlways, SyncMode::kSnapshot}) {
    put_keys(client, contents, "key", 100);
    put_keys(client, contents, "large", 1, 700 * kKiB);
    ASSERT_OK(client.erase("key7"));
    contents.erase("key7");
    const Version version = must(client.put("", contents[""], expiry));
    ASSERT_OK(client.put("brief", "gone", expires_in(1ms)));

    options.sync = next;
    client = start();
    EXPECT_TRUE(holds(client, contents));
    const nessie::Outcome found = must(client.run(Operation::inspect("")));
    EXPECT_EQ(found.version, version);
    EXPECT_EQ(found.expiry, expiry);
  }
}

TEST_F(Restart, WithOtherThreadsKeepsEveryKeyAndOnlyTheNewShards) {
  Client client = start();
  for (const unsigned threads : {3U, 2U, 1U}) {
    put_keys(client, contents, std::to_string(threads), 200);
    ASSERT_OK(client.erase(std::to_string(threads) + "0"));
    contents.erase(std::to_string(threads) + "0");
    options.threads = threads;
    client = start();
    EXPECT_TRUE(holds(client, contents)) << threads;
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(options.data_dir), {}),
              1 + threads);
  }
}

TEST_F(Restart, WithTooLittleMemoryIsRefusedAndLosesNothing) {
  Client client = start();
  put_keys(client, contents, "key", 4000, 1000);
  options.memory_bytes = kMiB;
  EXPECT_ERROR(start_in_vain(), Errc::kNoMemory, "more --memory");
  options.memory_bytes = 16 * kMiB;
  client = start();
  EXPECT_TRUE(holds(client, contents));
}

TEST_F(Restart, NeedsMemoryOnlyForTheKeysThatAreLeft) {
  Client client = start();
  put_keys(client, contents, "key", 4000, 1000);
  std::vector<Operation> erasures;
  const Contents all = contents;
  for (const auto& [key, value] : all) {
    if (key.ends_with('0')) continue;
    erasures.push_back(Operation::erase(key));
    contents.erase(key);
  }
  client.run(erasures);
  options.memory_bytes = kMiB;
  client = start();
  EXPECT_TRUE(holds(client, contents));
}

TEST_F(Restart, OfACacheWithLessMemoryEvictsForGood) {
  const LogCapture logged;
  options.evict = true;
  Client client = start();
  put_keys(client, contents, "key", 4000, 1000);
  options.memory_bytes = kMiB;
  client = start();
  EXPECT_TRUE(logged.has("do not fit in memory, and are evicted"));
  const Contents all = contents;
  std::erase_if(contents, [&](const auto& entry) { return !client.get(entry.first); });
  EXPECT_GT(contents.size(), 300U);
  EXPECT_LT(contents.size(), all.size());
  options.memory_bytes = 8 * kMiB;
  client = start();
  EXPECT_TRUE(holds(client, contents));
}

TEST_F(Restart, AsAnotherStoreOrWithOtherPeersIsRefused) {
  start();
  options.cluster.name = "other";
  EXPECT_ERROR(start_in_vain(), Errc::kInvalidArgument, "holds the store");
  options.cluster = {};
  options.peers = {options.listen[0], fixed_addresses("shm", 1)[0]};
  EXPECT_ERROR(start_in_vain(), Errc::kInvalidArgument, "nessie dump");
}

TEST_F(Restart, ASecondNodeOnTheFolderIsRefusedAndHarmsNothing) {
  Client client = start();
  put_keys(client, contents, "before", 10);
  const rocket::test::Outcome second =
      run({command("nessie"), "serve", "--listen", fixed_addresses("shm", 1)[0], "--memory", "8M",
           "--data-dir", options.data_dir + "/"});
  EXPECT_EQ(second.status, 3);
  EXPECT_CONTAINS(second.errors, "is in use by another process");
  put_keys(client, contents, "after", 10);
  client = start();
  EXPECT_TRUE(holds(client, contents));
}

TEST_F(Restart, ALoneNodeIsReachedByAnyOfItsAddresses) {
  options.listen.push_back(fixed_addresses("tcp", 1)[0]);
  start();
  ClientOptions remote = client_options(Mode::kAuto);
  remote.shortcut = false;
  Client client = must(Client::connect(options.listen[1], remote));
  put_keys(client, contents, "key", 10);
  EXPECT_GT(client.statistics().network_bytes, 0U);
}

TEST(DataDirFlags, AreCheckedAndANodeWithoutOneSaysSo) {
  const TempDir folder;
  const std::string address = fixed_addresses("shm", 1)[0];
  EXPECT_CONTAINS(serve(address)->errors(), "keeps nothing");
  for (const char* const sync : {"Always", " 250 ms", "0", "SNAPSHOT"}) {
    const auto node = serve(address, {}, {"--data-dir", folder.path(sync), "--sync", sync});
    EXPECT_EQ(node->errors().find("keeps nothing"), std::string::npos);
    EXPECT_EQ(node->terminate(), 0) << node->errors();
  }
  const std::vector<std::pair<Arguments, std::string>> mistakes{
      {{"--sync", "1s"}, "--sync needs --data-dir"},
      {{"--data-dir", folder.path("a"), "--sync", "everysec"}, "always, snapshot or a time"},
      {{"--data-dir", folder.path("a"), "--snapshot-every", "0"}, "more than 0"},
      {{"--data-dir", " "}, "is empty"}};
  for (const auto& [flags, remedy] : mistakes) {
    Arguments words{command("nessie"), "serve", "--listen", address, "--memory", "8M"};
    words.insert(words.end(), flags.begin(), flags.end());
    const rocket::test::Outcome outcome = run(words);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_CONTAINS(outcome.errors, remedy);
  }
  EXPECT_ERROR(Node::start(durable_options(address, folder.write("file", ""))), Errc::kSystem,
               "Not a directory");
}

}  // namespace
}  // namespace nessie::test
