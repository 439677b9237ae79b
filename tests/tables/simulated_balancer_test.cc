// What the balancer does with a table, and what it leaves alone; and tables after a loss.

#include <map>

#include "format/table_records.h"
#include "nessie/failover_run.h"
#include "nessie/ring.h"
#include "tables/simulated_peers.h"

namespace nessie::test {
namespace {

using Contents = std::map<std::string, std::string>;
using Kind = SimulatedPeers::Kind;

std::string numbered(unsigned number) { return fmt::format("key {:08}", number); }

/// Keys in no order, each once for numbers below 2^20.
std::string scattered(unsigned number) { return numbered(number * 699'053 % (1U << 20)); }

Contents contents_of(const Table& table) {
  Contents contents;
  for (const Result<TableEntry>& entry : table.range()) {
    const TableEntry whole = must(entry);
    contents.emplace(whole.key, whole.value);
  }
  return contents;
}

class Balancer : public failover::SeededTest {
 protected:
  void open(Kind kind, std::size_t meganode_bytes, std::size_t memory_bytes = 8 * kMiB) {
    client_.reset();
    expected_.clear();
    store_.emplace(1, SimulatedPeers::Shape{
                          .kind = kind, .adjust = [=](NodeOptions& options, internal::TestHooks&) {
                            options.meganode_bytes = meganode_bytes;
                            options.memory_bytes = memory_bytes;
                          }});
    connect();
  }
  /// The new client has nothing cached.
  void connect() {
    client_.emplace(store_->timeline, store_->addresses,
                    simulated_client_options(Mode::kClient, 5s));
  }

  Client& client() { return client_->client; }
  Table table() { return client().table("table"); }
  Result<Version> put(const std::string& key, std::size_t bytes) {
    const std::string value(bytes, key.back());
    Result<Version> version = table().put(key, value);
    if (version) expected_[key] = value;
    return version;
  }
  void erase(const std::string& key) {
    must(table().erase(key));
    expected_.erase(key);
  }
  void settle() { store_->timeline.run_for(5s); }
  std::uint64_t total(std::uint64_t NodeStatistics::*count) { return store_->total(count); }

  /// Kills a node, and starts it again without its keys.
  void wipe(unsigned node) {
    store_->crash(node);
    store_->start(node);
    settle();
    connect();
  }

  std::optional<SimulatedPeers> store_;
  std::optional<BackgroundClient> client_;
  Contents expected_;
};

TEST_F(Balancer, SplitsATableOverAllNodesKeepsItsVersionsAndThenRests) {
  for (const Kind kind : {Kind::kDirect, Kind::kOwned}) {
    open(kind, 16 * kKiB);
    const Expiry expiry = expires_in(1h);
    const Version version = must(table().put("last", "value", expiry));
    expected_["last"] = "value";
    for (unsigned key = 0; key < 400; ++key) must(put(scattered(key), 500));
    settle();
    EXPECT_EQ(contents_of(table()), expected_);
    std::string value;
    const Outcome outcome = must(table().run(Operation::get("last", value)));
    EXPECT_EQ(outcome.version, version);
    EXPECT_EQ(outcome.expiry, expiry);
    EXPECT_GE(total(&NodeStatistics::meganodes), 14);
    EXPECT_LE(total(&NodeStatistics::meganodes), 40);
    for (unsigned node = 0; node < 3; ++node) EXPECT_GT(store_->statistics(node).table_keys, 0);

    const std::uint64_t moved = total(&NodeStatistics::moved_keys);
    EXPECT_LT(moved, 2 * expected_.size());
    store_->timeline.run_for(60s);
    EXPECT_EQ(total(&NodeStatistics::moved_keys), moved);
    if (kind == Kind::kDirect) continue;  // Its nodes watch one another.
    const std::uint64_t trace = store_->network.trace();
    store_->timeline.run_for(60s);
    EXPECT_EQ(store_->network.trace(), trace) << "idle nodes sent messages";
  }
}

TEST_F(Balancer, ATableThatGrowsAtEitherEndIsSplitWithoutCopying) {
  for (const bool rises : {true, false}) {
    open(Kind::kOwned, 32 * kKiB);
    for (unsigned key = 0; key < 300; ++key) must(put(numbered(rises ? key : 300 - key), 500));
    settle();
    EXPECT_GE(total(&NodeStatistics::meganode_splits), 4);
    EXPECT_EQ(total(&NodeStatistics::moved_keys), 0);
    for (unsigned node = 0; node < 3; ++node) EXPECT_GT(store_->statistics(node).table_keys, 0);
    EXPECT_EQ(contents_of(table()), expected_);
  }
}

TEST_F(Balancer, AQueueLeavesNoMeganodesBehind) {
  open(Kind::kOwned, 8 * kKiB);
  for (unsigned key = 0; key < 500; ++key) {
    must(put(numbered(key), 500));
    if (key >= 40) erase(numbered(key - 40));
  }
  settle();
  EXPECT_GT(total(&NodeStatistics::meganode_merges), 10);
  EXPECT_LE(total(&NodeStatistics::meganodes), 6);
  EXPECT_EQ(contents_of(table()), expected_);
  must(table().erase_range({}));
  settle();
  EXPECT_EQ(total(&NodeStatistics::meganodes), 1);
  must(client().drop_table("table"));
  EXPECT_EQ(total(&NodeStatistics::meganodes), 0);
}

TEST_F(Balancer, SmallNeighboursAreMerged) {
  open(Kind::kOwned, 16 * kKiB);
  for (unsigned key = 0; key < 200; ++key) must(put(scattered(key), 500));
  settle();
  for (unsigned key = 5; key < 200; ++key) erase(scattered(key));
  settle();
  EXPECT_EQ(total(&NodeStatistics::meganodes), 1);
  EXPECT_EQ(contents_of(table()), expected_);
}

TEST_F(Balancer, ATableFillsMostOfTheStoreWithTheDefaultSize) {
  for (const Kind kind : {Kind::kDirect, Kind::kOwned}) {
    for (const auto name : {numbered, scattered}) {
      open(kind, NodeOptions().meganode_bytes, 4 * kMiB);
      Result<Version> version = 1;
      for (unsigned key = 0; version; ++key) version = put(name(key), 15'000);
      EXPECT_ERROR(version, Errc::kNoMemory);
      // A shard this small loses much to spans that are partly used. One alone takes 3.5 MiB.
      EXPECT_GT(expected_.size() * 15'000, 7 * kMiB);
      settle();
      const std::uint64_t moved = total(&NodeStatistics::moved_keys);
      store_->timeline.run_for(30s);
      EXPECT_EQ(total(&NodeStatistics::moved_keys), moved);
      EXPECT_TRUE(contents_of(table()) == expected_);
    }
  }
}

TEST_F(Balancer, MeganodesLeaveAShardThatIsMuchFullerAndAvoidADeadOne) {
  open(Kind::kDurable, 32 * kKiB);
  must(put("first", 1));
  const unsigned absent = store_->statistics(2).meganodes == 0 ? 2 : 1;
  store_->crash(absent);
  for (unsigned key = 0; key < 300; ++key) must(put(scattered(key), 2000));
  settle();
  EXPECT_GT(total(&NodeStatistics::meganodes), 18);
  store_->start(absent);
  store_->timeline.run_for(30s);
  EXPECT_GT(store_->statistics(absent).table_keys, 50);
  EXPECT_TRUE(contents_of(table()) == expected_);
}

TEST_F(Balancer, ValuesLongerThanAMeganodeAreSpreadAndThenStay) {
  open(Kind::kOwned, 4 * kKiB);
  for (unsigned key = 0; key < 9; ++key) must(put(scattered(key), 300 * kKiB));
  store_->timeline.run_for(20s);
  for (unsigned node = 0; node < 3; ++node) EXPECT_GE(store_->statistics(node).table_keys, 2);
  const std::uint64_t moved = total(&NodeStatistics::moved_keys);
  store_->timeline.run_for(60s);
  EXPECT_EQ(total(&NodeStatistics::moved_keys), moved);
  EXPECT_TRUE(contents_of(table()) == expected_);
}

// Each boundary takes 4 KiB of the table's record, so meganodes double in size with every eighth.
TEST_F(Balancer, LongKeysMakeMeganodesLargerAndNotTheTablesRecord) {
  open(Kind::kOwned, 16 * kKiB);
  const std::string shared(kMaxTableKeyBytes - numbered(0).size(), 'k');
  for (unsigned key = 0; key < 300; ++key) must(put(shared + scattered(key), 1));
  settle();
  EXPECT_GT(total(&NodeStatistics::meganodes), 8);
  EXPECT_LE(total(&NodeStatistics::meganodes), 32);
  EXPECT_TRUE(contents_of(table()) == expected_);
}

TEST_F(Balancer, WithOnlySnapshotsATableStaysOnItsShard) {
  store_.emplace(1, SimulatedPeers::Shape{.kind = Kind::kDurable,
                                          .adjust = [](NodeOptions& options, internal::TestHooks&) {
                                            options.meganode_bytes = 4 * kKiB;
                                            options.sync = SyncMode::kSnapshot;
                                          }});
  connect();
  for (unsigned key = 0; key < 60; ++key) must(put(scattered(key), 500));
  settle();
  EXPECT_EQ(total(&NodeStatistics::meganodes), 1);
}

/// Gets each key, and leaves in `expected` those that do not answer kLost.
void expect_each_right_or_lost(const Table& table, Contents& expected, std::uint64_t survivors) {
  std::erase_if(expected, [&](const auto& pair) {
    const Result<std::string> value = table.get(pair.first);
    if (value) {
      EXPECT_EQ(*value, pair.second);
    } else {
      EXPECT_ERROR(value, Errc::kLost);
      EXPECT_ERROR(table.put(pair.first, "new"), Errc::kLost);
    }
    return !value;
  });
  EXPECT_EQ(expected.size(), survivors);
  EXPECT_THROW(contents_of(table), rocketnet::Exception);
}

/// After the loss has been accepted.
void expect_survivors_and_room_for_more(Client& client, Contents expected) {
  const Table table = client.table("table");
  // This put would create the table anew, if that were taken for absent.
  must(table.put("", "new"));
  expected[""] = "new";
  EXPECT_TRUE(contents_of(table) == expected);
  for (unsigned key = 0; key < 100; ++key) {
    must(table.put(scattered(key), "again"));
    expected[scattered(key)] = "again";
  }
  EXPECT_TRUE(contents_of(table) == expected);
  EXPECT_EQ(must(client.tables()), std::vector<std::string>{"table"});
}

using TableLoss = Balancer;

// One of the three nodes has the table's record.
TEST_F(TableLoss, AWipedPeerLosesOnlyItsRanges) {
  for (unsigned run = 0; run < 6; ++run) {
    const unsigned victim = run % 3;
    open(Kind::kDirect, 8 * kKiB);
    for (unsigned key = 0; key < 100; ++key) must(put(scattered(key), 500));
    settle();
    const Contents before = expected_;
    ASSERT_GT(store_->statistics(victim).table_keys, 0);
    wipe(victim);
    const std::uint64_t survivors = total(&NodeStatistics::table_keys);
    if (run < 3) expect_each_right_or_lost(table(), expected_, survivors);
    must(client().accept_loss());
    const Contents found = contents_of(table());
    EXPECT_EQ(found.size(), survivors);
    EXPECT_TRUE(std::ranges::includes(before, found));
    expect_survivors_and_room_for_more(client(), found);
  }
}

/// Loses each home in turn, along with `others`, of a table that is spread over all of them.
void expect_ring_to_keep_the_rest(Scheme scheme, const Ring::Roles& others) {
  for (unsigned victim = 0; victim < 3; ++victim) {
    Ring ring({.redundant_nodes = 1, .scheme = Scheme::coded(3, 1), .memory_bytes = 2 * kMiB});
    Contents expected;
    {
      Client client = ring.connect();
      if (scheme.extra > 0 && scheme != Scheme::coded(3, 1)) must(client.create_scheme(scheme));
      for (unsigned key = 0; key < 100; ++key) {
        const std::string& value = expected[scattered(key)] = std::string(15'000, 'v');
        must(client.table("table").run(Operation::put(scattered(key), value).with_scheme(scheme)));
      }
    }
    ring.idle_for(5s);
    const std::uint64_t lost = must(ring.status(victim).statistics).table_keys;
    ASSERT_GT(lost, 0);
    Ring::Roles roles = others;
    roles.push_back(victim);
    ring.lose(roles);
    Client client = ring.connect();
    expect_each_right_or_lost(client.table("table"), expected, 100 - lost);
    must(client.accept_loss());
    expect_survivors_and_room_for_more(client, expected);
  }
}

TEST_F(TableLoss, AWipedHomeLosesOnlyItsRanges) {
  expect_ring_to_keep_the_rest(Scheme(), {});
  expect_ring_to_keep_the_rest(Scheme::replicated(2), {3});
}

// The parity's node keeps the records of the keys, so each one answers for itself.
TEST_F(TableLoss, PastACodesToleranceNoSurvivorIsHidden) {
  for (unsigned spared = 0; spared < 3; ++spared) {
    Ring ring({.redundant_nodes = 1, .scheme = Scheme::coded(3, 1), .memory_bytes = 2 * kMiB});
    const std::string value(15'000, 'v');
    {
      Client client = ring.connect();
      for (unsigned key = 0; key < 100; ++key)
        must(client.table("table").put(scattered(key), value));
    }
    ring.idle_for(5s);
    const std::uint64_t safe = must(ring.status(spared).statistics).table_keys;
    ring.lose({(spared + 1) % 3, (spared + 2) % 3});
    Client client = ring.connect();
    const Table table = client.table("table");
    for (unsigned key = 0; key < 100; ++key) {
      const Result<std::string> found = table.get(scattered(key));
      EXPECT_TRUE(found ? *found == value : found.error().code() == Errc::kLost) << key;
    }
    must(client.accept_loss());
    unsigned readable = 0;
    for (unsigned key = 0; key < 100; ++key) {
      readable += table.get(scattered(key)) == value ? 1 : 0;
      must(table.put(scattered(key), "again"));
    }
    EXPECT_GE(readable, safe);
    ring.idle_for(5s);
    EXPECT_EQ(contents_of(table).size(), 100);
  }
}

TEST_F(TableLoss, AnOlderFolderWithTheTablesRecordHidesNoLaterMeganode) {
  store_.emplace(1, SimulatedPeers::Shape{.kind = Kind::kDurable,
                                          .adjust = [](NodeOptions& options, internal::TestHooks&) {
                                            options.meganode_bytes = 8 * kKiB;
                                            options.cluster.accept_loss = true;
                                          }});
  connect();
  must(put("first", 1));
  unsigned home = 0;
  while (store_->statistics(home).meganodes == 0) ++home;
  rocket::sim::Disk backup(0);
  backup.copy_from(*store_->disks[home]);
  for (unsigned key = 0; key < 80; ++key) must(put(numbered(key), 500));
  settle();
  store_->crash(home);
  store_->disks[home]->copy_from(backup);
  store_->start(home);
  settle();
  connect();
  const Contents found = contents_of(table());
  EXPECT_GT(found.size(), 20);
  EXPECT_EQ(found.size(), total(&NodeStatistics::table_keys));
  EXPECT_TRUE(std::ranges::includes(expected_, found));
}

// Nobody runs `accept-loss` for a cache, so the first client has to find the survivors.
TEST_F(TableLoss, WhereLossesAreAcceptedAtOnceANewTableHidesNoSurvivor) {
  for (unsigned victim = 0; victim < 3; ++victim) {
    client_.reset();
    store_.emplace(1,
                   SimulatedPeers::Shape{.kind = Kind::kDirect,
                                         .adjust = [](NodeOptions& options, internal::TestHooks&) {
                                           options.meganode_bytes = 8 * kKiB;
                                           options.memory_bytes = 4 * kMiB;
                                           options.cluster.accept_loss = true;
                                         }});
    connect();
    for (unsigned key = 0; key < 100; ++key) must(put(scattered(key), 500));
    settle();
    wipe(victim);
    const std::uint64_t survivors = total(&NodeStatistics::table_keys);
    must(put("new", 1));
    EXPECT_EQ(contents_of(table()).size(), survivors + 1);
  }
}

}  // namespace
}  // namespace nessie::test
