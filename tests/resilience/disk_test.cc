// Stores whose nodes have data directories, as real processes.

#include <filesystem>
#include <fstream>

#include "replication/member/role_image.h"
#include "resilience/store.h"
#include "support/source.h"

namespace nessie::test {
namespace {

namespace fs = std::filesystem;

TEST(DurableStore, ReturnsWholeWhenAllItsNodesAreKilledAtOnce) {
  ROCKET_NEEDS_ETCD();
  Store store("tcp", {.spares = 0, .durable = true});
  const Cargo coded("coded", 100);
  const Cargo copied("copied", 100);
  const Cargo plain("plain", 100);
  coded.write(store.client(), kSrs32);
  copied.write(store.client(), kRep3);
  plain.write(store.client(), {});
  Load load(store);
  load.await_progress();
  const std::string old_folder = store.data_dir(3);
  const std::string lost_folder = store.data_dir(0);
  const TempDir backup;

  store.kill({0, 1, 2, 3, 4});
  fs::copy(old_folder, backup.path(), fs::copy_options::recursive);
  store.restart_dead();
  store.await_whole();
  load.await_progress();
  for (const Cargo* cargo : {&coded, &copied, &plain}) EXPECT_TRUE(cargo->intact(store.client()));

  // Keys under none would leave the home without its disk unsure of every absent key.
  for (const std::string& key : plain.keys()) must(store.client().erase(key));
  const Cargo newer("coded", 100, 0, 1);
  newer.write(store.client(), kSrs32);
  ASSERT_TRUE(eventually([&] {
    std::this_thread::sleep_for(50ms);
    return (store.config().recorded_depths(0) & 1) == 0;
  }));
  store.kill({0, 1, 2, 3, 4});
  for (const std::string& folder : {old_folder, lost_folder}) fs::remove_all(folder);
  fs::copy(backup.path(), old_folder, fs::copy_options::recursive);
  store.restart_dead();
  store.await_whole();
  load.await_progress();
  for (const Cargo* cargo : {&newer, &copied}) EXPECT_TRUE(cargo->intact(store.client()));
  EXPECT_TRUE(load.finish());
}

TEST(DurableStore, RefusesANodeWhoseFolderOrFlagsDoNotFit) {
  ROCKET_NEEDS_ETCD();
  Store store("tcp", {.data = 1, .redundant = 0, .spares = 0, .schemes = {}, .durable = true});
  must(store.client().put("key", std::string(100, 'v')));
  const std::string folder = store.data_dir(0);
  const TempDir other;
  const auto serve_with = [&](const Arguments& flags) {
    Arguments words = store.serve_command();
    words.insert(words.end(), {"--listen", "tcp://127.0.0.1:0"});
    words.insert(words.end(), flags.begin(), flags.end());
    const rocket::test::Outcome outcome = run(words);
    EXPECT_NE(outcome.status, 0);
    return outcome.errors;
  };
  EXPECT_TRUE(contains(serve_with({"--data-dir", folder}), "in use"));
  EXPECT_TRUE(contains(serve_with({}), "give this node a --data-dir"));
  EXPECT_TRUE(
      contains(serve_with({"--data-dir", other.path(), "--sync", "1s"}), "leave --sync out"));
  EXPECT_EQ(store.holder(0).terminate(), 0);
  EXPECT_TRUE(contains(serve_with({"--data-dir", folder, "--store", "other"}), "another store"));

  unsigned flipped = 0;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    const std::size_t at = read_file(entry.path()).find(std::string(100, 'v'));
    if (at == std::string::npos) continue;
    std::fstream(entry.path()).seekp(static_cast<std::streamoff>(at)).put('w');
    ++flipped;
  }
  EXPECT_EQ(flipped, 1);
  EXPECT_TRUE(contains(serve_with({"--data-dir", folder}), "damaged"));
}

/// The folders of a store with one data node and one redundant node. Its keys "plain", "copied" and
/// "coded" are in the snapshots as "old", and in the logs as "new".
internal::RoleImage replay_sample(const std::string& name) {
  const TempDir copy;
  fs::copy(in_source("tests/resilience/samples/" + name), copy.path(), fs::copy_options::recursive);
  namespace storage = rocketnet::storage;
  const auto folder = must(storage::Folder::open(storage::local_file_system(), copy.path()));
  EXPECT_EQ(must(folder.read_document("cluster", {{'N', 'G', 'E', 'N'}, 1})), std::string(8, '\0'));
  internal::RoleImage image;
  const auto state = must(storage::replay(
      folder.child("generation-0"), internal::kRoleContent,
      {.on_payload = [&](rocketnet::Bytes payload) { return image.replay(payload); }}));
  EXPECT_NE(state.snapshot, 0);
  return image;
}

TEST(RoleJournal, TheSamplesOfVersion1CanBeRead) {
  const internal::RoleImage home = replay_sample("home-v1");
  ASSERT_EQ(home.homes.size(), 1);
  EXPECT_NE(home.homes[0].state().current, 0);
  std::map<std::string, std::string> keys;
  for (internal::ItemId id = 0; const auto item = home.homes[0].find(id); ++id) {
    keys.emplace(rocketnet::text_of(item->key), rocketnet::text_of(item->fresh));
  }
  EXPECT_EQ(keys, (decltype(keys){{"coded", "new"}, {"copied", "new"}, {"plain", "new"}}));

  const internal::RoleImage follower = replay_sample("follower-v1");
  ASSERT_EQ(follower.replica_stores.size(), 1);
  NodeStatus status{
      .address = {}, .statistics = {}, .schemes = {{Scheme::replicated(2)}, {Scheme::coded(1, 1)}}};
  follower.replica_stores[0].report(status);
  EXPECT_GT(status.schemes[0].redundant_bytes, 0);
  EXPECT_GT(status.schemes[1].redundant_bytes, internal::Code::kChunkBytes);
}

}  // namespace
}  // namespace nessie::test
