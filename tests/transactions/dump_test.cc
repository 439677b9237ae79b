// `nessie dump` and `nessie restore`. transfers_test.cc has dumps under load and kills.

#include <filesystem>
#include <map>

#include "nessie/data_dir.h"
#include "nessie/rig.h"
#include "protocol/record_stream.h"
#include "support/source.h"

namespace nessie::test {
namespace {

using rocketnet::bytes_of;
using rocketnet::text_of;

using Contents = std::map<std::string, std::pair<std::string, Expiry>>;

Contents contents_of(Client& client) {
  Contents contents;
  std::uint64_t cursor = 0;
  do {
    const ScanPage page = must(client.scan(cursor));
    for (const std::string& key : page.keys) {
      auto& [value, expiry] = contents[key];
      expiry = must(client.run(Operation::get(key, value))).expiry;
    }
    cursor = page.cursor;
  } while (cursor != 0);
  for (const std::string& table : must(client.tables())) {
    contents["table " + table] = {"", kNever};
    for (const Result<TableEntry>& entry : client.table(table).range()) {
      contents[fmt::format("{}/{}", table, must(entry).key)] = {std::string(entry->value),
                                                                entry->expiry};
    }
  }
  return contents;
}

Node start_node(std::size_t memory_bytes, bool evict = false) {
  NodeOptions options = node_options(fresh_address("shm"));
  options.memory_bytes = memory_bytes;
  options.keys = 4000;
  options.evict = evict;
  return must(Node::start(options));
}

rocket::test::Outcome run_dump(const std::string& address) {
  return run({command("nessie"), "dump", address});
}

rocket::test::Outcome run_restore(const std::string& address, std::string_view dump,
                                  const Arguments& flags = {}) {
  const TempDir folder;
  Arguments words{command("nessie"), "restore", address};
  words.insert(words.end(), flags.begin(), flags.end());
  Process restore(words, {.input_file = folder.write("dump", dump)});
  const int status = restore.wait();
  return {status, restore.output(), restore.errors()};
}

std::string dump_of(const std::vector<internal::KeyRecord>& records) {
  std::string dump;
  internal::RecordStreamWriter writer([&](rocketnet::Bytes bytes) {
    dump += text_of(bytes);
    return Result<void>();
  });
  for (const internal::KeyRecord& record : records) must(writer.add(record));
  must(writer.finish());
  return dump;
}

TEST(Dump, CarriesEveryKeyToAStoreOfAnotherShape) {
  const Node source = start_node(32 * kMiB);
  Client client = connect(source);
  for (unsigned key = 0; key < scaled(3000, 300); ++key) {
    must(client.put(std::to_string(key), random_bytes(key % 500, key),
                    key % 3 == 0 ? expires_in(1h) : kNever));
  }
  must(client.put("", ""));
  must(client.put(random_bytes(kMaxKeyBytes), random_bytes(5 * kMiB)));
  must(client.put("expired", "v", expires_in(-1ms)));
  const auto dumped = run_dump(source.addresses().front());
  ASSERT_EQ(dumped.status, 0) << dumped.errors;
  EXPECT_CONTAINS(dumped.errors, fmt::format("dumped {} records", scaled(3000, 300) + 2));

  const auto peers = fixed_addresses("tcp", 2);
  const auto first = serve(peers[0], peers, {"--memory", "32M", "--keys", "4000"});
  const auto second = serve(peers[1], peers, {"--memory", "32M", "--keys", "4000"});
  const auto restored = run_restore(peers[1], dumped.output);
  ASSERT_EQ(restored.status, 0) << restored.errors;
  Client target = connect(peers[0], Mode::kAuto);
  EXPECT_TRUE(contents_of(target) == contents_of(client));
}

TEST(Dump, CarriesTablesOverThoseThatExistInAStoreOfAnotherShape) {
  const Node source = start_node(32 * kMiB);
  Client client = connect(source);
  const Table table = client.table("t");
  for (unsigned key = 0; key < scaled(2000, 300); ++key) {
    must(table.put(std::to_string(key), random_bytes(key % 500, key),
                   key % 3 == 0 ? expires_in(1h) : kNever));
  }
  must(table.put("", ""));
  must(table.put("expired", "v", expires_in(-1ms)));
  must(client.table(random_bytes(kMaxTableNameBytes))
           .put(random_bytes(kMaxTableKeyBytes), random_bytes(2 * kMiB)));
  must(client.table("empty").put("k", "v"));
  must(client.table("empty").erase("k"));
  must(client.put("1", "hashed"));
  const auto dumped = run_dump(source.addresses().front());
  EXPECT_CONTAINS(dumped.errors, fmt::format("dumped {} records", scaled(2000, 300) + 6));

  const auto peers = fixed_addresses("tcp", 2);
  const Arguments flags{"--memory", "32M", "--keys", "8000", "--meganode-size", "32K"};
  const auto first = serve(peers[0], peers, flags);
  const auto second = serve(peers[1], peers, flags);
  Client target = connect(peers[0], Mode::kAuto);
  must(target.table("t").put("1", "to be replaced"));
  must(target.table("t").put("bystander", "b"));
  must(table.put("bystander", "b"));
  for (int round = 0; round < 2; ++round) {
    const auto restored = run_restore(peers[1], dumped.output);
    ASSERT_EQ(restored.status, 0) << restored.errors;
    EXPECT_CONTAINS(restored.errors, fmt::format("restored {} records", scaled(2000, 300) + 6));
    EXPECT_TRUE(contents_of(target) == contents_of(client));
  }
}

std::string named(std::string_view table, std::string_view key) {
  std::string name;
  internal::NamedKey{table, key}.encode_into(name);
  return name;
}

TEST(Dump, ALaterRecordOfATablesKeyReplacesAnEarlier) {
  const Node node = start_node(16 * kMiB);
  Client client = connect(node);
  must(client.table("t").put("b", "before"));
  const std::string dump = dump_of({{internal::table_record_key("t")},
                                    {named("t", "a"), bytes_of("old")},
                                    {named("t", "b"), bytes_of("old"), 1, expires_in(-1s)},
                                    {named("t", "c"), bytes_of("old")},
                                    internal::KeyRecord::erasure(named("t", "c")),
                                    {named("t", "a"), bytes_of("new")},
                                    internal::KeyRecord::erasure(named("dropped", "k")),
                                    {named("created", "k"), bytes_of("new")}});
  ASSERT_EQ(run_restore(node.addresses().front(), dump).status, 0);
  EXPECT_EQ(contents_of(client), (Contents{{"table created", {"", kNever}},
                                           {"created/k", {"new", kNever}},
                                           {"table t", {"", kNever}},
                                           {"t/a", {"new", kNever}}}));

  const internal::SchemeCode rep3 = internal::code_of(Scheme::replicated(3));
  const auto refused =
      run_restore(node.addresses().front(),
                  dump_of({{internal::table_record_key("safe"), {}, 1, kNever, rep3}}));
  EXPECT_EQ(refused.status, 3);
  EXPECT_CONTAINS(refused.errors, "the table \"safe\" has the scheme rep:3");
}

/// A copy of the stored data directory. Never change a sample.
class SampleWithTables : public testing::Test {
 protected:
  static Contents expected() {
    return {
        {"hashed", {"beside the tables", kNever}},   {"table colours", {"", kNever}},
        {"colours/blue", {"the first put", kNever}}, {"colours/green", {"the second put", kNever}},
        {"colours/white", {"the last put", kNever}}, {"table empty", {"", kNever}}};
  }
  void SetUp() override {
    std::filesystem::copy(in_source("tests/transactions/samples/2/node"), data_,
                          std::filesystem::copy_options::recursive);
  }
  static Contents served_from(const std::string& path) {
    NodeOptions options = node_options(fresh_address("shm"));
    options.data_dir = path;
    const Node node = must(Node::start(options));
    Client client = connect(node);
    return contents_of(client);
  }

