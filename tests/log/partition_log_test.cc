#include <algorithm>

#include "log/rig.h"

namespace rbmq::internal::log::test {
namespace {

using rocketnet::bytes_of;
using rocketnet::text_of;

TEST(PartitionLog, ARecordCanBeReadAtOnceAndIsSafeOnlyInALaterTurn) {
  Rig rig;
  PartitionLog& log = rig.log();
  int changes = 0;
  const Observer observer(log.changed(), [&] { ++changes; });
  const std::string batch = batch_of({{"a", "1"}, {"b", "2"}});
  ASSERT_TRUE(log.append(bytes_of(batch), 3));
  const Outcome<Appended> second = log.append(bytes_of(batch), 3);
  ASSERT_TRUE(second);
  EXPECT_EQ(second->base_offset, 2);
  EXPECT_EQ(second->end_offset, 4);
  EXPECT_EQ(log.safe_offset(), 0);
  EXPECT_EQ(changes, 0);
  EXPECT_EQ(text_of(log.try_read(3, 4, kMiB)->bytes), placed(batch, 2, 3));
  rig.settle(log);
  EXPECT_EQ(changes, 1);
  EXPECT_EQ(log.size_bytes(), 2 * batch.size());
}

TEST(PartitionLog, AReadHeedsItsLimitsButGivesAtLeastOneBatch) {
  Rig rig;
  const std::string batch = batch_of({{"a", "1"}, {"b", "2"}});
  for (int i = 0; i < 3; ++i) rig.commit(batch);
  PartitionLog& log = rig.log();
  EXPECT_EQ(log.try_read(0, 6, 1)->end_offset, 2);
  EXPECT_EQ(log.try_read(0, 6, 2 * batch.size() - 1)->end_offset, 2);
  EXPECT_EQ(log.try_read(0, 6, 2 * batch.size())->end_offset, 4);
  EXPECT_EQ(log.try_read(0, 5, kMiB)->end_offset, 4);
  EXPECT_TRUE(log.try_read(4, 5, kMiB)->bytes.empty());
  EXPECT_TRUE(rig.read(log, 6)->bytes.empty());
  EXPECT_EQ(code_of(rig.read(log, 7)), Code::kOffsetOutOfRange);
  EXPECT_EQ(code_of(rig.read(log, -1)), Code::kOffsetOutOfRange);
}

TEST(PartitionLog, ReadersShareMemoryThatOutlivesTheLog) {
  Rig rig;
  rig.commit(filler(100));
  const Slice first = *rig.log().try_read(0, 1, kMiB);
  EXPECT_EQ(rig.log().try_read(0, 1, kMiB)->bytes.data(), first.bytes.data());
  ASSERT_TRUE(rig.truncate(rig.log(), 0));
  rig.commit(filler(100, 5));
  rig.store.reset();
  EXPECT_EQ(text_of(first.bytes), placed(filler(100), 0, 0));
}

TEST(PartitionLog, ManyReadersOfOldRecordsCostOneReadOfTheFile) {
  Rig rig;
  for (int i = 0; i < 20; ++i) rig.commit(filler(100));
  rig.restart();
  ASSERT_FALSE(rig.log().try_read(0, 20, kMiB));
  int served = 0;
  std::vector<Pending> reads(50);
  for (Pending& read : reads)
    read = rig.log().read(0, 20, kMiB, [&](const Outcome<Slice>& slice) { served += !!slice; });
  reads.pop_back();
  rig.run_for(1s);
  EXPECT_EQ(served, 49);
  EXPECT_EQ(metric_of(*rig.store, "rbmq_log_read_bytes_total"), 20 * filler(100).size());
}

TEST(PartitionLog, ABadBatchIsRefusedAndLeavesNoTrace) {
  Rig rig;
  rig.config.max_batch_bytes = filler(100).size();
  PartitionLog& log = rig.log();
  std::string corrupt = filler(50);
  corrupt.back() ^= 1;
  EXPECT_EQ(code_of(log.append(bytes_of(corrupt), 0)), Code::kCorruptMessage);
  EXPECT_EQ(code_of(log.append({}, 0)), Code::kCorruptMessage);
  EXPECT_EQ(code_of(log.append(bytes_of(filler(101)), 0)), Code::kMessageTooLarge);
  EXPECT_EQ(rig.commit(filler(100), 2).base_offset, 0);
  EXPECT_EQ(code_of(log.append(bytes_of(filler(1)), 1)), Code::kFencedLeaderEpoch);
  const std::string next = placed(filler(1), 1, 2);
  for (const std::string& run : {next + placed(corrupt, 2, 2), next + next, next + "x",
                                 placed(filler(1), 0, 2), placed(filler(1), 1, 1)}) {
    EXPECT_EQ(code_of(log.append_replicated(bytes_of(run))), Code::kCorruptMessage);
  }
  EXPECT_EQ(rig.read_all(log).value(), placed(filler(100), 0, 2));
}

TEST(PartitionLog, KnowsWhereEachEpochEndsAcrossRestartsAndCuts) {
  Rig rig;
  EXPECT_EQ(rig.log().last_epoch(), -1);
  for (const Epoch epoch : {2, 2, 5, 7, 7}) rig.commit(filler(10), epoch);
  rig.lose_power_and_restart();
  const auto end_of = [&](Epoch epoch) {
    const EpochEnd end = rig.log().end_of_epoch(epoch);
    return std::pair<Offset, Offset>(end.epoch, end.end_offset);
  };
  using End = std::pair<Offset, Offset>;
  EXPECT_EQ(end_of(1), End(-1, 0));
  EXPECT_EQ(end_of(4), End(2, 2));
  EXPECT_EQ(end_of(5), End(5, 3));
  EXPECT_EQ(end_of(9), End(7, 5));
  ASSERT_TRUE(rig.truncate(rig.log(), 3));
  EXPECT_EQ(end_of(9), End(5, 3));
  rig.settle(rig.log());
  ASSERT_TRUE(rig.advance_start(rig.log(), 3));
  rig.run_for(1s);
  rig.lose_power_and_restart();
  EXPECT_EQ(rig.log().start_offset(), 3);
  EXPECT_EQ(rig.log().last_epoch(), 5);
  ASSERT_TRUE(rig.reset(rig.log(), 1));
  EXPECT_EQ(end_of(9), End(-1, 1));
}

TEST(PartitionLog, AfterAResetItTakesABatchThatBeginsBeforeItsStart) {
  Rig rig;
  ASSERT_TRUE(rig.reset(rig.log(), 11));
  const std::string batch = placed(batch_of({{"a", "1"}, {"b", "2"}}), 10, 1);
  ASSERT_TRUE(rig.log().append_replicated(bytes_of(batch)));
  rig.settle(rig.log());
  rig.lose_power_and_restart();
  EXPECT_EQ(rig.log().start_offset(), 11);
  EXPECT_EQ(rig.read_all(rig.log()).value(), batch);
}

TEST(PartitionLog, FindsTheFirstRecordOfATimeThoughTimesAreOutOfOrder) {
  Rig rig;
  rig.config.segment_bytes = 3000;
  rocket::sim::Random random(1);
  for (int i = 0; i < 100; ++i) {
    std::vector<Entry> entries(3, {"key", std::string(30, 'v')});
    for (Entry& entry : entries)
      entry.time = Millis{10} * i + static_cast<Millis>(random.below(80));
    rig.commit(batch_of(entries, {}, i % 2 == 0 ? Compression::kNone : Compression::kLz4), i / 50);
  }
  const std::vector<Entry> all = rig.entries();
  for (const Offset start : {0, 100}) {
    ASSERT_TRUE(rig.advance_start(rig.log(), start));
    for (const Offset limit : {152, 300}) {
      const auto first = all.begin() + start;
      const auto last = all.begin() + limit;
      for (Millis time = 0; time < 1200; time += 37) {
        const auto expected = std::ranges::find_if(
            first, last, [&](const Entry& entry) { return entry.time >= time; });
        const std::optional<TimedOffset> found = rig.find_time(time, limit).value();
        ASSERT_EQ(found ? found->offset : limit, expected - all.begin()) << time;
        if (!found) continue;
        EXPECT_EQ(found->time, expected->time);
        EXPECT_EQ(found->epoch, expected->offset / 150);
      }
      EXPECT_EQ(rig.find_time(PartitionLog::kMaxTime, limit).value().value().offset,
                std::ranges::max_element(first, last, {}, &Entry::time)->offset);
    }
  }
}

TEST(PartitionLog, StampsOrChecksTimesAsTheTopicSays) {
  Rig rig;
  rig.config.max_time_after = 1000;
  rig.config.max_time_before = 2000;
  const Millis now = rig.now();
  for (const auto& [shift, code] : {std::pair(1001, Code::kInvalidTimestamp),
                                    {1000, Code::kNone},
                                    {-2000, Code::kNone},
                                    {-2001, Code::kInvalidTimestamp}}) {
    EXPECT_EQ(code_of(rig.log().append(bytes_of(filler(1, now + shift)), 0)), code) << shift;
  }
  rig.config.stamps_append_time = true;
  const std::string batch = filler(1, 5, {1, 0, 0});
  EXPECT_EQ(rig.commit(batch).append_time, now);
  rig.run_for(1s);
  EXPECT_EQ(rig.commit(batch).append_time, now);
  EXPECT_EQ(rig.entries().back().time, now);
}

Outcome<Appended> send(Rig& rig, std::int64_t producer, int sequence, int epoch = 0) {
  const std::string batch = filler(300, 0, {producer, static_cast<std::int16_t>(epoch), sequence});
  Outcome<Appended> appended = rig.log().append(bytes_of(batch), 0);
  rig.settle(rig.log());
  return appended;
}

/// Producer 1 has sent the numbers from 10 to 16, at the offsets from 0.
void expect_last_five_known(Rig& rig) {
  for (int sequence = 12; sequence <= 16; ++sequence)
    EXPECT_EQ(send(rig, 1, sequence).value().base_offset, sequence - 10);
  EXPECT_EQ(code_of(send(rig, 1, 11)), Code::kOutOfOrderSequenceNumber);
  EXPECT_EQ(code_of(send(rig, 1, 18)), Code::kOutOfOrderSequenceNumber);
  EXPECT_EQ(rig.log().end_offset(), 7);
}

TEST(Producers, TheirLastFiveBatchesOutlastCrashesCheckpointsAndRetention) {
  Rig rig;
  for (int sequence = 10; sequence <= 16; ++sequence) ASSERT_TRUE(send(rig, 1, sequence));
  expect_last_five_known(rig);
  rig.lose_power_and_restart();
  expect_last_five_known(rig);
  ASSERT_TRUE(rig.advance_start(rig.log(), 7));
  rig.run_for(1s);
  EXPECT_TRUE(rig.files(".log").empty());
  rig.lose_power_and_restart();
  expect_last_five_known(rig);
  rig.close();
  rig.restart();
  expect_last_five_known(rig);
}

TEST(Producers, AFollowerLearnsThemFromACompactedLog) {
  Rig rig;
  rig.config.compacts = true;
  for (int sequence = 10; sequence <= 16; ++sequence) ASSERT_TRUE(send(rig, 1, sequence));
  rig.run_for(15s);
  ASSERT_EQ(rig.entries().size(), 1U);
  const std::string copy = rig.read_all(rig.log()).value();
  rig.store->remove(kKey);
  ASSERT_TRUE(rig.log().append_replicated(bytes_of(copy)));
  expect_last_five_known(rig);
}

TEST(Producers, ATruncatedBatchIsExpectedAgain) {
  Rig rig;
  for (int sequence = 0; sequence < 7; ++sequence) ASSERT_TRUE(send(rig, 1, sequence));
  ASSERT_TRUE(rig.truncate(rig.log(), 2));
  rig.lose_power_and_restart();
  EXPECT_EQ(code_of(send(rig, 1, 3)), Code::kOutOfOrderSequenceNumber);
  EXPECT_EQ(send(rig, 1, 2).value().base_offset, 2);
  EXPECT_EQ(rig.log().end_offset(), 3);
}

TEST(Producers, ANewEpochStartsAtZeroAndFencesTheOldAndNumbersWrap) {
  Rig rig;
  ASSERT_TRUE(send(rig, 1, INT32_MAX));
  EXPECT_EQ(send(rig, 1, 0).value().base_offset, 1);
  EXPECT_EQ(code_of(send(rig, 1, 1, 1)), Code::kOutOfOrderSequenceNumber);
  EXPECT_EQ(send(rig, 1, 0, 1).value().base_offset, 2);
  EXPECT_EQ(code_of(send(rig, 1, 1, 0)), Code::kInvalidProducerEpoch);
}

TEST(Producers, TheLongestSilentAreForgottenPastTheLimitOrAfterADay) {
  StoreSizes sizes = StoreSizes::tiny();
  sizes.producers = 3;
  Rig rig(1, {.sizes = sizes});
  for (const int producer : {1, 2, 3}) ASSERT_TRUE(send(rig, producer, 0));
  ASSERT_TRUE(send(rig, 1, 1));
  rig.run_for(7min);
  ASSERT_TRUE(send(rig, 4, 0));
  EXPECT_EQ(code_of(send(rig, 1, 9)), Code::kOutOfOrderSequenceNumber);
  EXPECT_TRUE(send(rig, 2, 9));
  EXPECT_EQ(metric_of(*rig.store, "rbmq_log_producers"), 3);
  rig.run_for(25h);
  ASSERT_TRUE(send(rig, 5, 0));
  EXPECT_EQ(metric_of(*rig.store, "rbmq_log_producers"), 1);

  // Those that may still retry are kept up to eight times the limit.
  for (int producer = 6; producer < 30; ++producer) ASSERT_TRUE(send(rig, producer, 0));
  EXPECT_EQ(metric_of(*rig.store, "rbmq_log_producers"), 24);
  EXPECT_EQ(metric_of(*rig.store, "rbmq_log_producer_evictions_total"), 1);
}

TEST(TopicSettings, TheDescribedDefaultsAreThoseThatApply) {
  ConfigMap spelled_out;
  for (const ConfigEntry& entry : describe_topic_config({})) {
    EXPECT_TRUE(entry.is_default);
    spelled_out.emplace(entry.name, entry.value);
  }
  const TopicConfig config = parse_topic_config(spelled_out).value();
  const TopicConfig plain;
  const auto fields = [](const TopicConfig& c) {
    return std::tie(c.deletes, c.compacts, c.retention_ms, c.retention_bytes, c.max_batch_bytes,
                    c.min_in_sync, c.segment_bytes, c.segment_ms, c.syncs_always,
                    c.stamps_append_time, c.max_time_before, c.max_time_after,
                    c.delete_retention_ms, c.min_compaction_lag_ms, c.max_compaction_lag_ms,
                    c.min_dirty_ratio);
  };
  EXPECT_TRUE(fields(config) == fields(plain));
}

TEST(TopicSettings, AreReadAsPeopleTypeThemAndRefusedByName) {
  const TopicConfig config = parse_topic_config({{"cleanup.policy", "Compact, delete"},
                                                 {"retention.ms", " 5000 "},
                                                 {"retention.bytes", "0"},
                                                 {"max.message.bytes", "2147483647"},
                                                 {"message.timestamp.type", "LogAppendTime"},
                                                 {"min.cleanable.dirty.ratio", "0.01"},
                                                 {"flush.messages", "1"},
                                                 {"compression.type", "lz4"}})
                                 .value();
  EXPECT_TRUE(config.compacts && config.deletes && config.stamps_append_time &&
              config.syncs_always);
  EXPECT_EQ(config.retention_ms, 5000);
  EXPECT_EQ(config.retention_bytes, 0U);
  EXPECT_EQ(config.max_batch_bytes, kMaxBatchBytes);
  EXPECT_EQ(config.min_dirty_ratio, 0.01);
  for (const auto& [name, value] : ConfigMap{{"retention", "1"},
                                             {"retention.ms", "-2"},
                                             {"retention.bytes", "1x"},
                                             {"cleanup.policy", "compact,erase"},
                                             {"min.insync.replicas", "0"},
                                             {"min.cleanable.dirty.ratio", "nan"},
                                             {"preallocate", "maybe"},
                                             {"remote.storage.enable", "true"}}) {
    const Outcome<TopicConfig> refused = parse_topic_config({{name, value}});
    ASSERT_EQ(code_of(refused), Code::kInvalidConfig) << name;
    EXPECT_NE(refused.error().message.find(name), std::string::npos);
  }
  EXPECT_FALSE(
      parse_topic_config({{"min.compaction.lag.ms", "2"}, {"max.compaction.lag.ms", "1"}}));
}

}  // namespace
}  // namespace rbmq::internal::log::test
