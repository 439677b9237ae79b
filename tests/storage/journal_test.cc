// A journal's answers to damage, missing files, a full disk and failed syncs.

#include "storage/table.h"
#include "support/files.h"
#include "support/logs.h"
#include "support/results.h"
#include "support/waiting.h"

namespace rocket::test {
namespace {

class Journals : public testing::Test, protected SimulatedTable {
 protected:
  /// Leaves a snapshot and two segments with frames.
  void fill() {
    options.log = {.segment_bytes = 400, .reserve_bytes = 64};
    ASSERT_OK(open());
    for (std::uint32_t row = 0; row < 4; ++row) ASSERT_TRUE(set(row, "before the snapshot"));
    journal().request_snapshot();
    ASSERT_TRUE(run_until([this] { return !journal().snapshot_pending(); }));
    for (std::uint32_t row = 2; row < 9; ++row)
      ASSERT_TRUE(set(row, "after " + std::to_string(row)));
  }

  /// Changes nothing on the disk.
  Result<Rows> read_back(const std::function<void(const rocketnet::Error&)>& on_damage = {}) {
    Rows rows;
    return replay(must(Folder::open(disk, "/data/table")), kTableContent,
                  {.on_payload = [&](Bytes bytes) { return Table::apply(bytes, rows); },
                   .on_damage = on_damage})
        .map([&](const JournalState&) { return rows; });
  }

  Result<Rows> read_back_with(const std::string& path, const std::string& bytes) {
    const std::string original = disk.contents(path);
    disk.set_contents(path, bytes);
    Result<Rows> rows = read_back();
    disk.set_contents(path, original);
    return rows;
  }

  std::string flipped(const std::string& path, std::size_t at) {
    std::string bytes = disk.contents(path);
    bytes.at(at) ^= 0x10;
    return bytes;
  }

