// Replication and failover under faults that a seed picks.

#include "nessie/failover_run.h"

namespace nessie::test::failover {
namespace {

using FailoverSimulation = SeededTest;

TEST_F(FailoverSimulation, ASeedReplays) {
  const auto trace = [&](std::uint64_t seed) {
    FailoverRun run(seed, tally_);
    EXPECT_TRUE(run.run());
    return run.trace();
  };
  std::uint64_t last = 0;
  for (std::uint64_t seed = 1; seed <= scaled(5, 2); ++seed) {
    const std::uint64_t first = trace(seed);
    EXPECT_EQ(trace(seed), first);
    EXPECT_NE(std::exchange(last, first), first);
  }
}

TEST_F(FailoverSimulation, HistoriesStayLinearizableAndNoAcknowledgedWriteIsLost) {
  const std::uint64_t first = setting("ROCKET_TEST_SEED", 1);
  const std::uint64_t count = setting("ROCKET_TEST_SEEDS", scaled(150, 10));
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    EXPECT_TRUE(FailoverRun(seed, tally_).run()) << "ROCKET_TEST_SEEDS=1 ROCKET_TEST_SEED=" << seed;
  }
  fmt::print("{} seeds: {} answered, {} not; {} changes of role\n", count, tally_.answered,
             tally_.unanswered, tally_.role_changes);
  if (count < 100) return;
  EXPECT_GT(tally_.role_changes, count);
  EXPECT_GT(tally_.unanswered, 0);
  EXPECT_EQ(std::ranges::count(tally_.faults, 0U), 0) << "some kind of fault never struck";
}

TEST_F(FailoverSimulation, HistoriesStayLinearizableWithSeveralShardsOnEachNode) {
  const std::uint64_t first = setting("ROCKET_TEST_SEED", 1);
  const std::uint64_t count = setting("ROCKET_TEST_SEEDS", scaled(100, 5));
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    EXPECT_TRUE(FailoverRun(seed, tally_, {.shards_per_node = seed % 2 == 0 ? 2U : 3U}).run())
        << "ROCKET_TEST_SEEDS=1 ROCKET_TEST_SEED=" << seed;
  }
  if (count < 100) return;
  EXPECT_GT(tally_.role_changes, count);
  EXPECT_EQ(std::ranges::count(tally_.faults, 0U), 0) << "some kind of fault never struck";
}

TEST_F(FailoverSimulation, AHomeThatStopsHandsOverTheUnprotectedKeysOfAllItsShards) {
  for (std::uint64_t seed = 1; seed <= scaled(20, 2); ++seed) {
    FailoverRun(seed, tally_, {.shards_per_node = 3})
        .expect_rolling_restart_keeps_unprotected_keys();
  }
}

TEST_F(FailoverSimulation, RemovingASafeguardFailsASeed) {
  if (scaled(0, 1) == 1) GTEST_SKIP() << "it takes many seeds, and runs in the release build";
  for (const char* const safeguard : {"successor's wait", "fencing by term"}) {
    std::string complaint;
    std::uint64_t seed = 0;
    while (complaint.empty() && ++seed <= 2000) {
      complaint = FailoverRun(seed, tally_, {.removed_safeguard = safeguard}).run().message();
    }
    fmt::print("the {} was missed at seed {}: {}\n", safeguard, seed,
               complaint.substr(0, complaint.find('\n')));
    ASSERT_FALSE(complaint.empty()) << safeguard;
    EXPECT_TRUE(FailoverRun(seed, tally_).run()) << "it must pass with the " << safeguard;
  }
}

}  // namespace
}  // namespace nessie::test::failover
