// The parts of a shard, without a node around them.

#include <map>

#include "format/cuckoo_search.h"
#include "format/rules.h"
#include "nessie/rig.h"
#include "shard/mutation_log.h"

namespace nessie::internal {
namespace {

/// A two-way table in which the key in slot n could move to `moves[n]`. Other slots are free.
struct ChainedSlots {
  const CuckooSearch& search;
  std::map<std::uint64_t, std::uint64_t> moves;

  [[nodiscard]] bool is_free(std::size_t visit) const {
    return !moves.contains(search.visits()[visit].slot);
  }
  [[nodiscard]] std::optional<KeySlots> slots_of_occupant(std::size_t visit) const {
    const std::uint64_t slot = search.visits()[visit].slot;
    return KeySlots{.at = {slot, moves.at(slot)}};
  }
};

/// The slots from a free one back to slot 0 or 1000, or nothing if there is no path.
std::vector<std::uint64_t> find_path(CuckooSearch& search,
                                     std::map<std::uint64_t, std::uint64_t> moves,
                                     std::size_t max_visits = CuckooSearch::kMaxVisits) {
  const ChainedSlots slots{search, std::move(moves)};
  std::optional<std::size_t> goal;
  search.start({.at = {0, 1000}}, 2, max_visits);
  while (!goal && !search.exhausted()) goal = search.advance(slots);
  std::vector<std::uint64_t> path;
  for (std::size_t at = goal.value_or(CuckooSearch::kNoParent); at != CuckooSearch::kNoParent;
       at = search.visits()[at].parent) {
    path.push_back(search.visits()[at].slot);
  }
  return path;
}

TEST(CuckooSearch, FindsTheShortestChain) {
  CuckooSearch search;
  EXPECT_EQ(find_path(search, {{0, 1}, {1, 2}, {2, 3}, {1000, 1001}, {1001, 1002}}),
            (std::vector<std::uint64_t>{1002, 1001, 1000}));
}

TEST(CuckooSearch, VisitsEachSlotOfACycleOnceAndStopsAtItsLimit) {
  std::map<std::uint64_t, std::uint64_t> moves{{1000, 0}};
  for (std::uint64_t slot = 0; slot < 100; ++slot) moves[slot] = slot + 1;
  CuckooSearch search;
  EXPECT_EQ(find_path(search, moves).size(), 101);
  EXPECT_TRUE(find_path(search, moves, 50).empty());
  EXPECT_TRUE(search.truncated());

  moves[100] = 60;
  EXPECT_TRUE(find_path(search, moves).empty());
  EXPECT_FALSE(search.truncated());
  EXPECT_EQ(search.visits().size(), 102);
}

/// Stands in for a disk: it copies each change, and acknowledges when it is told to.
struct RecordingSink final : LogSink {
  explicit RecordingSink(HashIndex& its_index) : index(its_index) {}

  [[nodiscard]] Result<void> admits(unsigned /*depth*/) const override { return {}; }
  std::size_t append(const LogRecord& record) override {
    const Item& item = index.item(record.id);
    const bool erased = item.state == Item::State::kFree;
    changes.push_back(fmt::format("{} {}={}", record.sequence, text_of(index.key(item.place)),
                                  erased ? "erased" : text_of(index.value(item.place))));
    return changes.back().size();
  }
  [[nodiscard]] std::uint64_t acknowledged(unsigned /*depth*/) const override { return stored; }
  [[nodiscard]] Result<void> check_stored(unsigned /*depth*/) const override { return {}; }
  void on_commit(std::uint64_t sequence) override { committed = sequence; }

  HashIndex& index;
  std::vector<std::string> changes;
  std::uint64_t stored = 0;
  std::uint64_t committed = 0;
};

class MutationLogTest : public testing::Test {
 protected:
  static constexpr Layout kLayout{.index = {.slots_per_way = 16, .ways = 3}, .blocks = 16};

  ItemId put(std::string_view key, std::string_view value, Scheme scheme = {}) {
    const std::uint64_t hash = index_.hash_of(key);
    const Mutation mutation{{.scheme = scheme}, value};
    const HashIndex::Allocation room =
        index_.allocate(index_.find(key, hash), key, hash, mutation.class_needed(key));
    index_.write_entry(room.place.value(), mutation.header(key, 0, 1), bytes_of(key),
                       bytes_of(value));
    log_.replace(room.id, room.place);
    return room.id;
  }
  std::string_view published(ItemId id) {
    const Slot word = index_.published(id);
    return word.empty() ? "absent" : text_of(index_.value(word.place()));
  }

  HashIndex index_{rocketnet::must(rocketnet::Region::create(kLayout.region_bytes())),
                   {.layout = kLayout, .region = {}},
                   {},
                   1};
  MutationLog log_{index_};
  RecordingSink all_{index_};
  RecordingSink protected_{index_};
};

TEST_F(MutationLogTest, ASinkGetsEveryChangeWholeBeforeAnyReaderSeesIt) {
  log_.add_sink(all_, 0);
  const ItemId a = put("a", "one");
  const ItemId b = put("b", "two");
  EXPECT_FALSE(log_.commit());
  EXPECT_EQ(published(a), "absent");

  all_.stored = 1;
  EXPECT_TRUE(log_.commit());
  EXPECT_EQ(published(a), "one");
  EXPECT_EQ(published(b), "absent");
  EXPECT_EQ(all_.committed, 1);

  log_.replace(a, std::nullopt);
  EXPECT_EQ(published(a), "one");
  all_.stored = 3;
  EXPECT_TRUE(log_.commit());
  EXPECT_TRUE(log_.idle());
  EXPECT_EQ(index_.find("a", index_.hash_of("a")), kNoItem);
  EXPECT_EQ(all_.changes, (std::vector<std::string>{"1 a=one", "2 b=two", "3 a=erased"}));
}

TEST_F(MutationLogTest, AChangeWaitsOnlyForTheSinksThatItConcerns) {
  log_.add_sink(all_, 0);
  log_.add_sink(protected_, 1);
  const ItemId copied = put("copied", "one", Scheme::replicated(2));
  const ItemId plain = put("plain", "two");
  all_.stored = 2;
  log_.commit();
  EXPECT_EQ(published(copied), "absent");
  EXPECT_EQ(published(plain), "two");
  EXPECT_EQ(all_.committed, 0);

  protected_.stored = 1;
  log_.commit();
  EXPECT_EQ(published(copied), "one");
  EXPECT_EQ(all_.committed, 2);
  EXPECT_EQ(protected_.changes, std::vector<std::string>{"1 copied=one"});
}

}  // namespace
}  // namespace nessie::internal