  LogCapture logged;
};

TEST_F(Journals, AfterACloseEveryFlippedByteIsAnErrorThatNamesItsFile) {
  fill();
  ASSERT_OK(close());
  ASSERT_GE(disk.files().size(), 4U);
  for (const std::string& path : disk.files()) {
    for (std::size_t at = 0; at < disk.contents(path).size(); ++at) {
      const Result<Rows> rows = read_back_with(path, flipped(path, at));
      ASSERT_FALSE(rows) << path << " at " << at;
      ASSERT_TRUE(contains(rows.error().message(), path));
      ASSERT_TRUE(contains(rows.error().message(), "offset"));
    }
  }
}

TEST_F(Journals, AfterACrashAFlippedByteIsAnErrorOrLiesBeyondTheLastRecord) {
  fill();
  const Rows expected = table->rows;
  table.reset();
  for (const std::string& path : disk.files()) {
    const std::size_t last_record = disk.contents(path).find("after 8");
    for (std::size_t at = 0; at < disk.contents(path).size(); ++at) {
      const Result<Rows> rows = read_back_with(path, flipped(path, at));
      if (!rows) continue;
      ASSERT_EQ(*rows, expected) << path << " at " << at;
      ASSERT_TRUE(last_record != std::string::npos && at >= last_record + 7) << path << " " << at;
    }
  }
}

TEST_F(Journals, AFileThatIsCutShortAfterACloseNeverLosesARecordSilently) {
  fill();
  const Rows expected = table->rows;
  ASSERT_OK(close());
  for (const std::string& path : disk.files()) {
    const std::string bytes = disk.contents(path);
    for (std::size_t length = 0; length < bytes.size(); ++length) {
      const Result<Rows> rows = read_back_with(path, bytes.substr(0, length));
      ASSERT_EQ(rows.value_or(expected), expected) << path << " at " << length;
    }
  }
}

TEST_F(Journals, EveryMissingFileIsNoticed) {
  fill();
  table.reset();
  for (const std::string& path : disk.files()) {
    const std::string bytes = disk.contents(path);
    ASSERT_OK(disk.remove(path));
    EXPECT_ERROR(read_back(), Errc::kLost, "is missing") << path;
    disk.set_contents(path, bytes);
  }
  EXPECT_OK(read_back());
}

TEST_F(Journals, AFileOfAnotherJournalIsRefused) {
  SimulatedTable other(2);
  ASSERT_OK(other.open());
  ASSERT_OK(open());
  ASSERT_TRUE(other.set(1, "theirs") && set(1, "ours!!"));
  ASSERT_OK(other.close());
  ASSERT_OK(close());
  const std::string path = disk.files().front();
  EXPECT_ERROR(read_back_with(path, other.disk.contents(path)), Errc::kLost, "does not belong");
}

TEST_F(Journals, ALaterFormatIsRefusedEvenWhenSalvaging) {
  options.content.version = 2;
  ASSERT_OK(open());
  ASSERT_OK(close());
  EXPECT_ERROR(read_back([](const auto&) {}), Errc::kUnsupported, "use a later release");
}

TEST_F(Journals, SalvagingSkipsOnlyTheDamagedFrame) {
  fill();
  Rows expected = table->rows;
  ASSERT_OK(close());
  for (const std::string& path : disk.files()) {
    const std::size_t at = disk.contents(path).find("after 5");
    if (at != std::string::npos) disk.set_contents(path, flipped(path, at));
  }
  unsigned flaws = 0;
  expected.erase(5);
  EXPECT_EQ(must(read_back([&](const auto&) { ++flaws; })), expected);
  EXPECT_EQ(flaws, 1U);
}

TEST_F(Journals, SalvagingLosesNoRecordToDamageInAFilesHeader) {
  fill();
  const Rows expected = table->rows;
  ASSERT_OK(close());
  for (const std::string& path : disk.files()) {
    for (std::size_t at = 0; at < sizeof(FileHeader); ++at) {
      disk.set_contents(path, flipped(path, at));
      unsigned flaws = 0;
      ASSERT_EQ(must(read_back([&](const auto&) { ++flaws; })), expected) << path << " at " << at;
      ASSERT_EQ(flaws, 1U);
      disk.set_contents(path, flipped(path, at));
    }
  }
}

TEST_F(Journals, ABlockThatCannotBeReadStopsAStartButNotSalvaging) {
  options.log.segment_bytes = options.min_garbage_bytes = UINT32_MAX;
  ASSERT_OK(open());
  for (std::uint32_t row = 0; row < 30; ++row) ASSERT_TRUE(set(row, std::string(1000, 'x')));
  ASSERT_OK(close());
  disk.make_unreadable(disk.files().front(), 10'000);
  EXPECT_ERROR(read_back(), Errc::kSystem, "at offset 8192");
  std::string flaws;
  const Rows rows = must(read_back([&](const auto& flaw) { flaws += flaw.message(); }));
  EXPECT_CONTAINS(flaws, "at offset 8192: cannot read");
  EXPECT_EQ(rows.size(), 25U);
}

TEST_F(Journals, AShortageOfDescriptorsPasses) {
  ASSERT_OK(open());
  for (std::uint32_t openings = 0; openings < 8; ++openings) {
    disk.fail_open_after(openings);
    journal().request_snapshot();
    ASSERT_TRUE(set(openings, "written meanwhile"));
    ASSERT_TRUE(run_until([this] { return !journal().snapshot_pending() && journal().status(); }));
  }
  const Rows expected = table->rows;
  table.reset();
  disk.fail_open_after(UINT64_MAX);
  disk.power_failure();
  EXPECT_EQ(must(read_back()), expected);
}

TEST_F(Journals, WithoutALogWritersCannotOutrunASnapshot) {
  options.snapshots_only = true;
  options.max_backlog_bytes = 2000;
  ASSERT_OK(open());
  for (std::uint32_t row = 1; row < 200; ++row) ASSERT_TRUE(set(row, std::string(50, 'x')));
  journal().request_snapshot();
  for (; journal().snapshot_pending(); now += 1us) ASSERT_TRUE(set(0, std::string(1000, 'x')));
  EXPECT_LT(disk.used_bytes(), 25'000U);
}

TEST_F(Journals, ConcurrentRecordsShareOneSync) {
  ASSERT_OK(open());
  ASSERT_TRUE(set(0, "first"));
  disk.fail_sync_after(1);
  for (std::uint32_t row = 1; row < 20; ++row) table->set(row, "together");
  EXPECT_TRUE(set(20, "last"));
}

TEST_F(Journals, AFailedSyncIsNeverAcknowledgedOrRetried) {
  ASSERT_OK(open());
  ASSERT_TRUE(set(0, "safe"));
  disk.fail_sync_after(0);
  EXPECT_FALSE(set(1, "doubtful"));
  EXPECT_ERROR(journal().status(), Errc::kSystem, "cannot sync");
  EXPECT_TRUE(journal().stuck());
  EXPECT_OK(close());
  EXPECT_EQ(disk.retried_syncs(), 0U);

  // The next start reads the record from the cache, so it has to make it durable itself.
  ASSERT_OK(open());
  const Rows served = table->rows;
  EXPECT_EQ(served.size(), 2U);
  table.reset();
  disk.power_failure();
  EXPECT_EQ(must(read_back()), served);
}

TEST_F(Journals, AFullDiskStopsAppendsBeforeAnyIsStuckAndRoomLetsThemGoOn) {
  options.min_garbage_bytes = UINT32_MAX;
  ASSERT_OK(open());
  disk.set_capacity(20'000);
  std::uint32_t row = 0;
  while (journal().status()) ASSERT_TRUE(set(row++, std::string(100, 'x')) && row < 1000);
  EXPECT_ERROR(journal().status(), Errc::kLimit, "the disk is full");
  EXPECT_FALSE(journal().stuck());

  // It can also start again on that disk.
  disk.set_capacity(0);
  ASSERT_OK(open());
  EXPECT_EQ(table->rows.size(), row);
  ASSERT_TRUE(run_until([this] { return !journal().status(); }));
  disk.set_capacity(100'000);
  ASSERT_TRUE(run_until([this] { return journal().status().has_value(); }));
  EXPECT_TRUE(set(row, "again"));
}

TEST_F(Journals, ARecordThatIsLargerThanTheRoomWaitsForMore) {
  ASSERT_OK(open());
  disk.set_capacity(10'000);
  EXPECT_FALSE(set(1, std::string(20'000, 'x')));
  EXPECT_TRUE(journal().stuck());
  disk.set_capacity(100'000);
  ASSERT_TRUE(run_until([this] { return journal().acknowledged() == 1; }));
  table.reset();
  disk.power_failure();
  EXPECT_EQ(must(read_back()).at(1).size(), 20'000U);
}

TEST_F(Journals, WithoutALogACloseThatCannotSaveSaysSo) {
  options.snapshots_only = true;
  ASSERT_OK(open());
  ASSERT_TRUE(set(1, std::string(20'000, 'x')));
  disk.set_capacity(10'000);
  EXPECT_ERROR(close(), Errc::kLost, "No space left");
}

TEST_F(Journals, AnIntervalBoundsHowLongARecordStaysUnsynced) {
  options.log.sync_interval = 1s;
  ASSERT_OK(open());
  ASSERT_TRUE(set(1, "soon"));
  EXPECT_FALSE(run_until([this] { return journal().synced() == 1; }, 900ms));
  EXPECT_TRUE(run_until([this] { return journal().synced() == 1; }, 200ms));
}

TEST_F(Journals, TheFilesStayInProportionToTheLiveData) {
  options.log.segment_bytes = 100'000;
  ASSERT_OK(open());
  std::uint64_t most = 0;
  for (std::uint32_t write = 0; write < 3000; ++write) {
    ASSERT_TRUE(set(write % 200, std::string(1000, 'x')));
    most = std::max(most, disk.used_bytes());
  }
  EXPECT_LT(most, 900'000U);
}

TEST(RealJournal, KeepsItsRowsAndItsFolderToItself) {
  const TempDir temporary;
  const std::string path = temporary.path("new/folder/");
  rocketnet::Worker worker;
  JournalOptions options = tiny_journal();
  Rows expected;
  for (const std::optional<Duration> interval : {std::optional<Duration>(), {1ms}}) {
    options.log.sync_interval = interval;
    const auto table = must(Table::open(worker, local_file_system(), path, options));
    EXPECT_EQ(table->rows, expected);
    Journal& journal = *table->journal;
    const auto run_until = [&](const std::function<bool()>& done) {
      return eventually([&] { return journal.advance(worker.now()), done(); }, {&worker});
    };
    for (std::uint32_t write = 0; write < 100; ++write) {
      table->set(write % 7, random_bytes(300, write + expected.size()));
      ASSERT_TRUE(run_until([&] { return journal.acknowledged() + 2 >= table->sequence; }));
    }
    if (!interval) {
      EXPECT_ERROR(Folder::open(local_file_system(), path), Errc::kExists, "in use");
    }
    journal.close();
    ASSERT_TRUE(run_until([&] { return journal.closed(); }));
    EXPECT_OK(journal.close_outcome());
    expected = table->rows;
  }
  EXPECT_EQ(must(Table::open(worker, local_file_system(), path, options))->rows, expected);
}

}  // namespace
}  // namespace rocket::test
