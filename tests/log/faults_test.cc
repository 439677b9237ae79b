#include "log/rig.h"

namespace rbmq::internal::log::test {
namespace {

using rocketnet::bytes_of;
using rocketnet::text_of;

constexpr std::size_t kFaultBatches = 12;

bool mentions(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

/// A closed store with one segment of equal batches, of which each test damages a copy.
class LogDamage : public testing::Test {
 protected:
  void fill(Offset stride = 1, std::size_t count = kFaultBatches) {
    for (Offset i = 0; i < static_cast<Offset>(count); ++i) {
      batches_.push_back(placed(filler(60, i), i * stride, 4));
      ASSERT_TRUE(rig_.log().append_replicated(bytes_of(batches_.back())));
      rig_.settle(rig_.log());
    }
    stride_ = stride;
    rig_.close();
    segment_ = rig_.files(".log").at(0);
    original_.copy_from(rig_.disk);
  }

  void restore() {
    rig_.store.reset();
    rig_.disk.copy_from(original_);
  }

  /// Reads each batch, and returns the numbers of those that are refused. The rest must be exact.
  std::vector<std::size_t> refused_batches() {
    std::vector<std::size_t> refused;
    for (std::size_t i = 0; i < batches_.size(); ++i) {
      const Outcome<Slice> slice = rig_.read(rig_.log(), static_cast<Offset>(i) * stride_, 1);
      if (slice) {
        EXPECT_EQ(text_of(slice->bytes), batches_[i]);
        continue;
      }
      refused.push_back(i);
      EXPECT_EQ(slice.error().code, Code::kCorruptMessage);
      EXPECT_TRUE(mentions(slice.error().message, segment_)) << slice.error().message;
    }
    return refused;
  }

  [[nodiscard]] std::size_t batch_bytes() const { return batches_.front().size(); }

  Rig rig_;
  rocket::sim::Disk original_{0};
  std::vector<std::string> batches_;
  std::string segment_;
  Offset stride_ = 1;
};

TEST_F(LogDamage, AFlippedByteCostsItsOwnBatchAndNoOther) {
  fill();
  for (const std::size_t victim : {std::size_t{0}, std::size_t{5}, kFaultBatches - 1}) {
    for (std::size_t at = 0; at < batch_bytes(); at += at < kBatchHeaderBytes ? 1 : 20) {
      restore();
      rig_.flip(segment_, victim * batch_bytes() + at);
      rig_.restart();
      ASSERT_EQ(refused_batches(), std::vector{victim}) << at;
      ASSERT_EQ(rig_.log().damage().value().offset, static_cast<Offset>(victim));
      EXPECT_TRUE(mentions(rig_.log().damage()->message,
                           "at offset " + std::to_string(victim * batch_bytes()) + ":"));
    }
  }
}

TEST_F(LogDamage, ABaseOffsetThatMovesWithinItsGapIsFoundToo) {
  fill(4);
  rig_.flip(segment_, 5 * batch_bytes() + 7);
  rig_.restart();
  const std::vector<std::size_t> refused = refused_batches();
  EXPECT_EQ(std::ranges::count(refused, 5), 1);
  EXPECT_LT(refused.size(), kFaultBatches / 2);
}

TEST_F(LogDamage, AShortOrMissingFileIsFoundAtTheStartAndItsOffsetsAreNotUsedAgain) {
  fill();
  for (std::size_t size = 0; size < kFaultBatches * batch_bytes(); size += 67) {
    restore();
    rig_.disk.set_contents(segment_, rig_.disk.contents(segment_).substr(0, size));
    if (size == 0) rocketnet::must(rig_.disk.remove(segment_));
    rig_.restart();
    ASSERT_EQ(rig_.log().damage().value().offset, static_cast<Offset>(size / batch_bytes()));
    EXPECT_EQ(rig_.commit(filler(1), 4).base_offset, static_cast<Offset>(kFaultBatches));
    rig_.lose_power_and_restart();
    EXPECT_EQ(refused_batches().size(), kFaultBatches - size / batch_bytes());
    EXPECT_TRUE(rig_.read(rig_.log(), kFaultBatches));
  }
}

TEST_F(LogDamage, ASectorThatCannotBeReadCountsAsDamage) {
  fill(1, 100);
  rig_.disk.make_unreadable(segment_, 5000);
  rig_.restart();
  const std::vector<std::size_t> refused = refused_batches();
  ASSERT_FALSE(refused.empty());
  EXPECT_GE(refused.front(), 4096 / batch_bytes());
  EXPECT_LE(refused.back(), 8191 / batch_bytes());
}

TEST_F(LogDamage, ItIsRememberedUntilItIsCutOffOrPassedOrTheFileIsRestored) {
  fill();
  for (const int remedy : {0, 1, 2}) {
    restore();
    rig_.flip(segment_, 5 * batch_bytes() + 70);
    rig_.restart();
    ASSERT_FALSE(rig_.read_all(rig_.log()));
    rig_.run_for(1s);
    rig_.lose_power_and_restart();
    ASSERT_EQ(rig_.log().damage().value().offset, 5);
    if (remedy == 0) rig_.flip(segment_, 5 * batch_bytes() + 70);
    const Outcome<void> done = remedy == 1   ? rig_.truncate(rig_.log(), 5)
                               : remedy == 2 ? rig_.advance_start(rig_.log(), 6)
                                             : Outcome<void>();
    ASSERT_TRUE(done);
    EXPECT_EQ(rig_.log().damage().has_value(), remedy == 0);
    rig_.lose_power_and_restart();
    EXPECT_FALSE(rig_.log().damage());
    EXPECT_EQ(rig_.entries().size(), (std::vector<std::size_t>{12, 5, 6}[remedy]));
  }
}

TEST_F(LogDamage, ATruncationThatMeetsDamageSaysThatItHasCutMore) {
  fill();
  rig_.flip(segment_, 70);
  rig_.restart();
  ASSERT_TRUE(rig_.truncate(rig_.log(), 2));
  EXPECT_EQ(rig_.log().end_offset(), 0);
  rig_.lose_power_and_restart();
  EXPECT_EQ(rig_.log().damage().value().offset, 0);
  ASSERT_TRUE(rig_.truncate(rig_.log(), 0));
  EXPECT_FALSE(rig_.log().damage());
}

TEST_F(LogDamage, AnIndexIsRebuilt) {
  rig_.config.segment_bytes = 12'000;
  fill(3, 100);
  // The first checkpoint writes the index, and the second relies on it.
  rig_.restart();
  rig_.run_for(1s);
  rig_.commit(filler(1), 4);
  rig_.run_for(40s);
  rig_.close();
  const std::string index = rig_.files(".index").at(0);
  const std::string intact = rig_.disk.contents(index);
  for (const bool removes : {true, false}) {
    if (removes) rocketnet::must(rig_.disk.remove(index));
    if (!removes) rig_.flip(index, 100);
    rig_.restart();
    EXPECT_TRUE(refused_batches().empty());
    rig_.close();
    EXPECT_EQ(rig_.disk.contents(index), intact);
  }
}

TEST(LogJournal, DamageToItIsReportedAndTheLogsAreRebuiltFromTheirSegments) {
  Rig rig;
  rig.config.segment_bytes = 1000;
  rig.config.compacts = true;
  for (int i = 0; i < 30; ++i) rig.commit(batch_of({{std::to_string(i % 20), "old"}}), i / 10);
  rig.run_for(40s);
  for (int i = 0; i < 10; ++i) rig.commit(filler(100), 3);
  ASSERT_TRUE(rig.truncate(rig.log(), 38));
  ASSERT_TRUE(rig.advance_start(rig.log(), 12));
  const std::string last = filler(100, 0, {1, 0, 0});
  rig.commit(last, 4);
  const std::string expected = rig.read_all(rig.log()).value();
  rig.store.reset();
  rocket::sim::Disk original(0);
  original.copy_from(rig.disk);
  ASSERT_EQ(rig.files("/journal/").size(), 2U);
  for (const std::string& path : rig.files("/journal/")) {
    for (int harm = 0; harm < 4; ++harm) {
      SCOPED_TRACE(path + " " + std::to_string(harm));
      rig.store.reset();
      rig.disk.copy_from(original);
      rig.logged.clear();
      if (harm == 0) rocketnet::must(rig.disk.remove(path));
      if (harm == 1) rig.disk.set_contents(path, rig.disk.contents(path).substr(0, 135));
      if (harm >= 2) rig.flip(path, harm == 2 ? 30 : 100);
      rig.restart();
      EXPECT_TRUE(mentions(rig.logged, "/logs/journal/")) << rig.logged;
      rig.lose_power_and_restart();
      EXPECT_TRUE(rig.store->may_have_lost_records());
      EXPECT_EQ(rig.read_all(rig.log()).value(), expected);
      EXPECT_EQ(rig.commit(last, 4).base_offset, 38);
      rig.store->forget_loss();
      rig.close();
      rig.restart();
      EXPECT_FALSE(rig.store->may_have_lost_records());
    }
  }
}

TEST(LogJournal, WithoutItTruncatedRecordsDoNotComeBack) {
  for (const bool replays : {false, true}) {
    Rig rig;
    for (const Epoch epoch : {1, 2, 2}) rig.commit(filler(10), epoch);
    ASSERT_TRUE(rig.truncate(rig.log(), 1));
    rig.run_for(1s);
    if (replays) rig.restart();
    rig.store.reset();
    for (const std::string& path : rig.files("/journal/")) rig.disk.set_contents(path, "");
    rig.lose_power_and_restart();
    EXPECT_EQ(rig.log().end_offset(), 1);
  }
}

TEST(LogJournal, ItMendsTheSmallAppendsThatItStillHolds) {
  Rig rig;
  for (int i = 0; i < 5; ++i) rig.commit(filler(100));
  rig.disk.set_contents(rig.files(".log").at(0), "nonsense");
  rig.restart();
  EXPECT_FALSE(rig.log().damage());
  EXPECT_EQ(rig.entries().size(), 5U);
}

TEST(LogJournal, ItTellsDamageToTheLastBatchFromATornWrite) {
  for (const bool is_torn : {true, false}) {
    Rig rig;
    for (int i = 0; i < 3; ++i) rig.commit(filler(3000));
    const std::string path = rig.files(".log").at(0);
    const std::string bytes = rig.disk.contents(path);
    const std::string next = placed(filler(3000), 3, 0);
    rig.disk.set_contents(path, (bytes + next).substr(0, bytes.size() + (is_torn ? 100 : -100)));
    rig.restart();
    EXPECT_EQ(rig.log().end_offset(), 3);
    EXPECT_EQ(rig.log().damage() ? rig.log().damage()->offset : -1, is_torn ? -1 : 2);
    EXPECT_EQ(rig.disk.contents(path) == bytes, is_torn);
  }
}

TEST(LogJournal, AnAppendMayFollowAnUnacknowledgedBatchInTheTurnOfTheStart) {
  Rig rig;
  rig.commit(filler(10));
  const std::string path = rig.files(".log").at(0);
  rig.disk.set_contents(path, rig.disk.contents(path) + placed(filler(10), 1, 0));
  rig.restart();
  EXPECT_EQ(rig.commit(filler(10)).base_offset, 2);
  rig.lose_power_and_restart();
  EXPECT_EQ(rig.entries().size(), 3U);
}

class LogDisk : public testing::TestWithParam<bool> {
 protected:
  /// Appends until the log refuses. Returns how many it has taken.
  Offset fill_disk() {
    const Offset before = rig_.log().end_offset();
    for (int i = 0; i < 10'000 && rig_.log().append(bytes_of(filler(500)), 0); ++i) {
      if (i % 20 == 0) rig_.run_for(1ms);
      EXPECT_TRUE(rig_.run_until([this] { return rig_.store->has_room(); }));
    }
    EXPECT_EQ(code_of(rig_.log().status()), Code::kStorageError);
    return rig_.log().end_offset() - before;
  }

  void await_room() {
    ASSERT_TRUE(rig_.run_until([this] { return rig_.store->status().has_value(); }));
  }

  Rig rig_{1, {GetParam() ? std::optional<Duration>(100ms) : std::nullopt}};
};

TEST_P(LogDisk, WhenItIsFullWhatWasAcceptedIsKeptAndReadsAndARestartWork) {
  rig_.disk.set_capacity(400'000);
  int changes = 0;
  const Observer observer(rig_.log().changed(), [&] { changes += !rig_.log().status(); });
  const Offset accepted = fill_disk();
  EXPECT_GT(accepted, 300);
  EXPECT_TRUE(mentions(rig_.log().status().error().message, "the disk is full"));
  rig_.settle(rig_.log());
  EXPECT_GT(changes, 0);
  rig_.run_for(1s);
  rig_.disk.set_capacity(0);
  rig_.restart();
  EXPECT_EQ(std::ssize(rig_.entries()), accepted);
  EXPECT_EQ(code_of(rig_.log().append(bytes_of(filler(1)), 0)), Code::kStorageError);
  rig_.close();
  rig_.restart();
  rig_.disk.set_capacity(UINT64_MAX);
  await_room();
  EXPECT_EQ(rig_.commit(filler(1)).base_offset, accepted);
}

TEST_P(LogDisk, SpareRoomThatAStartCouldNotHaveIsTakenLater) {
  const std::size_t whole = rig_.disk.contents("/logs/spare").size();
  rig_.disk.set_capacity(whole);
  rig_.restart();
  EXPECT_LT(rig_.disk.contents("/logs/spare").size(), whole);
  rig_.disk.set_capacity(UINT64_MAX);
  rig_.commit(filler(1));
  rig_.run_for(60s);
  EXPECT_EQ(rig_.disk.contents("/logs/spare").size(), whole);
}

TEST_P(LogDisk, RetentionAndDeletionMakeRoomOnIt) {
  rig_.disk.set_capacity(400'000);
  for (int remedy = 0; remedy < 3; ++remedy) {
    EXPECT_GT(fill_disk(), 200);
    rig_.settle(rig_.log());
    if (remedy == 0) rig_.config.retention_ms = 1000;
    if (remedy == 1) rig_.store->remove(kKey);
    EXPECT_TRUE(remedy != 2 || rig_.advance_start(rig_.log(), INT64_MAX));
    EXPECT_TRUE(rig_.run_until([&, &log = rig_.log()] { return log.size_bytes() == 0; }));
    rig_.run_for(1s);
    await_room();
    rig_.config.retention_ms.reset();
  }
}

TEST(LogJournal, ItGivesUpItsRoomWhenItHasFilledTheDisk) {
  StoreSizes sizes = StoreSizes::tiny();
  sizes.journal_bytes = sizes.checkpoint_bytes = kGiB;
  Rig rig(1, {.sizes = sizes});
  rig.disk.set_capacity(200'000);
  for (int i = 0; i < 1000 && rig.log().status(); ++i) rig.commit(filler(500));
  ASSERT_TRUE(mentions(rig.logged, "the disk is full"));
  EXPECT_TRUE(rig.run_until([&] { return rig.store->status().has_value(); }));
}

TEST_P(LogDisk, DeletionWorksThoughSomebodyElseHasTakenTheSpareRoom) {
  rig_.config.segment_bytes = 5000;
  for (int i = 0; i < 40; ++i) rig_.commit(filler(500));
  rig_.disk.set_capacity(0);
  const Offset stuck = fill_disk();
  ASSERT_TRUE(rig_.advance_start(rig_.log(), 32));
  rig_.run_for(1s);
  EXPECT_EQ(rig_.files(".00000000000000000000-").size(), 0U);
  EXPECT_EQ(rig_.log().safe_offset(), 40);
  EXPECT_EQ(std::ssize(rig_.entries()), 8 + stuck);
  rig_.restart();
  EXPECT_FALSE(rig_.log().damage());
  EXPECT_EQ(rig_.entries().size(), 8U);
}

TEST_P(LogDisk, AFailedSyncIsNeverRetriedAndNothingSafeIsLostUnsaid) {
  for (std::uint64_t syncs = 0; syncs < 25; ++syncs) {
    Rig rig(syncs, rig_.options);
    rig.disk.fail_sync_after(syncs);
    PartitionLog& log = rig.log();
    for (int i = 0; i < 1000 && log.append(bytes_of(filler(i % 2 == 0 ? 900 : 3000)), 0); ++i)
      rig.run_for(30ms);
    rig.run_for(60s);
    ASSERT_EQ(code_of(log.status()), Code::kStorageError);
    EXPECT_EQ(code_of(rig.truncate(log, 0)), Code::kStorageError);
    EXPECT_EQ(rig.store->close().error().code(), Errc::kSystem);
    EXPECT_EQ(rig.disk.retried_syncs(), 0U);
    EXPECT_GE(std::ssize(rig.entries()), log.safe_offset());
    // The kernel still has the bytes, and the next start must not take them for written.
    rig.restart();
    const Offset safe = rig.log().safe_offset();
    rig.run_for(1s);
    rig.lose_power_and_restart();
    EXPECT_EQ(std::ssize(rig.entries()), safe) << syncs;
  }
}

TEST_P(LogDisk, AWantOfDescriptorsPasses) {
  for (std::uint64_t openings = 0; openings < 30; ++openings) {
    Rig rig(openings, rig_.options);
    rig.config.segment_bytes = 3000;
    rig.disk.fail_open_after(openings);
    for (int i = 0; i < 30; ++i) {
      ASSERT_TRUE(rig.run_until([&] { return rig.store->status().has_value(); })) << openings;
      rig.commit(filler(1000));
    }
    rig.disk.fail_open_after(UINT64_MAX);
    rig.run_for(1s);
    rig.lose_power_and_restart();
    EXPECT_EQ(rig.entries().size(), 30U);
  }
}

INSTANTIATE_TEST_SUITE_P(Syncs, LogDisk, testing::Bool(),
                         [](const auto& mode) { return mode.param ? "Deferred" : "Always"; });

}  // namespace
}  // namespace rbmq::internal::log::test