  const TempDir folder_;
  const std::string data_ = folder_.path("data");
};

TEST_F(SampleWithTables, IsCheckedAndServed) {
  EXPECT_EQ(must(check_data_dir(data_, {folder_.path("copy")})).flaws, 0);
  EXPECT_EQ(served_from(folder_.path("copy")), expected());
  EXPECT_EQ(served_from(data_), expected());
}

TEST_F(SampleWithTables, OfADumpIsRestoredAndIsNewsToAnOlderRelease) {
  const std::string dump = read_file(in_source("tests/transactions/samples/2/dump"));
  const Node node = start_node(16 * kMiB);
  ASSERT_EQ(run_restore(node.addresses().front(), dump).status, 0);
  Client client = connect(node);
  EXPECT_EQ(contents_of(client), expected());
  EXPECT_ERROR(rocketnet::storage::parse_file_header(
                   bytes_of(run_dump(node.addresses().front()).output),
                   rocketnet::storage::FileKind::kStream, {internal::kRecordContent.name, 1}, "it"),
               Errc::kUnsupported);
}

TEST_F(SampleWithTables, KeepsItsEntriesInASalvageThoughTheTablesRecordsAreDamaged) {
  for (const auto& file : std::filesystem::recursive_directory_iterator(data_)) {
    std::string bytes = file.is_regular_file() ? read_file(file.path()) : "";
    const std::size_t at = bytes.find(internal::table_record_key("colours"));
    if (at != std::string::npos) write_file(file.path(), bytes.replace(at, 1, "?"));
  }
  EXPECT_EQ(must(check_data_dir(data_, {folder_.path("saved")})).flaws, 1);
  const Contents saved = served_from(folder_.path("saved"));
  ASSERT_NE(saved.lower_bound("table salvaged-"), saved.end());
  const std::string name = saved.lower_bound("table salvaged-")->first.substr(6);
  EXPECT_EQ(saved.size(), expected().size());
  for (const char* const key : {"/blue", "/green", "/white"}) {
    EXPECT_EQ(saved.at(name + key), expected().at(std::string("colours") + key));
  }
}

TEST(Dump, ALaterRecordReplacesAnEarlierAndOtherKeysStay) {
  const Node node = start_node(8 * kMiB);
  Client client = connect(node);
  must(client.put("bystander", "b"));
  const std::string dump = dump_of({{"changed", bytes_of("old")},
                                    {"erased", bytes_of("old")},
                                    {"expired", bytes_of("old")},
                                    {"changed", bytes_of("new")},
                                    internal::KeyRecord::erasure("erased"),
                                    internal::KeyRecord::erasure("never there"),
                                    {"expired", bytes_of("new"), 1, expires_in(-1s)}});
  ASSERT_EQ(run_restore(node.addresses().front(), dump).status, 0);
  EXPECT_EQ(contents_of(client),
            (Contents{{"bystander", {"b", kNever}}, {"changed", {"new", kNever}}}));
}

TEST(Dump, ARestoreFailsUnlessItHasPutEverything) {
  const Node node = start_node(8 * kMiB);
  const std::string address = node.addresses().front();
  const auto fails_with = [](const rocket::test::Outcome& outcome, std::string_view text) {
    return outcome.status == 3 ? contains(outcome.errors, text)
                               : testing::AssertionFailure() << "the status is " << outcome.status;
  };
  const std::string whole = dump_of({{"key", bytes_of("a value of some length")}});
  std::string damaged = whole;
  damaged[whole.find("some")] ^= 1;
  EXPECT_TRUE(fails_with(run_restore(address, damaged), "the dump"));
  EXPECT_TRUE(
      fails_with(run_restore(address, "SET key value\n" + std::string(99, ' ')), "the dump"));
  EXPECT_TRUE(fails_with(run_restore(address, ""), "the dump"));
  EXPECT_ERROR(connect(node).get("key"), Errc::kNotFound);
  EXPECT_TRUE(fails_with(run_restore(address, whole.substr(0, whole.size() - 1)), "the dump"));

  const std::string replicated =
      dump_of({{"safe\n", bytes_of("v"), 1, kNever, internal::code_of(Scheme::replicated(3))}});
  EXPECT_TRUE(fails_with(run_restore(address, replicated), "has the scheme rep:3"));
  EXPECT_EQ(run_restore(address, replicated, {"--schemes", " Default"}).status, 0);
  EXPECT_EQ(connect(node).get("safe\n"), "v");

  const std::string value(100 * kKiB, 'v');
  std::vector<std::string> keys;
  std::vector<internal::KeyRecord> records;
  for (int key = 0; key < 100; ++key) keys.push_back(std::to_string(key));
  for (const std::string& key : keys) records.push_back({key, bytes_of(value)});
  EXPECT_TRUE(fails_with(run_restore(address, dump_of(records)), "memory is full"));
  const Node cache = start_node(8 * kMiB, true);
  EXPECT_TRUE(fails_with(run_restore(cache.addresses().front(), dump_of(records)), "evict"));
}

TEST(Dump, FailsIfItCannotWriteOrANodeIsDownOrKeysAreLost) {
  const auto peers = fixed_addresses("shm", 2);
  const auto first = serve(peers[0], peers);
  auto second = serve(peers[1], peers);
  Client client = connect(peers[0], Mode::kServer);
  for (const unsigned home : {0U, 1U}) {
    ASSERT_TRUE(eventually([&] { return client.put(key_at(home, peers), "v").has_value(); }));
  }
  Process to_full_disk({command("nessie"), "dump", peers[0]}, {.output_file = "/dev/full"});
  EXPECT_EQ(to_full_disk.wait(), 3);
  EXPECT_CONTAINS(to_full_disk.errors(), "cannot write the dump");

  second->kill();
  EXPECT_EQ(run_dump(peers[0]).status, 3);
  second = serve(peers[1], peers);
  ASSERT_TRUE(eventually([&] { return failed_with(client.get(key_at(1, peers)), Errc::kLost); }));
  const auto partial = run_dump(peers[0]);
  EXPECT_EQ(partial.status, 3);
  EXPECT_CONTAINS(partial.errors, "lost keys");
  EXPECT_CONTAINS(partial.output, key_at(0, peers));
}

// The reader itself keeps rewriting the keys, so the dump cannot catch up before the pause, and
// more is left than it keeps in memory. A call during the pause would wait until that lapsed, which
// fails the dump.
TEST(Dump, NeverWaitsForItsReaderWhileTransactionsArePaused) {
  constexpr unsigned kKeys = 1200;
  constexpr std::size_t kValueBytes = 16 * kKiB;
  const Node source = start_node(96 * kMiB);
  Client client = connect(source);
  char edition = 'a';
  const auto rewrite = [&] {
    const std::string value(kValueBytes, edition++);
    return client.transact([&](Transaction& transaction) {
      for (unsigned key = 0; key < kKeys; ++key) transaction.put(std::to_string(key), value);
    });
  };
  must(rewrite());
  std::string dump;
  std::size_t rewritten_at = 0;
  const auto write = [&](rocketnet::Bytes bytes) {
    dump += text_of(bytes);
    if (dump.size() - rewritten_at < kKeys * kValueBytes * 3 / 4) {
      return client.transact([](Transaction& transaction) { transaction.erase("probe"); });
    }
    rewritten_at = dump.size();
    return rewrite();
  };
  EXPECT_GT(must(client.dump({.write = write})).records, 3 * kKeys);

  const Node target = start_node(96 * kMiB);
  Client restored = connect(target);
  std::string_view rest = dump;
  must(restored.restore({.read = [&](MutableBytes into) {
    const std::size_t count = rest.copy(reinterpret_cast<char*>(into.data()), into.size());
    rest.remove_prefix(count);
    return Result<std::size_t>(count);
  }}));
  const Contents contents = contents_of(restored);
  EXPECT_EQ(contents.size(), kKeys);
  for (const auto& [key, found] : contents) ASSERT_TRUE(found == contents.begin()->second) << key;
}

}  // namespace
}  // namespace nessie::test
