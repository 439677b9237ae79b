// Each call on a table, with its limits and errors, and what the calls cost.

#include <map>

#include "client/home_call.h"
#include "client/table_scan.h"
#include "nessie/rig.h"

namespace nessie::test {
namespace {

using Keys = std::vector<std::string>;
using namespace std::string_literals;

Keys keys_of(Cursor cursor) {
  Keys keys;
  for (const Result<TableEntry>& entry : cursor) keys.emplace_back(must(entry).key);
  return keys;
}

std::string padded_key(unsigned number) { return fmt::format("key {:06}", number); }

std::map<std::string, std::string> padded_pairs(unsigned count) {
  std::map<std::string, std::string> pairs;
  for (unsigned i = 0; i < count; ++i) pairs[padded_key(i)] = std::to_string(i);
  return pairs;
}

/// The parameter is who searches, and whether the node writes through a log on disk.
class TableApi : public testing::TestWithParam<std::tuple<std::string, Mode, bool>> {
 protected:
  NodeOptions options() const {
    NodeOptions chosen = node_options(fresh_address(std::get<0>(GetParam())));
    chosen.memory_bytes = 32 * kMiB;
    if (std::get<2>(GetParam())) chosen.data_dir = folder.path("data");
    return chosen;
  }

  const TempDir folder;
  const Node node = must(Node::start(options()));
  Client client = connect(node, std::get<1>(GetParam()));
  const Table table = client.table("t");
};

TEST_P(TableApi, HasEachOperationOfAHashedKey) {
  // Nothing that fails or only reads makes the table.
  EXPECT_ERROR(table.get("k"), Errc::kNotFound, "no such table");
  EXPECT_ERROR(table.erase("k"), Errc::kNotFound);
  EXPECT_ERROR(table.put_if_version("k", "v", 7), Errc::kNotFound);
  EXPECT_EQ(keys_of(table.range()), Keys());
  EXPECT_EQ(table.erase_range({}), 0U);
  EXPECT_EQ(table.exists(), false);

  const Version first = must(table.put_if_absent("k", "one"));
  EXPECT_EQ(table.exists(), true);
  EXPECT_ERROR(table.put_if_absent("k", "two"), Errc::kExists);
  const Version second = must(table.put_if_version("k", "two", first));
  EXPECT_ERROR(table.put_if_version("k", "three", first), Errc::kExists);
  EXPECT_ERROR(table.erase_if_version("k", first), Errc::kExists);
  EXPECT_EQ(table.get("k"), "two");
  std::array<std::byte, 3> buffer{};
  EXPECT_EQ(must(table.get("k", buffer)).version, second);
  EXPECT_ERROR(table.get("k", std::span(buffer).first(2)), Errc::kTooLarge);
  EXPECT_EQ(must(table.run(Operation::inspect("k"))).bytes, 3U);
  EXPECT_ERROR(table.run(Operation::inspect("k").if_absent()), Errc::kInvalidArgument);
  EXPECT_ERROR(table.increment("k"), Errc::kInvalidArgument);
  EXPECT_ERROR(table.run(Operation::put("k", "v").with_scheme(must(parse_scheme("rep:3")))),
               Errc::kUnsupported);
  EXPECT_ERROR(client.get("k"), Errc::kNotFound);
  EXPECT_ERROR(client.table("other").get("k"), Errc::kNotFound);
  EXPECT_OK(table.erase_if_version("k", second));
  EXPECT_ERROR(table.get("k"), Errc::kNotFound, "no such key");

  EXPECT_EQ(table.increment("n", 5), 5);
  const Expiry later = expires_in(1h);
  must(table.run(Operation::expire("n", later)));
  EXPECT_EQ(table.increment("n"), 6);
  must(table.put("gone", "v", expires_in(-1ms)));
  EXPECT_ERROR(table.get("gone"), Errc::kNotFound);
  Cursor cursor = table.range();
  const auto page = must(cursor.next_page());
  ASSERT_EQ(page.size(), 1U);
  EXPECT_EQ(page[0].value, "6");
  EXPECT_EQ(page[0].expiry, later);
  EXPECT_EQ(page[0].version, must(table.run(Operation::inspect("n"))).version);
  EXPECT_EQ(table.erase_range({}), 1U);
}

TEST_P(TableApi, TakesNamesAndKeysUpToTheirLimits) {
  const std::string name(kMaxTableNameBytes, '\xff');
  const std::string key(kMaxTableKeyBytes, '\xff');
  const Table longest = client.table(name);
  must(longest.put(key, "last"));
  must(longest.put("", "first"));
  EXPECT_ERROR(longest.put(key + "x", "v"), Errc::kTooLarge, "4 KiB");
  EXPECT_ERROR(longest.get(key + "x"), Errc::kTooLarge);
  // A bound may be longer than any key.
  const std::string beyond = key + key;
  EXPECT_EQ(keys_of(longest.range({.to = beyond}, {.reverse = true})), (Keys{key, ""}));
  EXPECT_EQ(keys_of(longest.range({.from = beyond})), Keys());
  EXPECT_EQ(keys_of(longest.prefix(key)), Keys{key});
  EXPECT_EQ(keys_of(longest.prefix(beyond)), Keys());

  for (const std::string& bad : {""s, name + "x"}) {
    const Table misnamed = client.table(bad);
    EXPECT_ERROR(misnamed.put("k", "v"), Errc::kInvalidArgument, "name");
    EXPECT_ERROR(misnamed.exists(), Errc::kInvalidArgument);
    EXPECT_ERROR(misnamed.erase_range({}), Errc::kInvalidArgument);
    EXPECT_ERROR(misnamed.load_all(padded_pairs(1)), Errc::kInvalidArgument);
    EXPECT_ERROR(client.drop_table(bad), Errc::kInvalidArgument);
    unsigned elements = 0;
    for (const Result<TableEntry>& entry : misnamed.range()) {
      EXPECT_ERROR(entry, Errc::kInvalidArgument);
      ++elements;
    }
    EXPECT_EQ(elements, 1U);
  }
  EXPECT_EQ(client.tables(), Keys{name});
}

TEST_P(TableApi, ScansBetweenBoundsAndUnderAPrefixInBothDirections) {
  const Keys all{"", "a", "a\0"s, "ab", "a\xff", "a\xff\xff", "b", "\x80", "\xff"};
  for (const std::string& key : all) must(table.put(key, "v"));
  const auto expect = [&](const KeyRange& range, std::ptrdiff_t first, std::ptrdiff_t end) {
    const Keys rising(all.begin() + first, all.begin() + end);
    EXPECT_EQ(keys_of(table.range(range)), rising);
    EXPECT_EQ(keys_of(table.range(range, {.reverse = true})), Keys(rising.rbegin(), rising.rend()));
  };
  expect({}, 0, 9);
  expect({"a", "b"}, 1, 6);
  expect({"aa", "c"}, 3, 7);
  expect({.to = ""}, 0, 0);
  expect({"b", "a"}, 0, 0);
  expect({.prefix = "a\xff"}, 4, 6);
  expect({.prefix = "\xff"}, 8, 9);
  expect({.from = "ab", .to = "z", .prefix = "a"}, 3, 6);
  expect({.to = "ab", .prefix = "a"}, 1, 3);
  EXPECT_EQ(keys_of(table.range({}, {.limit = 0})), Keys());
  EXPECT_EQ(keys_of(table.prefix("a", {.reverse = true, .limit = 2})), (Keys{all[5], all[4]}));
  Cursor bare = table.range({}, {.keys_only = true});
  const auto page = must(bare.next_page());
  EXPECT_EQ(page.size(), all.size());
  for (const TableEntry& entry : page) EXPECT_EQ(entry.value, "");
}

TEST_P(TableApi, PagesStartSmallAndStayBoundedWhateverTheValues) {
  const unsigned count = 1500;
  ASSERT_EQ(table.load_all(padded_pairs(count)), count);
  Cursor growing = table.range();
  EXPECT_LE(must(growing.next_page()).size(), 16U);
  EXPECT_GT(must(growing.next_page()).size(), 16U);
  const Keys most = keys_of(table.range({}, {.reverse = true, .limit = 1200}));
  ASSERT_EQ(most.size(), 1200U);
  EXPECT_EQ(most.back(), padded_key(count - 1200));

  // A loop that was left goes on where it was, and may use the client meanwhile.
  Cursor left = table.range({.to = padded_key(40)});
  for (const Result<TableEntry>& entry : left) {
    if (must(entry).key == padded_key(20)) break;
    must(table.erase(entry->key));
  }
  EXPECT_EQ(keys_of(std::move(left)).size(), 20U);

  const Table large = client.table("large");
  std::map<std::string, std::string> values;
  for (const std::size_t kib : {100, 100, 100, 3000, 0, 700, 100, 1500}) {
    values[std::to_string(values.size())] = random_bytes(kib * kKiB, values.size());
  }
  ASSERT_EQ(large.load_all(values), values.size());
  for (const bool reverse : {false, true}) {
    std::map<std::string, std::string> seen;
    Cursor cursor = large.range({}, {.reverse = reverse});
    for (auto page = must(cursor.next_page()); !page.empty(); page = must(cursor.next_page())) {
      std::size_t bytes = 0;
      for (const TableEntry& entry : page) {
        EXPECT_TRUE(seen.emplace(entry.key, entry.value).second);
        bytes += entry.value.size();
      }
      EXPECT_TRUE(page.size() == 1 || bytes <= 256 * kKiB) << bytes;
    }
    EXPECT_TRUE(seen == values);
  }
}

TEST_P(TableApi, LoadsErasesListsAndDrops) {
  const unsigned count = 5000;  // More than one request puts or erases.
  ASSERT_EQ(table.load_all(padded_pairs(count)), count);
  EXPECT_EQ(table.get(padded_key(4321)), "4321");
  EXPECT_EQ(table.erase_range({padded_key(1), padded_key(count - 1)}), count - 2);
  EXPECT_EQ(keys_of(table.range()), (Keys{padded_key(0), padded_key(count - 1)}));

  using Pairs = std::vector<std::pair<std::string, std::string>>;
  const Table other = client.table("other");
  EXPECT_EQ(other.load_all(Pairs()), 0U);
  EXPECT_ERROR(other.load_all(Pairs{{"a", ""}, {"c", ""}, {"b", ""}, {"d", ""}}),
               Errc::kInvalidArgument, "entry 3: its key is less");
  EXPECT_ERROR(other.load_all(Pairs{{"c", "new"}, {"c", "newer"}}), Errc::kInvalidArgument,
               "repeats");
  EXPECT_ERROR(other.load_all(Pairs{{std::string(kMaxTableKeyBytes + 1, 'k'), ""}}),
               Errc::kTooLarge);
  EXPECT_ERROR(other.load([](TableEntry&) { return rocketnet::fail(Errc::kSystem, "unreadable"); }),
               Errc::kSystem, "unreadable");
  EXPECT_EQ(keys_of(other.range()), (Keys{"a", "c"}));
  EXPECT_EQ(other.get("c"), "new");

  // Another client's cache of the table outlasts it.
  Client second = connect(node, std::get<1>(GetParam()));
  EXPECT_EQ(second.table("t").get(padded_key(0)), "0");
  EXPECT_EQ(second.tables(), (Keys{"other", "t"}));
  EXPECT_OK(client.drop_table("t"));
  EXPECT_ERROR(client.drop_table("t"), Errc::kNotFound);
  EXPECT_EQ(second.tables(), Keys{"other"});
  must(table.put("anew", "v"));
  EXPECT_EQ(keys_of(second.table("t").range()), Keys{"anew"});
  EXPECT_OK(client.drop_table("t"));
  must(second.table("t").put("again", "v"));
  EXPECT_EQ(table.get("again"), "v");
}

TEST_P(TableApi, BatchesAndSessionsKeepTheOrderOfEachKey) {
  std::string hashed;
  std::string ordered;
  std::vector<Operation> batch(30, Operation::increment("k", 1).in_table("t"));
  batch.insert(batch.end(), {Operation::put("k", "hashed"), Operation::get("k", hashed),
                             Operation::get("k", ordered).in_table("t")});
  client.run(batch);
  for (int i = 0; i < 30; ++i) ASSERT_EQ(must(batch[i].result).number, i + 1);
  EXPECT_EQ(hashed, "hashed");
  EXPECT_EQ(ordered, "30");

  // All of these find that there is no table, and one of them makes it.
  const auto pairs = padded_pairs(50);
  batch.clear();
  for (const auto& [key, value] : pairs) batch.push_back(Operation::put(key, value));
  client.table("new").run(batch);
  for (const Operation& put : batch) EXPECT_OK(put.result);

  rocketnet::Worker worker;
  Session session = client.session(worker);
  Cursor cursor = Session::range("new", {.from = padded_key(10)});
  EXPECT_ERROR(cursor.next_page(), Errc::kInvalidArgument, "Session::start");
  Keys seen;
  bool ended = false;
  std::function<void(Cursor::Page)> on_page = [&](const Cursor::Page& page) {
    const auto entries = must(page);
    for (const TableEntry& entry : entries) seen.emplace_back(entry.key);
    ended = entries.empty();
    if (!ended) must(session.start(cursor, on_page));
  };
  must(session.start(cursor, on_page));
  EXPECT_ERROR(session.start(cursor, on_page), Errc::kInvalidArgument, "is open");
  ASSERT_TRUE(eventually([&] { return ended; }, {&worker}));
  EXPECT_EQ(seen, keys_of(client.table("new").range({.from = padded_key(10)})));
  EXPECT_EQ(seen.size(), 40U);
}

INSTANTIATE_TEST_SUITE_P(, TableApi,
                         testing::Values(std::tuple("shm", Mode::kAuto, false),
                                         std::tuple("tcp", Mode::kClient, true),
                                         std::tuple("tcp", Mode::kServer, false),
                                         std::tuple("tcp", Mode::kAuto, true)),
                         [](const auto& chosen) { return std::to_string(chosen.index); });

TEST(TableCursor, GivesAFailureAsItsLastElementAndCanGoOnFromThere) {
  const std::string address = fresh_address("shm");
  const auto node = serve(address);
  Client patient = connect(address);
  must(patient.table("t").load_all(padded_pairs(100)));
  ClientOptions options = client_options(Mode::kServer);
  options.timeout = 500ms;
  Result<Client> client = rocketnet::fail(Errc::kTimeout, "");
  ASSERT_TRUE(eventually([&] { return (client = Client::connect(address, options)).has_value(); }));
  Cursor cursor = client->table("t").range();
  ASSERT_TRUE(eventually([&] { return (*cursor.begin()).has_value(); }));

  node->stop();
  unsigned next = 0;
  // Gives how many errors it met.
  const auto go_on = [&] {
    unsigned errors = 0;
    for (const Result<TableEntry>& entry : cursor) {
      errors += entry ? 0 : 1;
      EXPECT_TRUE(!entry || (errors == 0 && entry->key == padded_key(next++)));
    }
    return errors;
  };
  EXPECT_EQ(go_on(), 1U);
  EXPECT_EQ(next, 16U);
  node->resume();
  EXPECT_TRUE(eventually([&] { return go_on() == 0; }));
  EXPECT_EQ(next, 100U);
}

TEST(TableLoadInAFullStore, StopsWithAnErrorAndLeavesTheTableUsable) {
  const Node node = must(Node::start(node_options(fresh_address("shm"))));
  Client client = connect(node);
  const Table table = client.table("t");
  const std::string value(20 * kKiB, 'v');
  std::string key;
  unsigned given = 0;
  const auto endless = [&](TableEntry& entry) {
    key = padded_key(given++);
    entry = {key, value};
    return given < 10'000;
  };
  EXPECT_ERROR(table.load(endless), Errc::kNoMemory);
  EXPECT_LT(given * value.size(), 16 * kMiB);  // It read little more than would fit.
  const std::size_t kept = keys_of(table.range({}, {.keys_only = true})).size();
  EXPECT_GT(kept * value.size(), 4 * kMiB);
  EXPECT_OK(client.drop_table("t"));
}

// What a client that skips its own checks would send.
TEST(TableHome, RefusesWhatReachesATableByAnyOtherWay) {
  using namespace internal;  // NOLINT(google-build-using-namespace)
  const Node node = must(Node::start(node_options(fresh_address("shm"))));
  Client client = connect(node);
  must(client.table("t").put("k", "v"));
  const auto engines = must(EnginePool::connect(node.addresses().front(), client_options()));
  const auto engine = engines->take();
  const Time deadline = engine->context().deadline();
  const MeganodeId id =
      must(engine->await(engine->own_runner().tables().refresh("t", deadline)))->id_of(0);
  const auto send = [&](Operation operation) {
    const RunOptions unchecked{.by_node = false, .stored_key = true};
    engine->await(engine->own_runner().run(operation, 0, deadline, unchecked));
    return operation.result;
  };
  const auto ask = [&](auto request, std::string_view body) {
    return engine->await(
        ask_home(engine->cluster(), request, {.deadline = deadline, .body = body}));
  };

  std::string named;
  NamedKey{"t", "k"}.encode_into(named);
  for (const std::string& key : {table_record_key("t"), meganode_record_key(id), entry_key(id, "k"),
                                 named, std::string(kTablePrefix)}) {
    EXPECT_ERROR(client.get(key), Errc::kInvalidArgument, "its tables");
    EXPECT_ERROR(client.erase(key), Errc::kInvalidArgument);
    EXPECT_ERROR(client.transact([&](Transaction& all) { all.put(key, "x"); }),
                 Errc::kInvalidArgument);
    if (key == entry_key(id, "k")) continue;
    EXPECT_ERROR(send(Operation::put(key, "x")), Errc::kInvalidArgument);
  }
  EXPECT_ERROR(send(Operation::put(entry_key(id + 1, "k"), "x")), Errc::kAborted);
  EXPECT_ERROR(send(Operation::put(entry_key(id, std::string(kMaxBoundBytes, 'k')), "x")),
               Errc::kTooLarge);
  EXPECT_OK(ask(RangeRequest{.meganode = id, .bounds = {1, 1}}, "ab"));
  EXPECT_ERROR(ask(RangeRequest{.meganode = id + 1}, ""), Errc::kAborted);
  EXPECT_ERROR(ask(RangeRequest{.meganode = id, .bounds = {3, 1}}, "ab"), Errc::kInvalidArgument);
  EXPECT_ERROR(ask(EraseRangeRequest{.meganode = id, .bounds = {1, 1}}, "ba"),
               Errc::kInvalidArgument);
  EXPECT_ERROR(ask(EraseRangeRequest{.meganode = id + 1}, ""), Errc::kAborted);
  EXPECT_ERROR(ask(LoadRequest{.meganode = id}, "no list"), Errc::kInvalidArgument);
  EXPECT_EQ(client.table("t").get("k"), "v");
  EXPECT_EQ(must(client.scan(0, 65536)).keys, Keys());
}

class TableCost : public TransportTest {};

TEST_P(TableCost, AWarmGetIsTwoReadsAndAScanOfAHundredAtMostFourRoundTrips) {
  NodeOptions options = node_options(fresh_address());
  options.grace = 1s;
  const Node node = must(Node::start(options));
  const unsigned count = scaled(6000, 2000);
  must(connect(node).table("t").load_all(padded_pairs(count)));
  for (const Mode mode : {Mode::kClient, Mode::kServer}) {
    Client client = connect(node, mode);
    const Table table = client.table("t");
    // The first is cold, and a loaded machine may make any of the others late.
    const auto least = [&](std::uint64_t ClientStatistics::*counter, const auto& action) {
      std::uint64_t fewest = UINT64_MAX;
      for (int i = 0; i < 4; ++i) {
        const std::uint64_t before = client.statistics().*counter;
        action();
        fewest = std::min(fewest, client.statistics().*counter - before);
      }
      return fewest;
    };
    for (unsigned first = 7; first + 100 < count; first += count / 5) {
      const std::string key = padded_key(first);
      const auto get = [&] { EXPECT_EQ(table.get(key), std::to_string(first)); };
      const auto scan = [&] {
        EXPECT_EQ(keys_of(table.range({key}, {.limit = 100})).size(), 100U);
      };
      const bool asks = mode == Mode::kServer;
      EXPECT_EQ(least(&ClientStatistics::network_operations, get), asks ? 1U : 2U);
      EXPECT_LE(least(&ClientStatistics::network_batches, scan), asks ? 1U : 4U);
    }
    EXPECT_EQ(client.statistics().requests == 0, mode == Mode::kClient);
  }
}

NESSIE_LONG_TEST_ON(TableCost, "tcp");

}  // namespace
}  // namespace nessie::test
