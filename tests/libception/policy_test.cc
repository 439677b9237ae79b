// Reception's decisions, without a disk or a clock.

#include <sys/sysmacros.h>

#include <filesystem>

#include "deception/residency_cache.h"
#include "libception/rig.h"
#include "reception/disk_scheduler.h"
#include "reception/prefetch_planner.h"

namespace libception::test {
namespace {

using namespace std::chrono_literals;
using Sizes = std::vector<std::uint64_t>;

/// One file at a time, whose fetches all land at once.
class PlannerTest : public testing::Test, public Residency {
 protected:
  ProbeCost probe_cost() override { return probe_cost_; }
  std::uint64_t cached_up_to(Range range) override {
    if (range.begin >= cached_.begin && range.begin < cached_.end)
      return std::min(range.end, cached_.end);
    ++probes_that_missed_;
    return range.begin;
  }

  void open(std::uint64_t size) {
    ++file_.inode;
    size_ = size;
    cached_ = {};
    windows_kib_.clear();
  }

  FetchPlan ask(std::uint64_t offset, std::uint64_t length) {
    return planner_.plan({file_, size_, {offset, std::min(size_, offset + length)}, length}, *this,
                         now_);
  }

  void land(const Fetch& fetch) {
    planner_.started(fetch);
    planner_.finished(fetch.id);
    cached_ = {fetch.range.begin == cached_.end ? cached_.begin : fetch.range.begin,
               fetch.range.end};
    windows_kib_.push_back(fetch.range.size() / kKiB);
  }

  /// As a shim would, for a client that asks for 512 KiB at a time.
  void stream(std::uint64_t from, std::uint64_t to) {
    for (std::uint64_t at = from, granted = 0; at < to; at += 512 * kKiB) {
      if (std::min(size_, at + 512 * kKiB) <= granted) continue;
      const FetchPlan plan = ask(at, 512 * kKiB);
      if (plan.fetch) land(*plan.fetch);
      granted = plan.granted.end;
    }
  }

  void abandon() { planner_.expire(now_ += PrefetchPlanner::kAbandonedAfter); }

