#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "log/rig.h"
#include "rbmq/log/format.h"
#include "storage/journal_files.h"
#include "support/process.h"
#include "support/source.h"

namespace rbmq::internal::log::test {
namespace {

using rocketnet::bytes_of;
using rocketnet::must;
using rocketnet::text_of;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kMeasuresMemory = false;
#else
constexpr bool kMeasuresMemory = true;
#endif

TEST(LogStore, OneSyncCommitsAHundredPartitions) {
  Rig rig;
  int syncs = 0;
  for (int round = 0; round < 2; ++round) {
    // The first round also syncs the files' names, and may start a checkpoint.
    rig.run_for(60s);
    rig.commit(filler(1));
    syncs = 0;
    rig.disk.ignore_syncs([&](const std::string&) {
      ++syncs;
      return false;
    });
    for (PartitionIndex i = 0; i < 100; ++i)
      ASSERT_TRUE(rig.log({1, i}).append(bytes_of(filler(1)), 0));
    rig.settle(rig.log({1, 99}));
  }
  // Making the journal longer may take one more.
  EXPECT_LE(syncs, 2);
  rig.disk.ignore_syncs({});
  rig.lose_power_and_restart();
  for (PartitionIndex i = 0; i < 100; ++i) EXPECT_EQ(rig.entries({1, i}).size(), 2U);
}

TEST(LogStore, WithDeferredSyncsASmallAppendIsSafeInOneTurnAndSyncedInTime) {
  Rig rig(1, {1s});
  rig.commit(filler(10));
  ASSERT_TRUE(rig.log().append(bytes_of(filler(10)), 0));
  rig.worker.poll();
  EXPECT_EQ(rig.log().safe_offset(), 2);
  EXPECT_GT(metric_of(*rig.store, "rbmq_log_unsynced_bytes"), 0);
  rig.run_for(1100ms);
  EXPECT_EQ(metric_of(*rig.store, "rbmq_log_unsynced_bytes"), 0);

  rig.config.syncs_always = true;
  rig.commit(filler(10));
  EXPECT_EQ(metric_of(*rig.store, "rbmq_log_unsynced_bytes"), 0);
  rig.close();
  rig.lose_power_and_restart();
  EXPECT_FALSE(rig.store->may_have_lost_records());
  EXPECT_EQ(rig.entries().size(), 3U);
}

TEST(LogStore, SaysWhenItHasNoRoomAndWhenItHasAgain) {
  Rig rig;
  std::size_t bytes = 0;
  for (; rig.store->has_room() && bytes < kMiB; bytes += filler(100).size())
    ASSERT_TRUE(rig.log().append(bytes_of(filler(100)), 0));
  EXPECT_NEAR(static_cast<double>(bytes), static_cast<double>(StoreSizes::tiny().buffer_bytes),
              200);
  bool told = false;
  const Observer observer(rig.store->room(), [&] { told = rig.store->has_room(); });
  EXPECT_TRUE(rig.run_until([&] { return told; }));
}

TEST(LogStore, ARemovedLogLeavesNothingAndMayBeRemovedByItsOwnObserver) {
  Rig rig;
  rig.commit(filler(10));
  ASSERT_TRUE(rig.advance_start(rig.log(), 1));
  ASSERT_TRUE(rig.log().append(bytes_of(filler(10)), 0));
  const Observer observer(rig.log().changed(), [&] { rig.store->remove(kKey); });
  rig.run_for(10s);
  EXPECT_EQ(rig.files("abc-"), std::vector<std::string>());
  rig.lose_power_and_restart();
  EXPECT_TRUE(rig.store->keys().empty());
}

TEST(LogStore, TenThousandIdleLogsCostNoFilesNoTurnsAndAKibibyteEach) {
  Rig rig;
  rig.config.compacts = true;
  rig.config.retention_ms = 1000;
  rig.run_for(60s);
  const std::vector<std::string> files = rig.disk.files();
  const std::size_t before = mallinfo2().uordblks;
  for (PartitionIndex i = 0; i < 10'000; ++i) std::ignore = rig.log({1, i});
  EXPECT_LE(kMeasuresMemory ? mallinfo2().uordblks - before : 0, 10'000 * 1100U);
  RecordProperty("bytes_each", static_cast<int>((mallinfo2().uordblks - before) / 10'000));
  rig.turns = 0;
  rig.run_for(1h);
  EXPECT_LE(rig.turns, 2U);
  EXPECT_EQ(rig.disk.files(), files);
}

TEST(LogStore, AnIdleLogWithRecordsCostsTwoKibibytes) {
  constexpr PartitionIndex kLogs = 500;
  Rig rig;
  for (PartitionIndex i = 0; i < kLogs; ++i)
    ASSERT_TRUE(rig.log({1, i}).append(bytes_of(filler(1, 0, {1, 0, 0})), 0));
  rig.close();
  const std::size_t before = mallinfo2().uordblks;
  rig.restart();
  EXPECT_EQ(std::ssize(rig.store->keys()), kLogs);
  EXPECT_LE(kMeasuresMemory ? mallinfo2().uordblks - before : 0, kLogs * 2 * kKiB);
}

TEST(LogStore, ACommitOfSeveralFramesIsNeverTakenForDamage) {
  StoreSizes sizes;
  sizes.buffer_bytes = sizes.reserve_bytes = 4 * kKiB;
  for (std::uint64_t calls = 8; calls < 20; ++calls) {
    Rig rig(calls, {.sizes = sizes});
    for (Epoch round = 0; round < 2; ++round) {
      if (round == 1) rig.disk.halt_after(calls);
      for (PartitionIndex i = 0; i < 8; ++i)
        ASSERT_TRUE(
            rig.log({1, i}).append(bytes_of(filler(round == 0 ? 1 : 200'000)), round * (i / 6)));
      rig.run_for(1s);
    }
    const Offset safe = rig.log({1, 0}).safe_offset();
    rig.lose_power_and_restart();
    EXPECT_FALSE(rig.store->may_have_lost_records());
    for (PartitionIndex i = 0; i < 8; ++i) EXPECT_GE(std::ssize(rig.entries({1, i})), safe);
  }
}

TEST(LogStore, SleepsAndFreesItsCacheOnceItsWorkIsDone) {
  Rig rig;
  rig.config.compacts = true;
  rig.config.retention_bytes = 1000;
  for (int i = 0; i < 50; ++i) rig.commit(filler(100));
  rig.run_for(2min);
  EXPECT_EQ(metric_of(*rig.store, "rbmq_log_cache_bytes"), 0);
  rig.turns = 0;
  rig.run_for(1h);
  EXPECT_LE(rig.turns, 2U);
}

TEST(LogStore, AStartReadsNoSegmentThatACheckpointCovers) {
  Rig rig;
  rig.config.segment_bytes = 20'000;
  for (int i = 0; i < 100; ++i) rig.commit(filler(3000));
  rig.store.reset();
  rig.disk.make_unreadable(rig.files(".log").at(5), 0);
  rig.restart();
  EXPECT_FALSE(rig.log().damage());
  EXPECT_EQ(code_of(rig.read_all(rig.log())), Code::kCorruptMessage);
}

constexpr const char* kSampleFolder = "tests/log/samples/1";

/// A compacted log with a start, two epochs and a producer, and records that only the journal has.
void make_sample(Rig& rig) {
  rig.config.compacts = true;

  for (int i = 0; i < 40; ++i) {
    const Entry entry{std::to_string(i % 36), std::string(220, 'v'), 0, 1000 + i};
    rig.commit(batch_of({entry}), 1);
  }
  rig.run_for(15s);
  ASSERT_TRUE(rig.advance_start(rig.log(), 5));
  rig.run_for(60s);
  rig.commit(batch_of({{"last", std::string(99, 'z'), 0, 2000}}, {7, 0, 0}, Compression::kZstd), 2);
  rig.store.reset();
  rig.disk.set_contents(rig.files(".log").back(), "");
}

// ROCKET_TEST_WRITE_SAMPLE=1 writes the sample of a new format, once `kSampleFolder` names it.
TEST(LogFormat, TheStoredSampleOpens) {
  const std::filesystem::path folder = rocket::test::in_source(kSampleFolder);
  Rig rig;
  if (setting("ROCKET_TEST_WRITE_SAMPLE", 0) != 0) {
    make_sample(rig);
    std::filesystem::create_directories(folder / "journal");
    for (const std::string& path : rig.files("-"))
      rocket::test::write_file(folder / path.substr(sizeof "/logs"), rig.disk.contents(path));
  }
  rig.store.reset();
  rig.disk.copy_from(rocket::sim::Disk(0));
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder)) {
    if (!file.is_regular_file()) continue;
    rig.disk.set_contents("/logs" / file.path().lexically_relative(folder),
                          rocket::test::read_file(file.path()));
  }
  rig.logged.clear();
  rig.restart();
  const std::vector<Entry> entries = rig.entries();
  ASSERT_EQ(entries.size(), 36U);
  EXPECT_EQ(entries.front(), (Entry{"5", std::string(220, 'v'), 5, 1005}));
  EXPECT_EQ(entries.back(), (Entry{"last", std::string(99, 'z'), 40, 2000}));
  EXPECT_EQ(rig.log().start_offset(), 5);
  EXPECT_EQ(rig.log().end_of_epoch(1).end_offset, 40);
  EXPECT_EQ(rig.find_time(1030).value().value().offset, 30);
  EXPECT_EQ(rig.commit(filler(1, 0, {7, 0, 0}), 2).base_offset, 40);
  EXPECT_EQ(rig.files(".index").size(), 1U);
  EXPECT_EQ(rig.logged, "");
}

TEST(LogFormat, ALaterOneIsRefusedAndLeftAlone) {
  Rig rig;
  rig.commit(filler(10));
  rig.close();
  const std::string path = rig.files("/journal/log").at(0);
  storage::FileHeader header;
  std::string bytes = rig.disk.contents(path);
  Bytes front = bytes_of(bytes);
  ASSERT_TRUE(rocketnet::internal::take_into(front, header));
  ++header.content.version;
  header.checksum = storage::checksum_of(header);
  rig.disk.set_contents(
      path, bytes.replace(0, sizeof header, text_of(rocketnet::internal::encode(header))));
  const Result<void> opened = rig.try_restart();
  ASSERT_FALSE(opened);
  EXPECT_EQ(opened.error().code(), Errc::kUnsupported);
  EXPECT_EQ(rig.files(".log").size(), 1U);
}

// The rest use the kernel's files and real threads.

constexpr std::size_t kLargeValueBytes = 32 * kKiB;

std::unique_ptr<LogStore> open_local(Worker& worker, const std::string& path, bool defers_syncs) {
  return must(LogStore::open(worker,
                             must(storage::Folder::create(storage::local_file_system(), path)),
                             {defers_syncs ? std::optional<Duration>(1s) : std::nullopt}));
}

std::size_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  std::size_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * kKiB;
}

/// Reads a log of equal batches, and returns how many are as they should be, in memory and in the
/// file that the slice names.
Offset count_exact(Worker& worker, PartitionLog& log, const std::string& batch) {
  Offset exact = 0;
  for (Offset from = 0; from < log.end_offset();) {
    std::optional<Slice> slice = log.try_read(from, INT64_MAX, kMiB);
    const Pending read = slice ? nullptr
                               : log.read(from, INT64_MAX, kMiB,
                                          [&](const auto& outcome) { slice = outcome.value(); });
    must(worker.poll_until([&] { return slice.has_value(); }, 5min));
    std::string first(batch.size(), '\0');
    if (slice->descriptor >= 0 && (::pread(slice->descriptor, first.data(), first.size(),
                                           static_cast<off_t>(slice->file_offset)) < 0 ||
                                   first != placed(batch, from, 0))) {
      return -1;
    }
    for (std::string_view rest = text_of(slice->bytes); !rest.empty();
         rest.remove_prefix(batch.size()))
      exact += rest.starts_with(placed(batch, from++, 0));
  }
  return exact;
}

/// Arguments: the folder, the number of partitions and of batches, and whether syncs are deferred.
ROCKET_ROLE(fill_logs) {
  const int partitions = std::stoi(arguments.at(1));
  const std::string batch = filler(kLargeValueBytes);
  Worker worker;
  const std::size_t before = peak_resident_bytes();
  const auto store = open_local(worker, arguments.at(0), arguments.at(3) == "1");
  std::vector<PartitionLog*> logs;
  for (int i = 0; i < partitions; ++i) logs.push_back(&store->open_log({1, i}, {}));
  for (std::uint64_t i = 0, count = std::stoull(arguments.at(2)); i < count; ++i) {
    must(worker.poll_until([&] { return store->has_room(); }, 5min));
    std::ignore = logs[i % logs.size()]->append(bytes_of(batch), 0).value();
    if (i % 16 == 0) worker.poll();
  }
  Offset exact = 0;
  for (PartitionLog* const log : logs) {
    must(worker.poll_until([&] { return log->safe_offset() == log->end_offset(); }, 5min));
    exact += count_exact(worker, *log, batch);
  }
  const auto descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  fmt::print("{} {} {}\n", exact, peak_resident_bytes() - before, descriptors);
  std::_Exit(0);
}

class LocalLogs : public testing::TestWithParam<std::pair<int, bool>> {};

// ROCKET_TEST_LOG_MIB sets the size. From 640 on it is ten times the bound on memory.
TEST_P(LocalLogs, TakeBoundedMemoryAndDescriptorsAndSurviveAKill) {
  const auto [partitions, defers_syncs] = GetParam();
  const std::uint64_t mebibytes = setting("ROCKET_TEST_LOG_MIB", kMeasuresMemory ? 96 : 24);
  const auto batches = static_cast<Offset>(mebibytes * kMiB / kLargeValueBytes);
  const rocket::test::TempDir folder;
  rocket::test::Process child(
      rocket::test::role("fill_logs", {folder.path(), std::to_string(partitions),
                                       std::to_string(batches), defers_syncs ? "1" : "0"}));
  ASSERT_EQ(child.wait({}, 20min), 0) << child.errors();
  Offset exact = 0;
  std::size_t memory = 0;
  int descriptors = 0;
  std::istringstream(child.output()) >> exact >> memory >> descriptors;
  EXPECT_EQ(exact, batches);
  EXPECT_LE(kMeasuresMemory ? memory : 0, 64 * kMiB);
  EXPECT_LE(descriptors, 256 + 128 + 30);

  Worker worker;
  const Time began = worker.now();
  const auto store = open_local(worker, folder.path(), defers_syncs);
  RecordProperty("start_ms", static_cast<int>((worker.now() - began) / 1ms));
  RecordProperty("memory_mib", static_cast<int>(memory / kMiB));
  EXPECT_FALSE(store->may_have_lost_records());
  exact = 0;
  for (const PartitionKey key : store->keys())
    exact += count_exact(worker, store->open_log(key, {}), filler(kLargeValueBytes));
  EXPECT_EQ(exact, batches);
}

INSTANTIATE_TEST_SUITE_P(Partitions, LocalLogs,
                         testing::Values(std::pair(1, false), std::pair(2, true),
                                         std::pair(500, false)));

}  // namespace
}  // namespace rbmq::internal::log::test
