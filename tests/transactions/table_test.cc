// Tables in transactions, under both write policies, on a store of two nodes.

#include <fmt/ranges.h>

#include <deque>
#include <map>
#include <random>

#include "nessie/rig.h"
#include "transaction/meganode_locks.h"

namespace nessie::test {
namespace {

/// As "a=1 b=2".
std::string listed(Cursor cursor) {
  std::string text;
  for (const Result<TableEntry>& entry : cursor) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", must(entry).key, entry->value);
  }
  return text;
}

class TablesInTransactions : public testing::TestWithParam<bool> {
 protected:
  [[nodiscard]] Node start(unsigned number) const {
    NodeOptions options = node_options(peers_[number], peers_);
    options.memory_bytes = 32 * kMiB;
    options.keys = 20000;
    options.meganode_bytes = 16 * kKiB;
    if (GetParam()) options.data_dir = folder_.path(std::to_string(number));
    return must(Node::start(options));
  }
  void fill(std::string_view keys) {
    for (const char& key : keys) must(table_.put({&key, 1}, "0"));
  }
  /// Whether a transaction that does `read` and then writes a hashed key commits after `change`.
  bool commits_after(const std::function<void(const TransactionTable&)>& read,
                     const std::function<void()>& change) {
    Transaction transaction = client_.begin();
    read(transaction.table("t"));
    transaction.put("witness", std::to_string(++attempts_));
    change();
    const Result<void> committed = transaction.commit();
    EXPECT_TRUE(committed || failed_with(committed, Errc::kAborted));
    EXPECT_EQ(other_.get("witness") == std::to_string(attempts_), committed.has_value());
    return committed.has_value();
  }

