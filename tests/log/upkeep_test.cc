#include <algorithm>
#include <map>

#include "log/rig.h"

namespace rbmq::internal::log::test {
namespace {

using rocketnet::bytes_of;

std::uint64_t segment_bytes_on(const Rig& rig) {
  std::uint64_t sum = 0;
  for (const std::string& path : rig.files(".log")) sum += rig.disk.contents(path).size();
  return sum;
}

TEST(Retention, EmptiesAnIdleLogOnTimeAndItsOffsetsGoOn) {
  Rig rig;
  rig.config.retention_ms = 60'000;
  rig.commit(filler(10, rig.now()));
  rig.run_for(59s);
  EXPECT_EQ(rig.log().start_offset(), 0);
  rig.run_for(2s);
  EXPECT_EQ(rig.log().start_offset(), 1);
  EXPECT_TRUE(rig.files(".log").empty());
  EXPECT_EQ(code_of(rig.read(rig.log(), 0)), Code::kOffsetOutOfRange);
  rig.lose_power_and_restart();
  EXPECT_EQ(rig.commit(filler(10, rig.now())).base_offset, 1);
}

TEST(Retention, ByTimeFollowsABusyLogWithinItsOnlySegment) {
  Rig rig;
  rig.config.retention_ms = 5000;
  for (int i = 0; i < 300; ++i) {
    rig.commit(filler(100, rig.now()));
    rig.run_for(100ms);
    if (i < 100 || i % 10 != 0) continue;
    const std::optional<TimedOffset> oldest = rig.find_time(0).value();
    ASSERT_GE(rig.now() - oldest.value().time, 4800);
    ASSERT_LE(rig.now() - oldest.value().time, 6500);
    ASSERT_LT(segment_bytes_on(rig), 130 * filler(100).size());
  }
}

TEST(Retention, BySizeKeepsAtLeastThatMuchAndAppliesWhenItIsSetLater) {
  Rig rig;
  const std::size_t batch = filler(100).size();
  for (int i = 0; i < 100; ++i) rig.commit(filler(100));
  rig.config.retention_bytes = 10 * batch - 1;
  PartitionLog& log = rig.log();
  rig.run_for(1s);
  EXPECT_EQ(log.start_offset(), 90);
  EXPECT_EQ(log.size_bytes(), 10 * batch);
  for (int i = 0; i < 30; ++i) rig.commit(filler(100));
  rig.run_for(2s);
  EXPECT_GE(log.start_offset(), 119);
  EXPECT_LE(log.start_offset(), 120);
  EXPECT_LE(segment_bytes_on(rig), 30 * batch);
}

TEST(Retention, LeavesWhatIsNotCommittedOrNotOpenedAndRecordsWithNoTimeCountFromTheirAppend) {
  Rig rig;
  rig.commit(filler(10, 0));
  ASSERT_TRUE(rig.log().append(bytes_of(filler(10, 0)), 0));
  rig.run_for(1s);
  rig.config.retention_ms = 10'000;
  rig.restart();
  rig.run_for(10s);
  PartitionLog& log = rig.log();
  EXPECT_EQ(log.start_offset(), 0);
  rig.run_for(10s);
  EXPECT_EQ(log.start_offset(), 1);
  log.set_committed(2);
  rig.run_for(1s);
  EXPECT_EQ(log.start_offset(), 2);
  rig.commit(filler(10, -1));
  rig.run_for(9s);
  EXPECT_EQ(log.start_offset(), 2);
  rig.run_for(2s);
  EXPECT_EQ(log.start_offset(), 3);
}

std::vector<Entry> last_of_each_key(std::vector<Entry> entries) {
  std::map<std::string, Offset> last;
  for (const Entry& entry : entries) last[*entry.key] = entry.offset;
  std::erase_if(entries, [&](const Entry& entry) { return last[*entry.key] != entry.offset; });
  return entries;
}

/// Appends a batch of random keys in any compression, and adds its records to `sent`.
bool send_keys(Rig& rig, rocket::sim::Random& random, std::uint64_t keys,
               std::vector<Entry>& sent) {
  std::vector<Entry> entries(1 + random.below(8));
  Offset offset = rig.log().end_offset();
  for (Entry& entry : entries) {
    entry = {std::to_string(random.below(keys)), std::string(40, 'v') + std::to_string(offset),
             offset, static_cast<Millis>(random.below(1000))};
    ++offset;
    if (random.chance(0.1)) entry.value.reset();
  }
  const std::string batch = batch_of(entries, {}, static_cast<Compression>(random.below(5)));
  if (!rig.log().append(bytes_of(batch), static_cast<Epoch>(offset / 100))) return false;
  sent.insert(sent.end(), entries.begin(), entries.end());
  return true;
}

TEST(Compaction, ByDefaultLeavesTheLastRecordOfEachKeyThoughTheyExceedItsMemory) {
  Rig rig;
  rig.config.compacts = true;
  rig.config.segment_bytes = 20'000;
  rocket::sim::Random random(1);
  std::vector<Entry> sent;
  for (int i = 0; i < 300; ++i) ASSERT_TRUE(send_keys(rig, random, 500, sent));
  rig.settle(rig.log());
  const std::uint64_t before = segment_bytes_on(rig);
  rig.run_for(15s);
  EXPECT_GT(metric_of(*rig.store, "rbmq_log_compactions_total"), 2);
  EXPECT_LT(segment_bytes_on(rig), before * 2 / 3);
  EXPECT_EQ(rig.entries(), last_of_each_key(sent));
  rig.lose_power_and_restart();
  EXPECT_EQ(rig.entries(), last_of_each_key(sent));
  EXPECT_EQ(rig.log().end_offset(), std::ssize(sent));
  EXPECT_EQ(code_of(rig.log().append(bytes_of(batch_of({{{}, "no key"}})), 99)),
            Code::kInvalidRecord);
}

TEST(Compaction, KeepsATombstoneForItsTimeAndAFollowerStillReachesTheEnd) {
  Rig rig;
  rig.config.compacts = true;
  rig.config.delete_retention_ms = 100'000;
  rig.commit(batch_of({{"gone", "1"}}), 1);
  rig.commit(batch_of({{"gone", "2"}}), 2);
  rig.commit(batch_of({{"kept", "3"}}), 2);
  rig.commit(batch_of({{"gone", {}}}), 2);
  rig.run_for(50s);
  rig.lose_power_and_restart();
  EXPECT_EQ(rig.entries(), (std::vector<Entry>{{"kept", "3", 2}, {"gone", {}, 3}}));
  rig.run_for(50s);
  EXPECT_EQ(rig.entries().size(), 2U);
  rig.run_for(20s);
  EXPECT_EQ(rig.entries(), (std::vector<Entry>{{"kept", "3", 2}}));

  PartitionLog& follower = rig.log({1, 1});
  ASSERT_TRUE(follower.append_replicated(bytes_of(rig.read_all(rig.log()).value())));
  EXPECT_EQ(follower.end_offset(), 4);
  EXPECT_EQ(follower.end_of_epoch(1).epoch, 1);
  EXPECT_EQ(follower.end_of_epoch(1).end_offset, 1);
}

TEST(Compaction, HeedsTheCommitTheLagsAndTheRatio) {
  Rig rig;
  rig.config.compacts = true;
  rig.config.min_compaction_lag_ms = 60'000;
  for (int i = 0; i < 2; ++i) rig.commit(filler(500));
  rig.run_for(59s);
  EXPECT_EQ(rig.entries().size(), 2U);
  rig.run_for(3s);
  EXPECT_EQ(rig.entries().size(), 1U);

  rig.config.min_compaction_lag_ms = 0;
  ASSERT_TRUE(rig.log().append(bytes_of(filler(500)), 0));
  rig.run_for(100s);
  EXPECT_EQ(rig.entries().size(), 2U);

  rig.config.min_dirty_ratio = 0.9;
  rig.config.max_compaction_lag_ms = 200'000;
  rig.settle(rig.log());
  rig.run_for(190s);
  EXPECT_EQ(rig.entries().size(), 2U);
  rig.run_for(12s);
  EXPECT_EQ(rig.entries().size(), 1U);
}

TEST(Compaction, KeepsUpWithALogThatIsNeverAllCommitted) {
  Rig rig;
  rig.config.compacts = true;
  for (int i = 0; i < 600; ++i) {
    rig.log().set_committed(rig.log().safe_offset() - 1);
    ASSERT_TRUE(rig.log().append(bytes_of(filler(10)), 0));
    rig.run_for(100ms);
  }
  EXPECT_LT(rig.entries().size(), 250U);
  EXPECT_LE(rig.files(".log").size(), 4U);
}

TEST(Compaction, NeedsRoomForOnlyAFewSegmentsAndLeavesThoseThatLoseNothing) {
  Rig rig;
  rig.config.segment_bytes = 10'000;
  for (int i = 0; i < 300; ++i) {
    const bool is_repeated = i >= 50 && i % 5 == 0;
    rig.commit(batch_of({{is_repeated ? "again" : std::to_string(i), std::string(900, 'v')}}));
  }
  rig.run_for(60s);
  const std::string first = rig.files(".log").front();
  rig.disk.set_capacity(rig.disk.used_bytes() + 100'000);
  rig.config.compacts = true;
  std::ignore = rig.log();
  rig.run_for(15s);
  EXPECT_EQ(rig.entries().size(), 251U);
  EXPECT_EQ(rig.logged, "");
  EXPECT_EQ(rig.files(".log").front(), first);
}

TEST(Compaction, StopsAtDamageAndChangesNothing) {
  Rig rig;
  for (int i = 0; i < 5; ++i) rig.commit(filler(100));
  rig.close();
  const std::vector<std::string> files = rig.files(".log");
  rig.flip(files.at(0), 4 * filler(100).size() + 80);
  rig.config.compacts = true;
  rig.restart();
  rig.settle(rig.log());
  rig.run_for(60s);
  EXPECT_EQ(rig.log().damage().value().offset, 4);
  EXPECT_EQ(rig.files(".log"), files);
}

TEST(Compaction, ACrashAtAnyMomentLeavesTheLastRecordOfEachKey) {
  for (std::uint64_t seed = 1; seed <= setting("ROCKET_TEST_SEEDS", 40); ++seed) {
    SCOPED_TRACE(seed);
    Rig rig(seed, {seed % 3 == 0 ? std::optional<Duration>(20ms) : std::nullopt});
    rig.config.compacts = true;
    rig.config.segment_bytes = 1500;
    rig.config.segment_ms = 1000;
    rocket::sim::Random random(seed);
    std::vector<Entry> sent;
    for (int life = 0; life < 3; ++life) {
      for (int i = 0; i < 15; ++i) ASSERT_TRUE(send_keys(rig, random, 20, sent));
      rig.settle(rig.log());
      rig.run_for(300ms);
      rig.disk.halt_after(random.below(50));
      rig.run_for(3s);
      rig.store.reset();
      if (random.chance(0.7)) rig.disk.power_failure();
      rig.disk.resume();
      rig.restart();
      const std::vector<Entry> found = rig.entries();
      ASSERT_EQ(last_of_each_key(found), last_of_each_key(sent));
      for (const Entry& entry : found) ASSERT_EQ(entry, sent.at(entry.offset));
    }
    rig.settle(rig.log());
    rig.run_for(15s);
    ASSERT_EQ(rig.entries(), last_of_each_key(sent));
    ASSERT_EQ(rig.files(".log").size(), metric_of(*rig.store, "rbmq_log_segments"));
  }
}

}  // namespace
}  // namespace rbmq::internal::log::test
