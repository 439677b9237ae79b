// A shard's tree at its home: its order, its shape, and its memory.

#include "durability/durable_rig.h"
#include "shard/reclaimer.h"
#include "shard/tree_builder.h"
#include "sim/timeline.h"
#include "support/files.h"
#include "tables/tree_rig.h"

namespace nessie::test {
namespace {

constexpr std::size_t kTinyNodeBytes = 256;

std::string numbered_key(internal::MeganodeId id, std::uint64_t number) {
  return internal::entry_key(id, fmt::format("{:012}", number));
}

void expect_walks_agree(const TreeHome& home, const std::string& low, const std::string& high) {
  std::vector<std::string_view> expected;
  for (auto at = home.model.lower_bound(low); at != home.model.end() && at->first < high; ++at) {
    expected.emplace_back(at->first);
  }
  for (const bool reverse : {false, true}) {
    std::vector<std::string_view> found;
    for (internal::TreeCursor at(home.index, low, high, reverse); at.valid(); at.next()) {
      found.push_back(at.key());
      ASSERT_EQ(rocketnet::text_of(home.index.key(home.index.item(at.item()).place)), at.key());
    }
    ASSERT_TRUE(found == expected) << found.size() << " keys of " << expected.size();
    std::ranges::reverse(expected);
  }
}

void play_against_map(KeyKind kind, std::size_t node_bytes, std::uint64_t seed) {
  constexpr unsigned kSteps = 1600;
  TreeHome home({.node_bytes = node_bytes});
  internal::Random random(seed);
  const auto some_key = [&] { return tree_key(kind, seed * kSteps + random.below(kSteps / 3)); };
  for (unsigned step = 0; step < kSteps; ++step) {
    const bool growing = step / (kSteps / 4) % 2 == 0;
    if (home.model.empty() || random.below(8) < (growing ? 7 : 1)) {
      const bool appends = kind == KeyKind::kSequential && random.below(4) != 0;
      home.put(appends ? tree_key(kind, seed * kSteps + step) : some_key(), std::to_string(step));
    } else {
      const auto victim = home.model.lower_bound(some_key());
      home.erase(std::string((victim != home.model.end() ? victim : home.model.begin())->first));
    }
    if (step % 150 != 0) continue;
    home.recycle();
    ASSERT_TRUE(home.is_sound()) << "after step " << step;
    expect_walks_agree(home, some_key(), some_key());
    expect_walks_agree(home, "", internal::end_of_prefix(internal::kTablePrefix));
  }
  while (home.model.size() > 1) home.erase(std::string(home.model.rbegin()->first));
  ASSERT_TRUE(home.is_sound());
  EXPECT_LE(home.nodes(), 3);
  if (!home.model.empty()) home.erase(std::string(home.model.begin()->first));
  home.recycle();
  EXPECT_EQ(home.index.measure().used_bytes, 0);
  EXPECT_TRUE(home.index.meganodes().empty());
}

TEST(ShardTree, AgreesWithAMapWhateverItsKeys) {
  for (std::uint64_t seed = 1; seed <= tree_seeds(1) && !HasFailure(); ++seed) {
    for (const KeyKind kind : kKeyKinds) {
      for (const std::size_t node_bytes : {kTinyNodeBytes, std::size_t{0}}) {
        SCOPED_TRACE(fmt::format("seed {}, kind {}, {} bytes", seed, int(kind), node_bytes));
        play_against_map(kind, node_bytes, seed);
      }
    }
  }
}

TEST(ShardTree, LeavesFullLeavesBehindRunsInEitherDirectionAndAnywhere) {
  constexpr std::uint64_t kKeys = 3000;
  TreeHome home({});
  for (std::uint64_t number = 0; number < kKeys; ++number) {
    home.put(numbered_key(1, number), "");
    home.put(numbered_key(2, kKeys - number), "");
    home.put(numbered_key(3, number), "");
  }
  EXPECT_TRUE(home.is_sound());
  EXPECT_GT(home.leaf_load(), 0.9);
}

TEST(ShardTree, DoesNotGrowAsAQueue) {
  constexpr std::uint64_t kLength = 300;
  for (const std::size_t node_bytes : {kTinyNodeBytes, std::size_t{0}}) {
    TreeHome home({.node_bytes = node_bytes, .blocks = 16});
    home.put(numbered_key(1, 0), "before");
    home.put(numbered_key(3, 0), "after");
    std::uint64_t early = 0;
    for (std::uint64_t number = 0; number < 20 * kLength * tree_seeds(1); ++number) {
      home.put(numbered_key(2, number), "");
      if (number >= kLength) home.erase(numbered_key(2, number - kLength));
      if (number % 64 == 0) home.recycle();
      if (number < 4 * kLength) early = std::max(early, home.nodes());
      ASSERT_LE(home.nodes(), early + early / 2 + 2) << "at key " << number;
    }
    EXPECT_TRUE(home.is_sound());
  }
}

TEST(ShardTree, ShowsItsCursorTheKeysThatAreHeldOrNotYetPublished) {
  TreeHome home({});
  home.put(numbered_key(1, 1), "held");
  home.index.hold(home.find(numbered_key(1, 1)));
  const std::string coming = numbered_key(1, 2);
  const internal::Mutation mutation{{}, ""};
  const auto room = home.index.allocate(internal::kNoItem, coming, home.index.hash_of(coming),
                                        mutation.class_needed(coming));
  home.index.write_entry(room.place.value(), coming, mutation);

  const std::string end = internal::end_of_prefix(internal::kTablePrefix);
  internal::TreeCursor at(home.index, "", end);
  ASSERT_TRUE(at.valid() && at.word().held());
  EXPECT_EQ(at.item(), home.find(numbered_key(1, 1)));
  at.next();
  ASSERT_TRUE(at.valid() && at.word().empty());
  EXPECT_EQ(at.item(), room.id);
  EXPECT_EQ(at.key(), coming);

  home.index.remove(room.id);
  home.index.publish(home.find(numbered_key(1, 1)));
  EXPECT_TRUE(home.is_sound());
}

TEST(ShardTree, IsCountedApartFromTheHashedKeys) {
  TreeHome home({});
  home.put("hashed", "1");
  EXPECT_EQ(home.index.measure().tree_bytes, 0);
  home.put(internal::table_record_key("t"), "record");
  home.put(internal::meganode_record_key(5), "record");
  for (const char* const key : {"a", "b", "a"}) home.put(internal::entry_key(5, key), "1234");

  const NodeStatistics statistics = home.index.measure();
  EXPECT_EQ(statistics.keys, 1);
  EXPECT_EQ(statistics.table_keys, 2);
  EXPECT_EQ(statistics.meganodes, 1);
  EXPECT_GT(statistics.tree_bytes, 0);
  EXPECT_EQ(home.index.group(0).tally.keys, 5);
  EXPECT_EQ(home.index.meganodes().at(5).bytes,
            2 * (sizeof(internal::EntryHeader) + internal::kEntryPrefixBytes + 1 + 4));
  std::string listed;
  std::string expected;
  (void)home.index.list_keys({.slots = 65536}, listed);
  internal::append_key(expected, "hashed");
  EXPECT_EQ(listed, expected);
}

/// Puts keys until many in a row have been refused, so that the gaps are filled too.
void fill_tree(TreeHome& home, KeyKind kind) {
  for (std::uint64_t number = 0, refused = 0; refused < 200; ++number) {
    const std::string key = tree_key(kind, number);
    refused = !home.model.contains(key) && home.try_put(key, "value") ? 0 : refused + 1;
  }
}

TEST(ShardTree, RefusesKeysWhenFullButStillErases) {
  TreeHome home({.node_bytes = kTinyNodeBytes, .blocks = 8});
  fill_tree(home, KeyKind::kShort);
  ASSERT_FALSE(home.index.cells().has_room(home.wanted_class));
  ASSERT_TRUE(home.is_sound());
  // Nothing is recycled, so the erasures themselves free no cell of an entry.
  for (std::uint64_t number = 0; number < 100'000 && !home.model.empty(); ++number) {
    home.erase(tree_key(KeyKind::kShort, number));
    if (number % 1024 == 0) {
      ASSERT_TRUE(home.is_sound());
    }
  }
  EXPECT_EQ(home.nodes(), 0);
}

void expect_fits_again(KeyKind kind, const TreeHome::Shape& shape) {
  TreeHome old(shape);
  fill_tree(old, kind);
  TreeHome loaded(shape);
  TreeHome adopted(shape);
  for (internal::ItemId id = 0; id < old.index.id_limit(); ++id) {
    const internal::Item& item = old.index.item(id);
    if (item.state == internal::Item::State::kFree) continue;
    const internal::EntryHeader& header = old.index.header(item.place);
    must(loaded.index.load(header, old.index.key(item.place), old.index.value(item.place)));
    ASSERT_TRUE(adopted.index.adopt(id, header, old.index.key(item.place), {},
                                    internal::Item::State::kUnrestored));
  }
  ASSERT_TRUE(adopted.index.assign_slots(0, adopted.index.id_limit()));
  for (TreeHome* const home : {&loaded, &adopted}) {
    must(internal::TreeBuilder(home->index).run());
    home->model = old.model;
  }
  for (const auto& [key, value] : old.model) {
    adopted.log.restore(adopted.find(key), rocketnet::bytes_of(value));
  }
  EXPECT_TRUE(loaded.is_sound());
  EXPECT_TRUE(adopted.is_sound());
}

// The regions have nothing beyond the limit, as on rdma://.
TEST(ShardTree, FitsAgainWhenAFullShardIsLoadedOrTakenOver) {
  for (std::uint32_t more = 0; more < tree_seeds(1); ++more) {
    for (const KeyKind kind : kKeyKinds) {
      SCOPED_TRACE(fmt::format("kind {}, {} more blocks", int(kind), more));
      const bool is_long = kind >= KeyKind::kLong;
      expect_fits_again(kind, {.blocks = (is_long ? 40 : 5) + more % 64});
      if (tree_seeds(1) == 1 && is_long) break;
    }
  }
}

TEST(ShardTree, IsBuiltFromManyRunsAndSaysWhenItDoesNotFit) {
  for (const std::uint32_t blocks : {28U, 64U}) {
    TreeHome home({.blocks = blocks});
    const internal::EntryHeader header{.expiry_ms = kNever.time_since_epoch().count()};
    for (std::uint64_t number = 0; number < 20'000; ++number) {
      const std::string key = numbered_key(1, internal::mix(number) % 1'000'000'000);
      must(home.index.load(header, rocketnet::bytes_of(key), {}));
      home.model[key];
    }
    const Result<void> built = internal::TreeBuilder(home.index).run();
    if (blocks == 28) {
      ASSERT_FALSE(built.has_value());
      EXPECT_EQ(built.error().code(), Errc::kNoMemory);
      EXPECT_EQ(home.nodes(), 0);
      continue;
    }
    ASSERT_TRUE(built.has_value());
    EXPECT_TRUE(home.is_sound());
    EXPECT_GT(home.leaf_load(), 0.95);
  }
}

/// A home whose reclaimer runs under a simulated clock.
class ReclaimedTree : public TreeHome {
 public:
  explicit ReclaimedTree(const Shape& shape)
      : TreeHome(shape),
        reclaimer_(scheduler_, index,
                   {[] { return true; }, [] { return false; },
                    [this](internal::ItemId id) {
                      log.replace(id, std::nullopt);
                      return true;
                    },
                    [] {}},
                   0, 1) {}
  ~ReclaimedTree() { scheduler_.cancel_all(); }

  /// Waits for room until that is refused.
  bool put_patiently(const std::string& key, const std::string& value) {
    now_ += 1ms;
    for (const internal::Time since = now_; !try_put(key, value); now_ += 1ms) {
      if (now_ > since + 10s || !reclaimer_.request(wanted_class, since)) return false;
      scheduler_.time_passed();
      scheduler_.wake_sleepers();
      while (scheduler_.run_ready()) continue;
    }
    return true;
  }

 private:
  internal::Time now_ = internal::Time() + 1h;
  rocket::sim::ManualClock clock_{now_, 1};
  rocketnet::Worker worker_{clock_.worker_options()};
  internal::Scheduler scheduler_{worker_};
  internal::Reclaimer reclaimer_;
};

TEST(ShardTree, HasItsNodesMovedSoThatALargeValueFits) {
  ReclaimedTree home({.node_bytes = kTinyNodeBytes, .blocks = 24, .spare_blocks = 24});
  fill_tree(home, KeyKind::kShort);
  std::uint64_t number = 0;
  for (const auto& [key, value] : std::map(home.model)) {
    if (++number % 200 >= 10) home.erase(key);
  }
  home.recycle();
  const std::uint64_t discards = home.index.tree().writer().discards();
  const std::string large(12 * internal::kBlockBytes, 'v');
  ASSERT_FALSE(home.try_put("large", large));
  EXPECT_TRUE(home.put_patiently("large", large));
  EXPECT_GT(home.index.tree().writer().discards(), discards);
  EXPECT_TRUE(home.is_sound());
}

TEST(ShardTree, LosesNoKeyToEviction) {
  ReclaimedTree home({.blocks = 16, .spare_blocks = 16, .evicts = true});
  const std::string value(500, 'v');
  for (unsigned key = 0; key < 3000; ++key) {
    ASSERT_TRUE(home.put_patiently(std::to_string(key), value));
    if (key % 8 == 0) {
      ASSERT_TRUE(home.put_patiently(numbered_key(1, key), value));
    }
  }
  const std::uint64_t cached = home.index.keys();
  EXPECT_LT(cached, 3000);
  EXPECT_FALSE(home.put_patiently("large", std::string(13 * internal::kBlockBytes, 'v')));
  EXPECT_EQ(home.index.keys(), cached);
  for (unsigned key = 0; home.put_patiently(numbered_key(2, key), value); ++key) continue;
  EXPECT_EQ(home.index.keys(), 0);
  EXPECT_TRUE(home.is_sound());
}

TEST(ShardTree, ComesBackWhenAFullStoreIsStartedAgain) {
  const TempDir folder;
  NodeOptions options = durable_options(fixed_addresses("shm", 1).front(), folder.path());
  options.memory_bytes = kMiB;
  Contents contents;
  {
    const Node node = must(Node::start(options));
    Client client = connect(node);
    const Table table = client.table("t");
    const std::string value(100, 'v');
    std::vector<std::string> keys(256);
    for (bool full = false; !full;) {
      std::vector<Operation> batch;
      for (std::string& key : keys) {
        key = random_bytes(40, contents.size() + batch.size() + 1);
        batch.push_back(Operation::put(key, value));
      }
      table.run(batch);
      for (const Operation& put : batch) {
        if (put.result) contents.emplace(put.key, value);
        full = full || (!put.result && put.result.error().code() == Errc::kNoMemory);
        ASSERT_TRUE(put.result || put.result.error().code() == Errc::kNoMemory);
      }
    }
  }
  const Node node = must(Node::start(options));
  Client client = connect(node);
  const Table table = client.table("t");
  auto wanted = contents.begin();
  for (const Result<TableEntry>& entry : table.range()) {
    ASSERT_TRUE(entry.has_value() && wanted != contents.end() && entry->key == wanted++->first);
  }
  EXPECT_TRUE(wanted == contents.end());
  EXPECT_EQ(must(client.status().at(0).statistics).table_keys, contents.size());
  must(table.erase(contents.begin()->first));
}

TEST(ShardTree, ComesBackFromALogThatOverflowsTheMemory) {
  for (const bool evicts : {false, true}) {
    const TempDir folder;
    NodeOptions options = durable_options(fixed_addresses("shm", 1).front(), folder.path());
    options.memory_bytes = 16 * kMiB;
    {
      const Node node = must(Node::start(options));
      Client client = connect(node);
      Contents hashed;
      put_keys(client, hashed, "large", 20, 100 * kKiB);
      for (const char* const key : {"b", "a"}) must(client.table("t").put(key, key));
      // A cache may drop them by itself.
      for (const auto& [key, value] : evicts ? Contents() : hashed) must(client.erase(key));
    }
    options.memory_bytes = kMiB;
    options.evict = evicts;
    const Node node = must(Node::start(options));
    Client client = connect(node);
    const Table table = client.table("t");
    std::string values;
    for (const Result<TableEntry>& entry : table.range()) values += entry.value().value;
    EXPECT_EQ(values, "ab");
    EXPECT_EQ(totals(client).keys > 0, evicts);
  }
}

}  // namespace
}  // namespace nessie::test