  const TempDir folder_;
  const std::vector<std::string> peers_ = fixed_addresses("shm", 2);
  Node first_ = start(0);
  Node second_ = start(1);
  Client client_ = connect(first_);
  Client other_ = connect(second_, Mode::kAuto);
  Table table_ = other_.table("t");
  unsigned attempts_ = 0;
};
INSTANTIATE_TEST_SUITE_P(, TablesInTransactions, testing::Bool(),
                         [](const auto& durable) { return durable.param ? "owned" : "direct"; });

TEST_P(TablesInTransactions, AFirstPutCreatesItsTableAlongWithTheOtherWrites) {
  Transaction transaction = client_.begin();
  const TransactionTable table = transaction.table("t");
  const Expiry later = expires_in(1h);
  table.put("k", "in t", later);
  transaction.put("k", "hashed");
  EXPECT_EQ(transaction.table("u").increment("k", 5), 5);
  transaction.table("never").erase("k");
  EXPECT_ERROR(transaction.table("never").get("other"), Errc::kNotFound);
  EXPECT_EQ(table.get("k"), "in t");
  EXPECT_EQ(transaction.get("k"), "hashed");
  EXPECT_TRUE(must(other_.tables()).empty());

  ASSERT_OK(transaction.commit());
  EXPECT_EQ(must(other_.tables()), (std::vector<std::string>{"t", "u"}));
  EXPECT_EQ(table_.get("k"), "in t");
  EXPECT_EQ(must(table_.run(Operation::inspect("k"))).expiry, later);
  EXPECT_EQ(other_.table("u").get("k"), "5");
  EXPECT_EQ(other_.get("k"), "hashed");
}

TEST_P(TablesInTransactions, ACursorSeesTheTransactionsOwnWritesAsAMapWould) {
  std::mt19937_64 random(1);
  const auto draw = [&] {
    const std::array<std::string, 4> pieces{"", "a", std::string(1, '\0'), "\xff"};
    return pieces.at(random() % 4) + pieces.at(random() % 4) + pieces.at(random() % 4);
  };
  std::map<std::string, std::string> model;
  Transaction transaction = client_.begin();
  const TransactionTable table = transaction.table("t");
  for (unsigned step = 0; step < scaled(600, 150); ++step) {
    const std::string key = draw();
    if (random() % 3 == 0) {
      table.erase(key);
      model.erase(key);
    } else {
      table.put(key, model[key] = std::to_string(step));
    }
    transaction.table(random() % 2 == 0 ? "s" : "u").put(draw(), "of a neighbour");
    const std::string from = draw();
    const std::string to = draw();
    const std::string prefix = random() % 3 == 0 ? draw() : "";
    KeyRange keys{.from = from, .prefix = prefix};
    if (random() % 2 == 0) keys.to = to;
    const RangeOptions options{random() % 2 == 0, random() % 2 == 0 ? random() % 5 : SIZE_MAX};
    std::vector<std::string> expected;
    for (const auto& [name, value] : model) {
      if (name < from || (keys.to && name >= to) || !name.starts_with(prefix)) continue;
      expected.push_back(fmt::format("{}={}", name, value));
    }
    if (options.reverse) std::ranges::reverse(expected);
    expected.resize(std::min(expected.size(), options.limit));
    ASSERT_EQ(listed(table.range(keys, options)), fmt::format("{}", fmt::join(expected, " ")));
    if (random() % 20 == 0) must(transaction.commit());
  }
}

TEST_P(TablesInTransactions, ACommitDependsOnJustThePartOfARangeThatWasRead) {
  const auto all = [](const TransactionTable& table) { listed(table.range({"c", "g"})); };
  const auto two = [](const TransactionTable& table) {
    EXPECT_EQ(listed(table.range({.from = "c"}, {.limit = 2})), "d=0 f=0");
  };
  const auto last = [](const TransactionTable& table) {
    EXPECT_EQ(must(*table.range({.to = "g"}, {.reverse = true}).begin()).key, "f");
  };
  struct Case {
    std::function<void(const TransactionTable&)> read;
    std::string changed;
    bool commits;
  };
  const std::string after_f("f\0", 2);
  const Case cases[] = {{all, "b", true},     {all, "c", false},  {all, "d", false},
                        {all, "fz", false},   {all, "g", true},   {two, "bz", true},
                        {two, "c", false},    {two, "e", false},  {two, "f", false},
                        {two, after_f, true}, {last, "ez", true}, {last, "f", false},
                        {last, "fz", false},  {last, "g", true}};
  for (const Case& one : cases) {
    must(table_.erase_range({}));
    fill("bdfh");
    EXPECT_EQ(commits_after(one.read, [&] { must(table_.put(one.changed, "1")); }), one.commits)
        << one.changed;
  }
  EXPECT_FALSE(commits_after(all, [&] { must(table_.erase("d")); }));
  EXPECT_TRUE(commits_after(all, [&] { must(table_.put("e", "1", expires_in(-1s))); }));
}

TEST_P(TablesInTransactions, TheCreationOrTheDropOfATableIsNoWayPastTheCheck) {
  const auto all = [](const TransactionTable& table) { listed(table.range()); };
  const auto get = [](const TransactionTable& table) { (void)table.get("a"); };
  const auto put = [](const TransactionTable& table) { table.put("z", "1"); };
  const auto drop = [&] { must(other_.drop_table("t")); };
  const auto create = [&] { fill("a"); };
  EXPECT_TRUE(commits_after(all, [] {}));
  EXPECT_FALSE(commits_after(all, create));
  EXPECT_FALSE(commits_after(all, drop));
  EXPECT_FALSE(commits_after(get, create));
  EXPECT_FALSE(commits_after(get, drop));
  EXPECT_TRUE(commits_after(get, [&] { fill("b"); }));
  EXPECT_FALSE(commits_after(all, [&] { drop(), fill("b"); }));
  EXPECT_TRUE(commits_after(put, drop));
  EXPECT_EQ(listed(table_.range()), "z=1");
  drop();
  EXPECT_TRUE(commits_after(put, create));
  EXPECT_EQ(listed(table_.range()), "a=0 z=1");
}

TEST_P(TablesInTransactions, OneThatOnlyReadsIsCheckedToo) {
  fill("a");
  Transaction transaction = client_.begin();
  EXPECT_EQ(listed(transaction.table("t").range()), "a=0");
  fill("b");
  EXPECT_ERROR(transaction.commit(), Errc::kAborted);
  EXPECT_EQ(listed(transaction.table("t").range()), "a=0 b=0");
  ASSERT_OK(transaction.commit());

  // After two conflicts it reads under the nodes' holds, which no later change can spoil.
  unsigned runs = 0;
  ASSERT_OK(client_.transact([&](Transaction& reads) {
    for (const char* const key : {"a", "b", "absent"}) (void)reads.table("t").get(key);
    if (++runs < 10) fill("a");
  }));
  EXPECT_EQ(runs, 3);
}

TEST_P(TablesInTransactions, MeganodesThatMoveMeanwhileCauseNoConflict) {
  constexpr unsigned kKeys = 3000;
  std::map<std::string, std::string> ballast;
  for (unsigned key = 0; key < kKeys; ++key) {
    ballast[fmt::format("{}{}", key % 2 == 0 ? 'a' : 'z', key)] = std::string(50, 'v');
  }
  fill("lm");
  const auto read = [](const TransactionTable& table) {
    EXPECT_EQ(listed(table.range({"b", "y"})), "l=0 m=0");
    EXPECT_ERROR(table.get("zz"), Errc::kNotFound);
    must(table.increment("l"));
  };
  EXPECT_TRUE(commits_after(read, [&] {
    must(table_.load_all(ballast));
    EXPECT_TRUE(eventually([&] {
      std::this_thread::sleep_for(10ms);
      return std::ranges::all_of(
          other_.status(), [](const auto& node) { return must(node.statistics).meganodes >= 2; });
    }));
  }));
  EXPECT_EQ(table_.get("l"), "1");

  const auto count = [&](const TransactionTable& table) {
    unsigned keys = 0;
    for (const Result<TableEntry>& entry : table.range({}, {.reverse = true, .keys_only = true})) {
      keys += must(entry).value.empty() ? 1 : 0;
    }
    EXPECT_EQ(keys, kKeys + 2);
  };
  EXPECT_TRUE(commits_after(count, [] {}));
  EXPECT_FALSE(commits_after(count, [&] { must(table_.erase("z1501")); }));
}

TEST_P(TablesInTransactions, ASessionReadsARangeAPageAtATime) {
  fill("abc");
  rocketnet::Worker worker;
  Session session = client_.session(worker);
  Transaction transaction = session.begin();
  const TransactionTable table = transaction.table("t");
  table.erase("b");
  table.put("d", "own");
  Cursor cursor = table.range();
  std::string keys;
  for (bool ended = false; !ended;) {
    must(session.start(cursor, [&](const Cursor::Page& page) {
      for (const TableEntry& entry : must(page)) keys += entry.key;
      ended = page->empty();
    }));
    EXPECT_ERROR(session.commit(transaction, {}), Errc::kInvalidArgument, "is open");
    while (session.open() > 0) session.poll(1ms);
  }
  EXPECT_EQ(keys, "acd");
  fill("e");
  Result<void> committed;
  must(session.commit(transaction, [&](Result<void> result) { committed = std::move(result); }));
  while (session.open() > 0) session.poll(1ms);
  EXPECT_ERROR(committed, Errc::kAborted);
  EXPECT_ERROR(cursor.next_page(), Errc::kInvalidArgument, "has ended");
  EXPECT_ERROR(table.range().next_page(), Errc::kInvalidArgument, "Session::start");
}

TEST_P(TablesInTransactions, ABadNameOrKeyFailsAllOfIt) {
  const std::string longest(kMaxTableKeyBytes, '\xff');
  const auto attempt = [&](const std::function<void(Transaction&)>& body) {
    return client_.transact([&](Transaction& transaction) {
      transaction.table("t").put(longest, "v");
      body(transaction);
    });
  };
  EXPECT_ERROR(attempt([](Transaction& bad) { bad.table("").erase("k"); }), Errc::kInvalidArgument);
  EXPECT_ERROR(
      attempt([](Transaction& bad) { (void)bad.table(std::string(256, 'n')).range().next_page(); }),
      Errc::kInvalidArgument);
  EXPECT_ERROR(attempt([&](Transaction& bad) { bad.table("t").put(longest + "k", ""); }),
               Errc::kTooLarge);
  EXPECT_ERROR(attempt([](Transaction& bad) { bad.erase(internal::table_record_key("t")); }),
               Errc::kInvalidArgument);
  EXPECT_EQ(table_.exists(), false);
  for (int round = 0; round < 2; ++round) {
    ASSERT_OK(attempt([&](Transaction& good) {
      EXPECT_EQ(listed(good.table("t").range({.from = longest}, {.limit = 1})), longest + "=v");
    }));
  }
}

class MeganodeLocking : public testing::Test {
 protected:
  using Claim = internal::MeganodeLocks::Claim;

