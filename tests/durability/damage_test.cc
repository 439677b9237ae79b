// Folders that are damaged or of another release, as a node and `nessie check` see them.

#include "durability/durable_rig.h"
#include "nessie/data_dir.h"
#include "protocol/record_stream.h"
#include "storage/journal.h"
#include "support/source.h"

namespace nessie::test {
namespace {

using CommandOutcome = rocket::test::Outcome;

/// A copy of the stored sample: the first of two peers, with a snapshot and a log.
class StoredSample : public testing::Test {
 protected:
  void SetUp() override { replace_folder(data, in_source("tests/durability/samples/1/node")); }

  static Contents expected() {
    return {{"blue", "in the snapshot"}, {"green", "rewritten in the log"}, {"white", "the last"}};
  }
  [[nodiscard]] Result<Node> start(const std::string& path) const {
    NodeOptions options = durable_options(peers[0], path, peers);
    options.cluster.name = "sample";
    return Node::start(options);
  }
  /// Only those of the first node, since the second is down.
  [[nodiscard]] Contents served_from(const std::string& path) const {
    const Node node = must(start(path));
    Client client = connect(node);
    Contents found;
    for (const char* const key : {"blue", "green", "white", "gone"}) {
      const Result<std::string> value = client.get(key);
      if (value || value.error().code() != Errc::kNotFound) found[key] = must(value);
    }
    return found;
  }
  static void flip(const std::string& path, std::size_t at) {
    std::string bytes = read_file(path);
    bytes.at(at) ^= 0x40;
    write_file(path, bytes);
  }
  /// Flips a byte of the record that has this value, and returns its file.
  std::string damage(std::string_view value) const {
    for (const std::string& path : files_below(data)) {
      const std::size_t at = read_file(path).find(value);
      if (at == std::string::npos) continue;
      flip(path, at);
      return path;
    }
    throw std::runtime_error("no file has that value");
  }

