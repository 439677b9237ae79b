// The client's reader, against a tree that the test changes between its reads.

#include "client/tree_reader.h"

#include "base/sync.h"
#include "tables/tree_rig.h"

namespace nessie::test {
namespace {

using internal::TreeStep;

/// A reader with a connection to a home's region. Unless it reads `in_place`, it takes that for a
/// network.
class ConnectedReader {
 public:
  ConnectedReader(TreeHome& home, bool in_place,
                  std::shared_ptr<internal::Cache> cache = std::make_shared<internal::Cache>(kMiB),
                  Duration grace = 1h)
      : context_(worker_,
                 std::make_shared<internal::ShardMapCache>(
                     internal::ShardMap{.store_id = TreeHome::kStoreId}),
                 {}, std::move(cache), {}),
        listener_(must(worker_.listen(
            fixed_addresses("shm", 1).front(),
            [this](rocketnet::Connection accepted) { home_end_ = std::move(accepted); }))),
        link_(context_, must(worker_.connect(listener_.address()))) {
    must(worker_.poll_until([this] { return static_cast<bool>(home_end_); }, 60s));
    internal::NodeInfo info = home.index.info();
    info.region = must(home_end_.expose(home.index.region(), rocketnet::Access::kRead));
    info.grace_ns = grace.count();
    link_.set_info(info);
    std::uint64_t word = 0;
    link_.read(group_, 0, internal::storage_of(word));
    link_.flush();
    link_.mapped = in_place;
  }

  TreeStep find(const std::string& key, internal::MeganodeGuard* guard = nullptr) {
    const internal::Sink sink{.text = &value};
    return finish(reader.find(link_, key, &sink, guard));
  }
  /// Nothing if it is absent. The lookup must succeed.
  std::optional<std::string> get(const std::string& key) {
    EXPECT_EQ(find(key), TreeStep::kDone);
    return reader.found() ? std::optional(value) : std::nullopt;
  }
  TreeStep read(const internal::TreeRange& range, internal::MeganodeGuard* guard = nullptr) {
    return finish(reader.read_page(link_, range, page, guard));
  }
  /// Page by page, with each step tried again until it succeeds.
  std::vector<std::pair<std::string, std::string>> scan(internal::TreeRange range) {
    std::vector<std::pair<std::string, std::string>> found;
    for (const auto until = Clock::now() + 60s; Clock::now() < until;) {
      if (read(range) != TreeStep::kDone) continue;
      EXPECT_LE(page.entries.size(), range.max_entries);
      for (const auto& entry : page.entries) found.emplace_back(entry.key, entry.value);
      if (!page.more) break;
      (range.reverse ? range.high : range.low) = page.rest;
    }
    return found;
  }
  void hang_up() { home_end_.close(); }

 private:
  TreeStep finish(internal::Task<TreeStep> task) {
    const std::uint64_t before = link_.connection().counters().reads;
    for (round_trips = 0; !task.done(); ++round_trips) {
      if (before_round_trip) before_round_trip(round_trips);
      link_.flush();
      if (link_.busy()) worker_.poll(1ms);
      context_.scheduler.run_ready();
    }
    reads = link_.connection().counters().reads - before;
    return task.await_resume();
  }

  rocketnet::Worker worker_;
  internal::Context context_;
  rocketnet::Connection home_end_;
  rocketnet::Listener listener_;
  internal::NodeConnection link_;
  internal::WaitGroup group_{context_.scheduler, internal::Time::max()};

