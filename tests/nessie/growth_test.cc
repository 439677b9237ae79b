// The index grows and shrinks while it serves, and scans miss nothing meanwhile.

#include <set>

#include "format/index_geometry.h"
#include "nessie/rig.h"
#include "support/files.h"

namespace nessie::test {
namespace {

using internal::IndexGeometry;
using internal::IndexShape;
using internal::ScanRange;

TEST(IndexGeometry, ASplitMovesKeysOnlyFromTheParentToTheNewSegment) {
  const IndexGeometry index{.slots_per_way = 8, .ways = 3, .min_bits = 1, .max_bits = 5};
  for (IndexShape shape; index.can_grow(shape); shape = shape.after_split()) {
    const std::uint32_t added = index.segments(shape);
    unsigned moved = 0;
    for (std::uint64_t key = 0; key < 2000; ++key) {
      const std::uint32_t before = index.segment_of(internal::mix(key), shape);
      const std::uint32_t after = index.segment_of(internal::mix(key), shape.after_split());
      ASSERT_LT(before, added);
      ASSERT_TRUE(after == before || (after == added && before == IndexGeometry::parent_of(added)));
      moved += after != before ? 1 : 0;
    }
    EXPECT_GT(moved, 0);
  }
}

TEST(IndexGeometry, AScanHasEachKeyInOneRangeOfItsSegmentWhateverTheShapesBetween) {
  const IndexGeometry index{.slots_per_way = 8, .ways = 3, .min_bits = 0, .max_bits = 6};
  internal::Random random(1);
  std::vector<unsigned> listed(500);
  for (std::uint32_t position = 0; position < ScanRange::kEnd;) {
    const IndexShape shape{static_cast<std::uint32_t>(random.below(64)), 0};
    const ScanRange range = index.scan_range(shape, position, 1 + random.below(40));
    for (std::uint64_t key = 0; key < listed.size(); ++key) {
      if (!range.has(internal::mix(key))) continue;
      ASSERT_EQ(index.segment_of(internal::mix(key), shape), range.segment);
      ++listed[key];
    }
    position = range.end;
  }
  EXPECT_EQ(std::ranges::count(listed, 1), listed.size());
}

TEST(IndexGeometry, ThePlanHoldsWhatTheMemoryCanAndNeverShrinksWithMoreMemory) {
  for (const unsigned ways : {2, 3, 4}) {
    std::uint64_t last = 0;
    for (std::uint64_t bytes = kMiB; bytes <= kMaxNodeBytes; bytes += bytes / 37) {
      const IndexGeometry index = internal::plan_index(bytes, 5000, ways);
      const std::uint64_t slots = index.first_slot(index.max_segments());
      ASSERT_TRUE(index.plausible());
      ASSERT_GT(slots, bytes / internal::size_class(0).footprint());
      ASSERT_GE(slots, std::exchange(last, slots));
      ASSERT_FALSE(index.should_split({}, 5000 / index.min_segments()));
    }
  }
}

/// Runs `make(i)` for each i from `first` up to `end`, in batches. All must succeed.
void run_each(Client& client, unsigned first, unsigned end, Operation (*make)(std::string_view)) {
  for (unsigned at = first; at < end; at += 256) {
    std::vector<std::string> keys;
    for (unsigned i = at; i < std::min(at + 256, end); ++i) keys.push_back(std::to_string(i));
    std::vector<Operation> batch(keys.size());
    std::ranges::transform(keys, batch.begin(), make);
    client.run(batch);
    for (const Operation& operation : batch) must(Result<Outcome>(operation.result));
  }
}

Operation put_own_name(std::string_view key) { return Operation::put(key, key); }

/// Two nodes whose indexes start as small as they can. With a data directory the homes write.
class NessieGrowth : public TransportTest {
 protected:
  void start(bool owned) {
    nodes_.clear();
    peers_ = fixed_addresses(scheme(), 2);
    for (const std::string& peer : peers_) {
      NodeOptions options = node_options(peer, peers_);
      options.keys = 1;
      if (owned) options.data_dir = folder_.path(std::to_string(nodes_.size()));
      nodes_.push_back(must(Node::start(options)));
    }
  }
  [[nodiscard]] unsigned many() const {
    return scheme() == "shm" ? scaled(40'000, 6000) : scaled(12'000, 4000);
  }