  Claim& add(const std::function<void(Claim&)>& fill) {
    Claim& claim = claims_.emplace_back();
    fill(claim);
    locks_.add(1, claim);
    return claim;
  }
  Claim& range(std::string_view low, std::optional<std::string_view> high) {
    return add([&](Claim& claim) { claim.add_range({low, high}); });
  }
  Claim& write(std::string_view key) {
    return add([&](Claim& claim) { claim.add_write(key); });
  }
  bool granted(Claim& claim) { return locks_.try_grant(1, claim); }
  bool holds_back(std::string_view key) { return locks_.holds_back(internal::entry_key(1, key)); }

  std::deque<Claim> claims_;
  internal::MeganodeLocks locks_;
};

TEST_F(MeganodeLocking, RangesAreSharedAndKeepOutJustTheirOwnKeys) {
  EXPECT_TRUE(granted(add([](Claim& claim) {
    claim.add_range({"b", "e"});
    claim.add_range({"c", "d"});
    claim.add_range({"x", std::nullopt});
  })));
  EXPECT_TRUE(granted(range("a", "c")));
  for (const char* const key : {"", "e", "w"}) {
    EXPECT_TRUE(granted(write(key)) && !holds_back(key)) << key;
  }
  for (const char* const key : {"a", "b", "d", "x", "zz"}) {
    EXPECT_TRUE(!granted(write(key)) && holds_back(key)) << key;
  }
  EXPECT_FALSE(locks_.holds_back(internal::entry_key(2, "b")));
}

TEST_F(MeganodeLocking, AMoveWaitsForEarlierClaimsAndLaterOnesWaitForIt) {
  Claim& earlier = add([](Claim&) {});
  Claim& move = add([](Claim& claim) { claim.take_whole(); });
  Claim& later = write("k");
  EXPECT_TRUE(granted(earlier) && !granted(move) && !granted(later));
  locks_.remove(1, earlier);
  EXPECT_TRUE(!granted(later) && granted(move) && holds_back("any"));
  locks_.remove(1, move);
  EXPECT_TRUE(granted(later) && !holds_back("any"));
}

TEST_F(MeganodeLocking, ASingleWriteGetsItsTurnBetweenReadersOfARange) {
  Claim& first = range("a", "z");
  ASSERT_TRUE(granted(first) && holds_back("k"));
  Claim& second = range("a", "z");
  EXPECT_FALSE(granted(second));
  locks_.remove(1, first);
  EXPECT_TRUE(!granted(second) && !holds_back("k"));
  EXPECT_TRUE(locks_.end_writers_turn());
  EXPECT_TRUE(granted(second));
}

}  // namespace
}  // namespace nessie::test