  Options options_;
  PrefetchBudget budget_{.limit = 1 << 30};
  Counters counters_;
  PrefetchPlanner planner_{options_, budget_, counters_};
  Clock::time_point now_;
  FileKey file_;
  std::uint64_t size_ = 0;
  Range cached_;
  ProbeCost probe_cost_ = ProbeCost::kFree;
  int probes_that_missed_ = 0;
  Sizes windows_kib_;
};

TEST_F(PlannerTest, WindowsGrowWithTheStreamAndEndWithTheFile) {
  open(70 * kMiB + 5 * kKiB);
  stream(0, size_);
  EXPECT_EQ(windows_kib_, (Sizes{4096, 4096, 4096, 8192, 16384, 16384, 16384, 2053}));
  EXPECT_EQ(counters_.misses, 1U) << "each later window is fetched before it is needed";
  EXPECT_EQ(counters_.early_windows, 7U);
  EXPECT_EQ(counters_.used_bytes, size_);
  EXPECT_EQ(budget_.unread, 0U);
}

TEST_F(PlannerTest, AStreamThatStartsInMidFileStartsSmall) {
  open(100 * kMiB);
  stream(50 * kMiB, 54 * kMiB);
  EXPECT_EQ(windows_kib_, (Sizes{1024, 2048, 4096}));
}

TEST_F(PlannerTest, AFixedWindowStaysFixedAndEarlyFetchCanBeTurnedOff) {
  options_.window = 2 * kMiB;
  options_.early_fetch = false;
  open(7 * kMiB);
  stream(0, size_);
  EXPECT_EQ(windows_kib_, (Sizes{2048, 2048, 2048, 1024}));
  EXPECT_EQ(counters_.misses, 4U);
}

TEST_F(PlannerTest, SerializingAloneFetchesWhatIsAskedAndObservingNothing) {
  options_.mode = Mode::kSerialize;
  open(8 * kMiB);
  stream(0, kMiB);
  EXPECT_EQ(windows_kib_, (Sizes{512, 512}));
  options_.mode = Mode::kObserve;
  open(8 * kMiB);
  stream(0, kMiB);
  EXPECT_EQ(windows_kib_, Sizes{});
  EXPECT_EQ(counters_.misses, 4U);
}

TEST_F(PlannerTest, ASmallReadIsNotWidenedAndOneByteMoreIs) {
  open(100 * kMiB);
  const FetchPlan small = ask(10 * kMiB, options_.small_read);
  EXPECT_EQ(small.fetch->urgency, Urgency::kSmall);
  EXPECT_EQ(small.fetch->range.size(), options_.small_read);
  EXPECT_EQ(ask(20 * kMiB, options_.small_read + 1).fetch->range.size(), kMiB);
}

TEST_F(PlannerTest, ASmallReadDoesNotWaitForAWindowThatItLandsIn) {
  open(100 * kMiB);
  const FetchPlan window = ask(0, 512 * kKiB);
  const FetchPlan small = ask(3 * kMiB, 4096);
  EXPECT_NE(small.wait_for, window.wait_for);
  EXPECT_EQ(ask(0, 512 * kKiB).wait_for, window.wait_for) << "but a second viewer shares it";
}

TEST_F(PlannerTest, UsersShareNoStreams) {
  open(100 * kMiB);
  const FetchPlan first = ask(0, 512 * kKiB);
  file_.user = 33;
  EXPECT_NE(ask(0, 512 * kKiB).wait_for, first.wait_for);
}

TEST_F(PlannerTest, WhatIsCachedIsNotFetchedAndTakesFewCalls) {
  open(64 * kMiB);
  cached_ = {0, size_};
  stream(0, size_);
  EXPECT_EQ(windows_kib_, Sizes{});
  EXPECT_EQ(counters_.hits, 4U);
}

TEST_F(PlannerTest, AStreamIsTakenOverFromTheKernelsReadahead) {
  open(64 * kMiB);
  cached_ = {0, kMiB};
  const FetchPlan plan = ask(0, 512 * kKiB);
  EXPECT_EQ(plan.wait_for, 0U);
  EXPECT_EQ(plan.fetch->range, (Range{kMiB, 5 * kMiB}));
}

TEST_F(PlannerTest, AProbeThatCostsASeekIsMadeOnceInAStream) {
  probe_cost_ = ProbeCost::kSeek;
  open(64 * kMiB);
  stream(0, size_);
  EXPECT_EQ(probes_that_missed_, 1);
}

TEST_F(PlannerTest, FirstWindowsShrinkWhileTheyAreAbandonedAndRecover) {
  for (int viewer = 0; viewer < 10; ++viewer) {
    open(100 * kMiB);
    stream(0, 512 * kKiB);
    abandon();
  }
  EXPECT_EQ(windows_kib_.front(), 2048U) << "of which half counts as used";
  EXPECT_EQ(counters_.used_bytes + counters_.wasted_bytes, counters_.fetched_bytes);
  EXPECT_EQ(counters_.streams + budget_.unread + budget_.holders, 0U);
  for (int viewer = 0; viewer < 10; ++viewer) {
    open(32 * kMiB);
    stream(0, size_);
  }
  EXPECT_EQ(windows_kib_.front(), 4096U);
}

TEST_F(PlannerTest, AnEvictedWindowIsFetchedAgainAndSmaller) {
  open(100 * kMiB);
  stream(0, kMiB);
  cached_ = {};
  stream(kMiB, 2 * kMiB);
  EXPECT_EQ(windows_kib_, (Sizes{4096, 2048}));
  EXPECT_EQ(counters_.evictions, 1U);
  EXPECT_EQ(counters_.wasted_bytes, 3 * kMiB);
}

TEST_F(PlannerTest, AWindowThatLostItsEndIsMendedBeforeTheReaderGetsThere) {
  open(100 * kMiB);
  stream(0, kMiB);
  cached_ = {0, 2 * kMiB};
  const FetchPlan plan = ask(kMiB, 512 * kKiB);
  EXPECT_EQ(plan.wait_for, 0U);
  ASSERT_TRUE(plan.fetch);
  EXPECT_EQ(plan.fetch->range.begin, 2 * kMiB);
}

TEST_F(PlannerTest, OneEmptyingOfTheCacheHalvesWindowsOnceAndAnotherAgain) {
  for (int viewer = 0; viewer < 3; ++viewer) {
    open(100 * kMiB);
    stream(0, kMiB);
  }
  windows_kib_.clear();
  for (file_.inode = 1; file_.inode <= 3; ++file_.inode) {
    cached_ = {};
    stream(kMiB, 2 * kMiB - 512 * kKiB);
  }
  EXPECT_EQ(counters_.evictions, 3U);
  EXPECT_EQ(windows_kib_, (Sizes{2048, 2048, 2048}));
  file_.inode = 1;
  cached_ = {};
  stream(2 * kMiB, 2 * kMiB + 512 * kKiB);
  EXPECT_EQ(windows_kib_.back(), 1024U);
}

TEST_F(PlannerTest, UnreadDataStaysNearTheBudget) {
  budget_.limit = 16 * kMiB;
  for (int viewer = 0; viewer < 200; ++viewer) {
    open(100 * kMiB);
    stream(0, 512 * kKiB);
    EXPECT_LE(budget_.unread, budget_.limit + kMiB);
  }
  EXPECT_EQ(windows_kib_, Sizes{512});
}

TEST_F(PlannerTest, ADroppedFetchIsPlannedAgain) {
  open(100 * kMiB);
  const FetchPlan first = ask(0, 512 * kKiB);
  planner_.dropped(first.fetch->id);
  EXPECT_EQ(ask(0, 512 * kKiB).fetch->range, first.fetch->range);
}

TEST_F(PlannerTest, OneFilesStreamsAreBounded) {
  open(1 << 30);
  cached_ = {0, size_};
  for (std::uint64_t place = 500; place > 0; --place) std::ignore = ask(place * 2 * kMiB, kMiB);
  EXPECT_EQ(counters_.streams, PrefetchPlanner::kMaxStreamsOfFile);
}

TEST(ResidencyCache, AfterOneOldEntryProvesWrongNoneOfItsAgeIsReliedOn) {
  using Entry = shim::ResidencyCache::Entry;
  const auto record = std::make_unique<shim::ResidencyCache>();
  record->mark_cached(7, {0, kGranule}, 50'000);
  EXPECT_EQ(record->find(7, 0, 50'500), Entry::kFresh);
  EXPECT_EQ(record->find(7, 0, 60'000), Entry::kOld);
  record->distrust_old_entries(60'000);
  record->mark_cached(7, {kGranule, 2 * kGranule}, 61'000);
  EXPECT_EQ(record->find(7, 0, 70'000), Entry::kAbsent);
  EXPECT_EQ(record->find(7, kGranule, 70'000), Entry::kOld);
}

/// Jobs are known by their positions, in units of 100 MiB.
class ScheduleTest : public testing::Test {
 protected:
  static constexpr std::uint64_t kUnit = 100 * kMiB;

  void add(const Sizes& places, Urgency urgency = Urgency::kNeeded, uid_t user = 0) {
    for (const std::uint64_t place : places) {
      scheduler_.add({{place, {0, 4 * kMiB}, urgency}, user, now_, place * kUnit});
    }
  }
  Sizes take(int count) {
    Sizes ids;
    while (count-- > 0) ids.push_back(scheduler_.take(now_)->fetch.id);
    return ids;
  }

  DiskScheduler scheduler_{1s, 10};
  Clock::time_point now_ = Clock::time_point() + 1h;
};

TEST_F(ScheduleTest, SweepsAcrossTheDiskInOneDirection) {
  add({50, 20, 80});
  EXPECT_EQ(take(2), (Sizes{20, 50}));
  add({10, 60, 30});
  EXPECT_EQ(take(4), (Sizes{60, 80, 10, 30}));
}

TEST_F(ScheduleTest, NoJobYieldsToOneThatCameAfterItsDeadline) {
  add({90});
  now_ += 1s;
  add({10});
  now_ += 1ns;
  add({20});
  EXPECT_EQ(take(3), (Sizes{10, 90, 20}));
}

TEST_F(ScheduleTest, EarlyFetchesGoLastUnlessHurried) {
  add({10, 20, 30}, Urgency::kEarly);
  add({90});
  scheduler_.promote(20, now_);
  EXPECT_TRUE(scheduler_.remove(30));
  EXPECT_EQ(take(3), (Sizes{20, 90, 10}));
  EXPECT_FALSE(scheduler_.remove(10));
}

TEST_F(ScheduleTest, SmallReadsGoFirstButOnlyForTheirShare) {
  add({10, 20, 30, 40});
  add({1, 2}, Urgency::kSmall);
  EXPECT_EQ(take(3), (Sizes{1, 2, 10}));
  add({3}, Urgency::kSmall);
  now_ += 199ms;  // That batch counted as 20 ms.
  EXPECT_EQ(take(1), Sizes{20});
  now_ += 1ms;
  EXPECT_EQ(take(3), (Sizes{3, 30, 40}));
  add({4}, Urgency::kSmall);
  EXPECT_EQ(take(1), Sizes{4}) << "a disk is never left idle for the sake of a share";
}

TEST_F(ScheduleTest, SmallReadsGoNearestFirstAndTheSweepResumesWhereTheyEnd) {
  add({50, 60, 78, 95});
  EXPECT_EQ(take(1), Sizes{50});
  add({80, 45, 40}, Urgency::kSmall);
  EXPECT_EQ(take(1), Sizes{45});
  now_ += 1ms;
  add({44}, Urgency::kSmall);
  EXPECT_EQ(take(6), (Sizes{40, 80, 78, 95, 60, 44})) << "and a latecomer takes nobody's place";
}

TEST_F(ScheduleTest, AUserWhoFloodsGetsOnlyEveryOtherTurn) {
  add({1, 2, 3, 4, 5, 6, 7, 8}, Urgency::kNeeded, 1000);
  EXPECT_EQ(take(2), (Sizes{1, 2}));
  add({91, 92}, Urgency::kNeeded, 33);
  const Sizes next = take(4);
  EXPECT_EQ(std::count_if(next.begin(), next.end(), [](auto id) { return id > 90; }), 2);
}

TEST_F(ScheduleTest, SequelsGoFirstForAWhile) {
  add({10, 90});
  EXPECT_EQ(take(1), Sizes{10});
  for (std::uint64_t window = 1; window <= 4; ++window) {
    EXPECT_EQ(scheduler_.awaits_contiguous(), window < 4);
    scheduler_.add(
        {{window, {0, 4 * kMiB}, Urgency::kEarly}, 0, now_, 10 * kUnit + window * 4 * kMiB});
    EXPECT_EQ(take(1), Sizes{window < 4 ? window : 90});
  }
}

/// A sysfs tree, laid out as the kernel lays out its own.
class StorageTest : public testing::Test {
 protected:
  using Names = std::vector<std::string>;

  void SetUp() override {
    std::filesystem::create_directories(sysfs_.path("dev/block"));
    for (const char* const disk : {"sda", "sdb", "sdc"}) add(disk, "pci0/block/", true);
    add("nvme0n1", "pci1/nvme/", false);
    for (const char* const disk : {"sda", "sdb"})
      add_partition(disk, disk + std::string("1"), 2048);
    add_partition("sda", "sda2", 4096);
  }

  void add_node(const std::string& name, const std::string& place) {
    places_[name] = place;
    numbers_[name] = makedev(8, static_cast<unsigned>(places_.size()));
    std::filesystem::create_directories(sysfs_.path(place));
    std::filesystem::create_symlink("../../" + place,
                                    sysfs_.path(fmt::format("dev/block/8:{}", places_.size())));
  }

  void add(const std::string& name, const std::string& parent, bool rotational) {
    const std::string place = "devices/" + parent + name;
    add_node(name, place);
    for (const char* const folder : {"/queue", "/slaves"}) {
      std::filesystem::create_directory(sysfs_.path(place + folder));
    }
    sysfs_.write(place + "/queue/rotational", rotational ? "1\n" : "0\n");
    sysfs_.write(place + "/queue/read_ahead_kb", "128\n");
    sysfs_.write(place + "/queue/max_sectors_kb", "1280\n");
  }

  void add_partition(const std::string& disk, const std::string& name, int first_sector) {
    add_node(name, places_[disk] + "/" + name);
    sysfs_.write(places_[name] + "/partition", "1\n");
    sysfs_.write(places_[name] + "/start", fmt::format("{}\n", first_sector));
  }

  /// It claims not to rotate, as some kernels have it, whatever its members do.
  void add_array(const std::string& name, const Names& members) {
    add(name, "virtual/block/", false);
    std::filesystem::create_directory(sysfs_.path(places_[name] + "/" + name.substr(0, 2)));
    for (const std::string& member : members) {
      std::filesystem::create_symlink("../../../../../" + places_[member],
                                      sysfs_.path(places_[name] + "/slaves/" + member));
    }
  }

  std::optional<Volume> resolve(const std::string& name) {
    return resolve_volume(numbers_[name], sysfs_.path());
  }

  TempDir sysfs_;
  std::map<std::string, std::string> places_;
  std::map<std::string, dev_t> numbers_;
};

TEST_F(StorageTest, PartitionsShareTheirDisksQueue) {
  EXPECT_EQ(resolve("sda1")->queue_name(), "sda");
  const Volume second = *resolve("sda2");
  EXPECT_EQ(second.queue_name(), "sda");
  EXPECT_EQ(second.layers, (Names{"sda2", "sda"}));
  EXPECT_EQ(second.start, 2 * kMiB);
  EXPECT_EQ(second.read_ahead, 128 * kKiB);
  EXPECT_EQ(second.largest_advice, 1280 * kKiB);
  EXPECT_TRUE(second.rotational);
  EXPECT_FALSE(resolve("nvme0n1")->rotational);
}

TEST_F(StorageTest, ArraysAreFollowedDownToTheirDisks) {
  add_array("md0", {"sdb1", "sda1", "sdc"});
  add_partition("md0", "md0p1", 8);
  add_array("dm-0", {"md0p1"});  // Encryption, say,
  add_array("dm-1", {"dm-0"});   // under a logical volume.
  for (const char* const name : {"md0", "md0p1", "dm-0", "dm-1"}) {
    EXPECT_EQ(resolve(name)->queue_name(), "sda+sdb+sdc") << name;
    EXPECT_TRUE(resolve(name)->rotational) << name;
  }
  add_array("dm-2", {"sda1", "sda2"});
  EXPECT_EQ(resolve("dm-2")->disks, Names{"sda"});
  add_array("dm-3", {"nvme0n1", "sdc"});
  EXPECT_TRUE(resolve("dm-3")->rotational);
}

TEST_F(StorageTest, WhatCannotBeFollowedIsNotUnderstood) {
  EXPECT_FALSE(resolve_volume(makedev(0, 42), sysfs_.path()));
  add_array("md0", {});
  EXPECT_FALSE(resolve("md0"));
  add_array("dm-0", {"dm-0"});
  EXPECT_FALSE(resolve("dm-0"));
  add_array("dm-1", {"sda", "sdc"});
  std::filesystem::remove_all(sysfs_.path(places_["sdc"]));
  EXPECT_FALSE(resolve("dm-1"));
}

}  // namespace
}  // namespace libception::test
