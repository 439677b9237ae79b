// The frequency sketch, and compaction and eviction on an owned index under a simulated clock.

#include <map>

#include "nessie/rig.h"
#include "shard/reclaimer.h"
#include "sim/timeline.h"

namespace nessie::test {
namespace {

using internal::ItemId;
using internal::kBlockBytes;
using internal::mix;

TEST(FrequencySketch, KeepsCountsAsItGrowsAndLetsThemFade) {
  internal::FrequencySketch sketch;
  sketch.fit(100);
  for (unsigned key = 1; key <= 20; ++key) {
    for (unsigned use = 0; use < key; ++use) sketch.add(mix(key));
  }
  sketch.fit(100'000);
  for (unsigned key = 1; key <= 20; ++key) EXPECT_EQ(sketch.estimate(mix(key)), std::min(key, 15U));
  EXPECT_GE(sketch.bytes(), 100'000 * 8);

  sketch.fit(20'000);
  for (unsigned other = 0; other < 20'000 * 40; ++other) sketch.add(mix(1000 + other));
  EXPECT_EQ(sketch.estimate(mix(20)), 7);
  sketch.fit(0);
  EXPECT_LE(sketch.bytes(), 4 * kKiB);
}

/// An index and its reclaimer, with no log between them.
class ReclaimedIndex {
 public:
  ReclaimedIndex(std::uint32_t blocks, bool evicts, std::uint64_t seed, bool has_reserve = true)
      : layout_{internal::plan_index(blocks * kBlockBytes, 1000, 3), blocks,
                has_reserve ? blocks : 0},
        index_(must(rocketnet::Region::create(layout_.region_bytes(), {.reserve = false})),
               {.incarnation = 4,
                .layout = layout_,
                .region = {},
                .evicts = static_cast<std::uint8_t>(evicts)},
               {}, seed),
        reclaimer_(
            scheduler_, index_,
            {[] { return true; }, [] { return false; },
             [this](ItemId id) {
               if (sink_is_stalled) return log_erasure(id);
               return erase(std::string(rocketnet::text_of(index_.key(index_.item(id).place))));
             },
             [] {}},
            0, seed) {}
  ~ReclaimedIndex() { scheduler_.cancel_all(); }

  /// Stores the key if there is room as things are. Its value starts with the key.
  bool try_put(const std::string& key, std::size_t bytes) {
    std::string value = key;
    value.resize(bytes, 'v');
    const internal::EntryHeader header{.expiry_ms = kNever.time_since_epoch().count()};
    if (!index_.load(header, rocketnet::bytes_of(key), rocketnet::bytes_of(value))) return false;
    sizes[key] = bytes;
    return true;
  }
  /// The same, but waits for room until that is refused, or for a simulated second.
  bool put(const std::string& key, std::size_t bytes) {
    const unsigned class_number =
        internal::class_for(sizeof(internal::EntryHeader) + key.size() + bytes);
    now_ += 1ms;
    for (const internal::Time since = now_; !try_put(key, bytes); now_ += 1ms) {
      if (now_ > since + 1s || !reclaimer_.request(class_number, since)) return false;
      scheduler_.time_passed();
      scheduler_.wake_sleepers();
      while (scheduler_.run_ready()) continue;
    }
    return true;
  }
  bool erase(const std::string& key) {
    index_.unload(rocketnet::bytes_of(key));
    return sizes.erase(key) > 0;
  }
  internal::Item& item(const std::string& key) {
    return index_.item(index_.find(key, index_.hash_of(key)));
  }
  [[nodiscard]] internal::BlockMap map() { return index_.cells().map({}); }
  testing::AssertionResult is_intact() {
    for (const auto& [key, bytes] : sizes) {
      const std::string_view value = rocketnet::text_of(index_.value(item(key).place));
      if (value.size() != bytes || !value.starts_with(key) || value.back() != 'v') {
        return testing::AssertionFailure() << key << " has a wrong value";
      }
    }
    return testing::AssertionSuccess();
  }

  std::map<std::string, std::size_t> sizes;
  bool sink_is_stalled = false;
  unsigned logged_erasures = 0;

 private:
  /// Leaves the item as a log does until its sinks have the change.
  bool log_erasure(ItemId id) {
    index_.item(id).busy = true;
    index_.item(id).state = internal::Item::State::kFree;
    ++logged_erasures;
    return true;
  }

  internal::Time now_ = internal::Time() + 1h;
  rocket::sim::ManualClock clock_{now_, 1};
  rocketnet::Worker worker_{clock_.worker_options()};
  internal::Scheduler scheduler_{worker_};
  internal::Layout layout_;
  internal::HashIndex index_;
  internal::Reclaimer reclaimer_;
};

TEST(Reclaimer, StoresTheLargestValueThatFitsTheFreeBlocksHoweverTheyLie) {
  constexpr std::array<std::size_t, 7> kSizes{2000,    9000,    70'000,   200'000,
                                              460'000, 900'000, 2'000'000};
  const char* const seeds = std::getenv("ROCKET_TEST_SEEDS");
  for (unsigned seed = 1; seed <= (seeds != nullptr ? std::stoul(seeds) : scaled(60, 8)); ++seed) {
    internal::Random random(seed);
    ReclaimedIndex store(200, false, seed);
    const std::uint64_t kinds = 1 + random.below(kSizes.size());
    const std::uint64_t first = random.below(kSizes.size() - kinds + 1);
    for (unsigned key = 0, misses = 0; misses < 20; ++key) {
      misses += store.try_put(std::to_string(key), kSizes.at(first + random.below(kinds))) ? 0 : 1;
    }
    const std::uint64_t percent = 10 + random.below(80);
    for (const auto& [key, bytes] : std::map(store.sizes)) {
      if (random.below(100) < percent) store.erase(key);
    }
    const std::size_t free_blocks = store.map().reclaimable_blocks();
    unsigned number = internal::kSizeClasses.count - 1;
    while (number > 0 && internal::size_class(number).blocks > free_blocks) --number;
    if (free_blocks == 0) continue;
    EXPECT_FALSE(store.put("too large", (free_blocks + 32) * kBlockBytes)) << "seed " << seed;
    ASSERT_TRUE(store.put("large", internal::size_class(number).cell_bytes - 64))
        << "seed " << seed << ", with " << free_blocks << " blocks free";
    ASSERT_TRUE(store.is_intact()) << "seed " << seed;
    ASSERT_LE(store.map().used_blocks(), 200) << "seed " << seed;
  }
}

/// Fills a store with values of one block and of `blocks` in turn, and erases the former.
void leave_gaps_of_one_block(ReclaimedIndex& store, unsigned gaps, std::size_t blocks) {
  for (unsigned key = 0; key < 2 * gaps; ++key) {
    ASSERT_TRUE(
        store.try_put(std::to_string(key), (key % 2 == 0 ? 1 : blocks) * kBlockBytes - 200));
  }
  for (unsigned key = 0; key < 2 * gaps; key += 2) store.erase(std::to_string(key));
}

TEST(Reclaimer, JoinsHundredsOfGapsThatNoValueFits) {
  ReclaimedIndex store(3 * 320, false, 1);
  leave_gaps_of_one_block(store, 320, 2);
  EXPECT_TRUE(store.put("large", 320 * kBlockBytes - 200));
  EXPECT_TRUE(store.is_intact());
}

TEST(Reclaimer, WithoutAReserveMovesOnlyWhatFitsAGap) {
  for (const std::size_t blocks : {1, 2}) {
    ReclaimedIndex store(static_cast<std::uint32_t>((1 + blocks) * 32), false, 1, false);
    leave_gaps_of_one_block(store, 32, blocks);
    EXPECT_EQ(store.put("large", 32 * kBlockBytes - 200), blocks == 1);
    EXPECT_TRUE(store.is_intact());
  }
}

TEST(Reclaimer, ACacheWithoutAReserveEvictsWhatItCannotMove) {
  ReclaimedIndex store(3 * 32, true, 1, false);
  leave_gaps_of_one_block(store, 32, 2);
  EXPECT_TRUE(store.put("large", 8 * kBlockBytes - 200));
  EXPECT_GT(store.sizes.size(), 16);
}

TEST(Reclaimer, EvictsNoMoreWhileItsSinkHasYetToTakeTheLastErasures) {
  ReclaimedIndex store(64, true, 1);
  unsigned keys = 0;
  while (store.try_put(std::to_string(keys), 4000)) ++keys;
  store.sink_is_stalled = true;
  for (int second = 0; second < 3; ++second) EXPECT_FALSE(store.put("new", 4000));
  EXPECT_GT(store.logged_erasures, 0);
  EXPECT_LE(store.logged_erasures, keys / 32);
}

TEST(Reclaimer, DoesNotEmptyACacheForAValueThatBusyItemsLeaveNoGapFor) {
  ReclaimedIndex store(64, true, 1);
  unsigned keys = 0;
  while (store.try_put(std::to_string(keys), 4000)) ++keys;
  for (unsigned key = 1; key < keys; key += 2) store.erase(std::to_string(key));
  for (unsigned key = 0; key < keys; key += 64) store.item(std::to_string(key)).busy = true;
  EXPECT_FALSE(store.put("large", 8 * kBlockBytes - 200));
  EXPECT_EQ(store.sizes.size(), keys / 2);
  for (unsigned key = 0; key < keys; key += 64) store.item(std::to_string(key)).busy = false;
  EXPECT_TRUE(store.put("large", 8 * kBlockBytes - 200));
  EXPECT_TRUE(store.is_intact());
}

TEST(Reclaimer, NeitherMovesNorEvictsWhatIsBusyOrReserved) {
  for (const bool evicts : {false, true}) {
    ReclaimedIndex store(32, evicts, 1);
    unsigned keys = 0;
    while (store.try_put(std::to_string(keys), 4000)) ++keys;
    // These two are all that is left of the first spans, which are so the cheapest to empty.
    for (unsigned key = 1; key < keys; ++key) {
      if (key != 16 && (key < 32 || key % 2 == 0)) store.erase(std::to_string(key));
    }
    store.item("0").busy = true;
    store.item("16").reserved = true;
    const std::array places{store.item("0").place, store.item("16").place};
    for (unsigned key = 0; key < (evicts ? 100 : 5); ++key) {
      ASSERT_TRUE(store.put(fmt::format("new {}", key), 130'000));
    }
    ASSERT_TRUE(store.sizes.contains("0") && store.sizes.contains("16"));
    EXPECT_TRUE(store.item("0").place == places[0] && store.item("16").place == places[1]);
    EXPECT_TRUE(store.is_intact());
  }
}

}  // namespace
}  // namespace nessie::test