  TempDir folder;
  std::string data = folder.path("data");
  std::vector<std::string> peers = fixed_addresses("shm", 2);
};

TEST_F(StoredSample, IsOpenedByThisRelease) {
  const CommandOutcome checked = run({command("nessie"), "check", data, "--json"});
  EXPECT_EQ(checked.status, 0) << checked.errors;
  EXPECT_CONTAINS(checked.output, "\"flaws\": 0");
  EXPECT_EQ(served_from(data), expected());
}

TEST_F(StoredSample, OfADumpIsReadByThisRelease) {
  const auto file = must(rocketnet::storage::local_file_system().open(
      in_source("tests/durability/samples/1/dump"), rocketnet::storage::OpenMode::kRead));
  internal::RecordStreamReader reader("the dump", rocketnet::storage::read_from(*file));
  Contents found;
  while (const auto record = must(reader.next())) {
    found[std::string(record->key)] = rocketnet::text_of(record->value);
  }
  EXPECT_EQ(found, expected());
}

TEST_F(StoredSample, WithAnyByteFlippedFailsItsCheck) {
  ASSERT_GE(files_below(data).size(), 5U);
  for (const std::string& path : files_below(data)) {
    for (std::size_t at = 0; at < std::filesystem::file_size(path); at += scaled(1, 7)) {
      flip(path, at);
      const Result<DataDirReport> report = check_data_dir(data);
      flip(path, at);
      ASSERT_TRUE(!report || !report->damage.empty()) << path << " at " << at;
      ASSERT_TRUE(contains(report ? report->damage[0] : report.error().message(), path));
    }
  }
}

TEST_F(StoredSample, WithAByteFlippedInAnyFileDoesNotStart) {
  for (const std::string& path : files_below(data)) {
    replace_folder(data, in_source("tests/durability/samples/1/node"));
    flip(path, std::filesystem::file_size(path) / 2);
    const Result<Node> node = start(data);
    EXPECT_ERROR(node, Errc::kLost, path + "\" is damaged at offset ");
    EXPECT_ERROR(node, Errc::kLost, "nessie check");
  }
}

TEST_F(StoredSample, WithAFileOfKeysOrItsFolderMissingDoesNotStart) {
  std::vector<std::string> paths = files_below(data);
  paths.push_back(data + "/shard-1-of-1");
  for (const std::string& path : paths) {
    if (path.ends_with("/peers")) continue;
    replace_folder(data, in_source("tests/durability/samples/1/node"));
    std::filesystem::remove_all(path);
    EXPECT_ERROR(start(data), Errc::kLost, "is missing") << path;
    EXPECT_GT(must(check_data_dir(data)).flaws, 0U) << path;
  }
}

TEST_F(StoredSample, WithAFileOfALaterFormatDoesNotStart) {
  for (const std::string& path : files_below(data)) {
    replace_folder(data, in_source("tests/durability/samples/1/node"));
    std::string bytes = read_file(path);
    rocketnet::storage::FileHeader header;
    std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
    header = rocketnet::storage::make_file_header(
        {header.kind, {header.content.name, 9}, header.id, header.number, header.detail});
    write_file(path, bytes.replace(0, sizeof header, rocketnet::text_of(internal::encode(header))));
    EXPECT_ERROR(start(data), Errc::kUnsupported, path + "\" is of format 9");
    EXPECT_ERROR(check_data_dir(data), Errc::kUnsupported, "use a later release");
  }
}

TEST_F(StoredSample, IsSalvagedIntoANewFolderAndLeftAsItWas) {
  const std::string file = damage("the last");
  flip(data + "/node", 60);
  const std::string before = read_file(file);
  const std::string saved = folder.path("saved");
  const CommandOutcome checked = run({command("nessie"), "check", data, "--salvage", saved});
  EXPECT_EQ(checked.status, 3);
  EXPECT_CONTAINS(checked.output, file + "\" is damaged at offset ");
  EXPECT_CONTAINS(checked.errors, "has 2 flaws");
  EXPECT_EQ(read_file(file), before);

  EXPECT_ERROR(Node::start(durable_options(peers[1], saved, peers)), Errc::kInvalidArgument,
               "not this node's");
  Contents rest = expected();
  rest.erase("white");
  EXPECT_EQ(served_from(saved), rest);
  EXPECT_ERROR(check_data_dir(data, {saved}), Errc::kInvalidArgument, "is not empty");
  EXPECT_ERROR(check_data_dir(data, {data}), Errc::kInvalidArgument, "is not empty");
}

TEST(Check, VerifiesTheJournalsThatANodeWithEtcdLists) {
  namespace storage = rocketnet::storage;
  const TempDir data;
  {
    const storage::Folder root =
        must(storage::Folder::open(storage::local_file_system(), data.path()));
    const std::uint64_t generation = 7;
    must(root.write_document("cluster", {{'N', 'G', 'E', 'N'}, 1},
                             rocketnet::text_of(internal::encode(generation))));
    must(storage::Journal::create(must(root.make_child("generation-7")), {{'N', 'R', 'O', 'L'}, 1},
                                  1));
    must(root.make_child("generation-8"));
  }
  EXPECT_EQ(must(check_data_dir(data.path())).flaws, 0U);
  EXPECT_ERROR(Node::start(durable_options(fixed_addresses("shm", 1)[0], data.path())),
               Errc::kInvalidArgument, "--etcd");
  data.write("generation-7/log-0000000001", "overwritten");
  EXPECT_EQ(must(check_data_dir(data.path())).flaws, 1U);
  std::filesystem::remove_all(data.path("generation-7"));
  EXPECT_CONTAINS(must(check_data_dir(data.path())).damage.at(0), "generation-7\" is missing");
}

TEST(Check, RefusesWhatIsNoDataDirectory) {
  const TempDir folder;
  for (const std::string& path : {folder.path(), folder.path("absent"), folder.write("file", "")}) {
    const CommandOutcome checked = run({command("nessie"), "check", path});
    EXPECT_EQ(checked.status, 2);
    EXPECT_CONTAINS(checked.errors, "check the path");
  }
}

}  // namespace
}  // namespace nessie::test
