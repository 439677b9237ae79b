// The calls on a table in stores of several nodes: its scheme, lost values, and many meganodes.

#include <map>

#include "nessie/ring.h"
#include "tables/simulated_peers.h"

namespace nessie::test {
namespace {

using SortedPairs = std::map<std::string, std::string>;

SortedPairs sorted_pairs(unsigned count, std::size_t value_bytes) {
  SortedPairs pairs;
  for (unsigned i = 0; i < count; ++i)
    pairs[fmt::format("{:04}", i)] = random_bytes(value_bytes, i);
  return pairs;
}

Result<SortedPairs> read_pairs(Cursor cursor) {
  SortedPairs pairs;
  for (const Result<TableEntry>& entry : cursor) {
    if (!entry) return rocketnet::fail(entry.error());
    EXPECT_TRUE(pairs.emplace(entry->key, entry->value).second) << entry->key << " came twice";
  }
  return pairs;
}

TEST(TableCalls, EveryKeyHasTheSchemeOfTheFirstPutAndAScanWaitsForItsRepair) {
  Ring ring({.redundant_nodes = 1, .scheme = Scheme::coded(3, 1)});
  Client client = ring.connect(Mode::kClient);
  const Scheme copies = Scheme::replicated(2);
  const Table table = client.table("t");
  EXPECT_ERROR(table.run(Operation::put("0000", "").with_scheme(copies)), Errc::kUnsupported);
  EXPECT_EQ(table.exists(), false);
  must(client.create_scheme(copies));
  must(table.run(Operation::put("0000", "").with_scheme(copies)));
  const SortedPairs pairs = sorted_pairs(300, 100);
  must(table.load_all(pairs));
  EXPECT_EQ(must(table.run(Operation::inspect("0299"))).scheme, copies);
  EXPECT_EQ(must(table.run(Operation::put("0000", pairs.at("0000")))).scheme, copies);
  EXPECT_ERROR(table.run(Operation::put("k", "").with_scheme({})), Errc::kInvalidArgument,
               "first put");
  EXPECT_ERROR(table.run(Operation::move("0001", {})), Errc::kInvalidArgument, "first put");
  EXPECT_ERROR(table.load_all(pairs, Scheme()), Errc::kInvalidArgument, "first put");
  const Table coded = client.table("coded");
  must(coded.load_all(pairs));
  EXPECT_EQ(must(coded.run(Operation::inspect("0000"))).scheme, Scheme::coded(3, 1));

  for (unsigned role = 0; role < 3; ++role) {
    ring.kill({role});
    ring.replace({role});
    EXPECT_TRUE(must(read_pairs(coded.range())) == pairs);
    EXPECT_TRUE(must(read_pairs(table.range({}, {.reverse = true}))) == pairs);
    ring.await_repair();
  }
}

TEST(TableCalls, ALostValueFailsAScanButItsKeyCanBeListedAndErased) {
  Ring ring({.redundant_nodes = 1, .scheme = Scheme::coded(3, 1), .memory_bytes = 32 * kMiB});
  Client client = ring.connect(Mode::kClient);
  const Table table = client.table("t");
  const SortedPairs pairs = sorted_pairs(30, 30'000);
  must(table.load_all(pairs));
  unsigned home = 0;
  while (must(ring.status(home).statistics).table_keys == 0) ++home;
  // The other node that is lost has nothing at the start of its coded heap, so what the home has
  // there can be decoded: the table's records, and its first values.
  const unsigned other = (home + 1) % 3;
  must(client.put(ring.key_at(other, 0), random_bytes(512 * kKiB)));
  must(client.put(ring.key_at(other, 1), random_bytes(1024 * kKiB)));
  must(client.erase(ring.key_at(other, 0)));
  ring.idle_for(1s);
  ring.lose({home, other});

  SortedPairs survivors = pairs;
  std::erase_if(survivors, [&](const auto& pair) { return table.get(pair.first) != pair.second; });
  ASSERT_GT(survivors.size(), 0U);
  ASSERT_LT(survivors.size(), pairs.size());
  for (const bool reverse : {false, true}) {
    EXPECT_ERROR(read_pairs(table.range({}, {.reverse = reverse})), Errc::kLost, "value is lost");
  }
  EXPECT_EQ(must(read_pairs(table.range({}, {.keys_only = true}))).size(), pairs.size());
  EXPECT_EQ(table.erase_range({}), pairs.size());
  EXPECT_EQ(read_pairs(table.range()), SortedPairs());
}

TEST(TableCalls, LoadsErasuresAndDropsSpanMeganodesAsThoseChange) {
  const auto small = [](NodeOptions& options, internal::TestHooks&) {
    options.meganode_bytes = 16 * kKiB;
  };
  for (const auto kind : {SimulatedPeers::Kind::kDirect, SimulatedPeers::Kind::kOwned}) {
    SimulatedPeers store(1, {.kind = kind, .adjust = small});
    const Mode mode = kind == SimulatedPeers::Kind::kDirect ? Mode::kClient : Mode::kServer;
    BackgroundClient user(store.timeline, store.addresses, simulated_client_options(mode, 5s));
    const Table table = user.client.table("t");
    must(table.load_all(sorted_pairs(400, 400)));
    store.timeline.run_for(5s);
    ASSERT_GT(store.total(&NodeStatistics::meganodes), 5U);

    // The client still takes the table for one meganode.
    SortedPairs pairs = sorted_pairs(500, 500);
    EXPECT_EQ(table.load_all(pairs), pairs.size());
    EXPECT_TRUE(must(read_pairs(table.range({}, {.reverse = true}))) == pairs);
    EXPECT_EQ(table.erase_range({"0050", "0450"}), 400U);
    pairs.erase(pairs.find("0050"), pairs.find("0450"));
    EXPECT_TRUE(must(read_pairs(table.range())) == pairs);
    EXPECT_EQ(must(read_pairs(table.range({"0049"}, {.limit = 2}))).rbegin()->first, "0450");
    EXPECT_OK(user.client.drop_table("t"));
    store.timeline.run_for(5s);
    EXPECT_EQ(store.total(&NodeStatistics::meganodes), 0U);
    EXPECT_EQ(store.total(&NodeStatistics::table_keys), 0U);
    EXPECT_EQ(must(user.client.tables()).size(), 0U);
  }
}

}  // namespace
}  // namespace nessie::test