 public:
  internal::TreeReader reader{context_, group_};
  internal::TreePage page;
  std::string value;
  std::function<void(unsigned)> before_round_trip;
  // What the last call cost.
  unsigned round_trips = 0;
  std::uint64_t reads = 0;
};

const std::string& end_of_tables() {
  static const std::string end = internal::end_of_prefix(internal::kTablePrefix);
  return end;
}

std::string nth_key(std::uint64_t number) {
  return internal::entry_key(9, fmt::format("{:08}", number));
}

class TreeReading : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(, TreeReading, testing::Bool(),
                         [](const auto& way) { return way.param ? "mapped" : "copied"; });

void expect_scan_agrees(ConnectedReader& client, const TreeHome& home,
                        const internal::TreeRange& range) {
  std::vector<std::pair<std::string, std::string>> expected;
  for (auto at = home.model.lower_bound(std::string(range.low));
       at != home.model.end() && at->first < range.high; ++at) {
    expected.emplace_back(at->first, range.values ? at->second : "");
  }
  if (range.reverse) std::ranges::reverse(expected);
  const auto found = client.scan(range);
  EXPECT_TRUE(found == expected) << found.size() << " entries of " << expected.size();
}

TEST_P(TreeReading, AgreesWithAMapWhileItsCacheGoesStale) {
  for (std::uint64_t seed = 1; seed <= 3 * tree_seeds(1) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const KeyKind kind = std::array{KeyKind::kShort, KeyKind::kBinary, KeyKind::kMixed}[seed % 3];
    TreeHome home({.node_bytes = 256});
    ConnectedReader client(home, GetParam());
    internal::Random random(seed);
    const auto some_key = [&] { return tree_key(kind, seed * 1000 + random.below(500)); };
    for (unsigned round = 0; round < 100 && !HasFailure(); ++round) {
      const std::string key = some_key();
      const auto wanted = home.model.find(key);
      EXPECT_EQ(client.get(key),
                wanted != home.model.end() ? std::optional(wanted->second) : std::nullopt);
      const std::string high = round % 4 == 0 ? end_of_tables() : some_key();
      expect_scan_agrees(client, home,
                         {key, high, random.below(2) == 0, 1 + random.below(60),
                          1 + random.below(8000), random.below(4) != 0});
      for (unsigned change = 0; change < 40; ++change) {
        const bool puts = round / 25 % 2 == 0 || change % 16 == 0;
        puts ? home.put(some_key(), std::string(random.below(90), 'v')) : home.erase(some_key());
      }
      home.recycle();
    }
  }
}

TEST_P(TreeReading, StopsAtAHeldKeyAndLeavesOutThoseThatHaveExpired) {
  TreeHome home({});
  ConnectedReader client(home, GetParam());
  home.put(nth_key(1), "one");
  ASSERT_TRUE(home.try_put(nth_key(2), "expired", expires_in(-1s)));
  home.put(nth_key(3), "held");
  home.index.hold(home.find(nth_key(3)));

  EXPECT_EQ(client.find(nth_key(3)), TreeStep::kHeld);
  ASSERT_EQ(client.read({"", end_of_tables(), false, 10}), TreeStep::kDone);
  ASSERT_EQ(client.page.entries.size(), 1);
  EXPECT_EQ(client.page.entries[0].value, "one");
  ASSERT_TRUE(client.page.more);
  EXPECT_EQ(client.read({client.page.rest, end_of_tables(), false, 10}), TreeStep::kHeld);
  EXPECT_EQ(client.read({"", end_of_tables(), true, 10}), TreeStep::kHeld);
}

TEST_P(TreeReading, ConfirmsAMissAndAPageByTheMeganodesRecord) {
  TreeHome home({});
  ConnectedReader client(home, GetParam());
  const std::string record = internal::meganode_record_key(9);
  home.put(record, "range");
  ASSERT_TRUE(client.get(record));
  internal::MeganodeGuard guard{9, client.reader.entry().version, client.reader.mark()};
  const auto both_give = [&](TreeStep step) {
    return client.find(nth_key(0), &guard) == step && !client.reader.found() &&
           client.read({nth_key(0), nth_key(5)}, &guard) == step;
  };
  EXPECT_TRUE(both_give(TreeStep::kDone));
  home.put(nth_key(1), "in the record's leaf");
  EXPECT_TRUE(both_give(TreeStep::kDone));
  EXPECT_EQ(client.find(nth_key(0), &guard), TreeStep::kDone);
  EXPECT_EQ(client.reads, GetParam() ? 0 : 2);

  home.index.hold(home.find(record));
  EXPECT_TRUE(both_give(TreeStep::kHeld));
  home.put(record, "range");
  EXPECT_TRUE(both_give(TreeStep::kMoved));
  home.erase(record);
  EXPECT_TRUE(both_give(TreeStep::kMoved));
}

TEST_P(TreeReading, IsHeldUpOnlyByTheLeafThatIsBeingEdited) {
  TreeHome home({});
  ConnectedReader client(home, GetParam());
  for (unsigned number = 0; number < 1000; ++number) home.put(nth_key(number), "value");
  internal::OpenNode leaf;
  ASSERT_TRUE(home.index.tree().find_leaf({nth_key(0)}, leaf));
  const auto stamp = rocketnet::internal::word_at(const_cast<std::byte*>(leaf.bytes().data()));
  ++stamp;
  EXPECT_EQ(client.find(nth_key(0)), TreeStep::kRetry);
  EXPECT_EQ(client.read({nth_key(0), end_of_tables()}), TreeStep::kRetry);
  EXPECT_EQ(client.get(nth_key(999)), "value");
  --stamp;
  EXPECT_EQ(client.get(nth_key(0)), "value");
  client.hang_up();
  EXPECT_EQ(client.find(nth_key(0)), TreeStep::kRetry);
}

TEST_P(TreeReading, SeesEachLastingKeyOnceWhileAnotherThreadWrites) {
  constexpr unsigned kKeys = 600;
  TreeHome home({.node_bytes = 256});
  ConnectedReader client(home, GetParam(), std::make_shared<internal::Cache>(kMiB), {});
  const auto value_of = [](unsigned number, std::uint64_t turn) {
    return nth_key(number) + std::string(100, static_cast<char>(turn));
  };
  for (unsigned number = 0; number < kKeys; number += 20) {
    home.put(nth_key(number), value_of(number, 0));
  }
  std::atomic<bool> written = false;
  // There is no grace period, so cells are used again at once.
  const std::jthread writer([&] {
    for (std::uint64_t turn = 0; turn < 20 * tree_seeds(1); ++turn) {
      for (unsigned number = 0; number < kKeys; ++number) {
        const bool puts = turn % 2 == 0 || number % 20 == 0;
        puts ? home.put(nth_key(number), value_of(number, turn)) : home.erase(nth_key(number));
        home.recycle();
      }
    }
    written = true;
  });
  for (unsigned scans = 0; !written || scans < 2; ++scans) {
    auto found = client.scan({"", end_of_tables(), scans % 2 == 0, 50});
    if (scans % 2 == 0) std::ranges::reverse(found);
    unsigned lasting = 0;
    for (std::size_t i = 0; i < found.size(); ++i) {
      const auto& [key, value] = found[i];
      ASSERT_TRUE(i == 0 || found[i - 1].first < key);
      ASSERT_EQ(value, key + std::string(100, value.back()));
      lasting += key == nth_key(20 * lasting) ? 1U : 0U;
    }
    ASSERT_EQ(lasting, kKeys / 20);
    const std::string key = nth_key(scans * 20 % kKeys);
    if (client.find(key) != TreeStep::kDone) continue;
    ASSERT_TRUE(client.reader.found());
    ASSERT_EQ(client.value, key + std::string(100, client.value.back()));
  }
}

TEST(TreeOverANetwork, CostsTwoReadsForAGetAndFourRoundTripsAtMostForAScan) {
  TreeHome home({});
  for (std::uint64_t number = 0; number < 8000; ++number) {
    home.put(internal::entry_key(9, random_bytes(8 + number % 57, number + 1)), "value");
  }
  ASSERT_EQ(home.index.tree().levels(), 3);
  const auto cache = std::make_shared<internal::Cache>(kMiB);
  ConnectedReader first(home, false, cache);
  first.scan({"", end_of_tables(), false, 1000});
  ConnectedReader second(home, false, cache);
  unsigned number = 0;
  for (const auto& [key, value] : home.model) {
    if (++number % 61 != 0) continue;
    ASSERT_EQ(second.get(key), value);
    ASSERT_EQ(second.reads, 2);
    ASSERT_EQ(second.read({key, end_of_tables(), false, 100}), TreeStep::kDone);
    ASSERT_EQ(second.page.entries.size(), std::min<std::size_t>(100, 8001 - number));
    ASSERT_LE(second.round_trips, 4);
    ASSERT_EQ(second.read({"", key, true, 100}), TreeStep::kDone);
    ASSERT_EQ(second.page.entries.size(), std::min<std::size_t>(100, number - 1));
    ASSERT_LE(second.round_trips, 4);
  }
}

TEST(TreeOverANetwork, KeepsItsCacheWithinHalfTheBudgetAndGivesThatBack) {
  constexpr std::size_t kBudget = 8 * kKiB;
  TreeHome home({.node_bytes = 256});
  for (unsigned number = 0; number < 2000; ++number) home.put(nth_key(number), "value");
  const auto cache = std::make_shared<internal::Cache>(kBudget);
  for (const auto& chosen : {cache, std::shared_ptr<internal::Cache>()}) {
    ConnectedReader client(home, false, chosen);
    for (unsigned number = 0; number < 2000; number += 7) {
      ASSERT_EQ(client.get(nth_key(number * 13 % 2000)), "value");
    }
    if (chosen) {
      EXPECT_FALSE(cache->lend(kKiB));
    }
  }
  EXPECT_TRUE(cache->lend(kBudget / 2));
}

TEST(TreeOverANetwork, RefusesAnEntryWhoseCellWasUsedAgainWhileItWasLate) {
  TreeHome home({});
  ConnectedReader client(home, false, std::make_shared<internal::Cache>(kMiB), {});
  home.put(nth_key(1), "old");
  ASSERT_EQ(client.get(nth_key(1)), "old");
  // The cell gets an entry of the same key that is never published.
  client.before_round_trip = [&](unsigned round_trip) {
    if (round_trip != 1) return;
    const internal::CellAddress place = home.index.item(home.find(nth_key(1))).place;
    home.put(nth_key(1), "new");
    home.index.write_entry(place, nth_key(1), {{.bytes = 3}, "bad"});
  };
  EXPECT_EQ(client.find(nth_key(1)), TreeStep::kRetry);
  EXPECT_EQ(client.read({"", end_of_tables()}), TreeStep::kRetry);
}

TEST(TreeOverANetwork, RefusesALeafOfWhichAnyPartIsOlder) {
  TreeHome home({});
  ConnectedReader client(home, false);
  for (unsigned number = 10; number < 70; ++number) home.put(nth_key(number), "value");
  internal::OpenNode leaf;
  ASSERT_TRUE(home.index.tree().find_leaf({nth_key(10)}, leaf));
  std::vector<std::byte> older(leaf.bytes().begin(), leaf.bytes().end());
  home.erase(nth_key(11));
  auto* const bytes = const_cast<std::byte*>(leaf.bytes().data());
  for (std::size_t at = 0; at < older.size(); at += 8) {
    if (std::equal(bytes + at, bytes + at + 8, &older[at])) continue;
    std::swap_ranges(bytes + at, bytes + at + 8, &older[at]);
    ASSERT_EQ(client.find(nth_key(12)), TreeStep::kRetry) << at;
    std::swap_ranges(bytes + at, bytes + at + 8, &older[at]);
  }
  EXPECT_EQ(client.get(nth_key(12)), "value");
}

}  // namespace
}  // namespace nessie::test