  TempDir folder_;
  std::vector<std::string> peers_;
  std::vector<Node> nodes_;
};

TEST_P(NessieGrowth, TheIndexGrowsAndShrinksBackWhileAReaderFindsEveryKey) {
  for (const bool owned : {false, true}) {
    start(owned);
    Client client = connect(peers_[0]);
    run_each(client, 0, 100, put_own_name);
    const std::uint64_t least = totals(client).slots;
    std::atomic<unsigned> wrong = 0;
    std::jthread reader([&](const std::stop_token& stop) {
      for (unsigned i = 0; !stop.stop_requested(); i = (i + 1) % 100) {
        wrong += client.get(std::to_string(i)).value_or("") != std::to_string(i) ? 1 : 0;
        if (i == 0) std::this_thread::sleep_for(100us);
      }
    });
    run_each(client, 100, many(), put_own_name);
    run_each(client, 0, many(), Operation::inspect);
    EXPECT_EQ(totals(client).keys, many());
    EXPECT_GT(totals(client).slots, many());
    run_each(client, 100, many(), Operation::erase);
    EXPECT_TRUE(eventually([&] { return totals(client).slots == least; }));
    reader = {};
    EXPECT_EQ(wrong, 0);
  }
}

TEST_P(NessieGrowth, AScanReturnsEveryKeyThatStaysWhileOthersComeAndGo) {
  constexpr unsigned kStaying = 2000;
  for (const bool owned : {false, true}) {
    start(owned);
    Client client = connect(peers_[0]);
    run_each(client, 0, kStaying, put_own_name);
    std::atomic<bool> churning = true;
    const std::jthread writer([&] {
      run_each(client, kStaying, many(), put_own_name);
      run_each(client, kStaying, many(), Operation::erase);
      churning = false;
    });
    do {
      std::set<unsigned long> listed;
      ScanPage page;
      do {
        page = must(client.scan(page.cursor, 700));
        for (const std::string& key : page.keys) listed.insert(std::stoul(key));
        ASSERT_LT(page.cursor, std::uint64_t{1} << 53);
      } while (page.cursor != 0);
      ASSERT_EQ(std::distance(listed.begin(), listed.lower_bound(kStaying)), kStaying);
    } while (churning);
  }
}

TEST_P(NessieGrowth, TransactionsAcrossNodesAndSingleWritesLoseNoneOfEachOthersIncrements) {
  for (const bool owned : {false, true}) {
    start(owned);
    Client client = connect(peers_[0]);
    const std::string shared = key_at(0, peers_);
    const std::string other = key_at(1, peers_);
    const unsigned rounds = scaled(300, 30);
    std::jthread single([&] {
      for (unsigned i = 0; i < rounds; ++i) must(client.increment(shared));
    });
    for (unsigned i = 0; i < rounds; ++i) {
      EXPECT_OK(client.transact([&](Transaction& transaction) {
        must(transaction.increment(shared));
        must(transaction.increment(other));
        for (unsigned key = 0; key < 8; ++key) transaction.put(fmt::format("{} {}", i, key), "");
      }));
    }
    single.join();
    EXPECT_EQ(must(client.get(shared)), std::to_string(2 * rounds));
    EXPECT_EQ(must(client.get(other)), std::to_string(rounds));
    EXPECT_EQ(totals(client).keys, 2 + 8 * rounds);
  }
}

TEST(NessieGrowthInTransactions, NewKeysThatFillMostOfTheMemoryAreCommittedAtOnce) {
  NodeOptions options = node_options(fresh_address("shm"));
  options.keys = 1;
  options.memory_bytes = 2 * kMiB;
  const Node node = must(Node::start(options));
  Client client = connect(node);
  const unsigned count = scaled(24'000, 3000);
  EXPECT_OK(client.transact([&](Transaction& transaction) {
    for (unsigned i = 0; i < count; ++i) transaction.put(std::to_string(i), "");
    return Result<void>();
  }));
  EXPECT_EQ(totals(client).keys, count);
  run_each(client, 0, count, Operation::inspect);
}

NESSIE_LONG_TEST_ON(NessieGrowth, "shm", "tcp");

}  // namespace
}  // namespace nessie::test
