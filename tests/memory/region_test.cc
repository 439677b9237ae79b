// Sparse regions, and what the host is found to have to spare.

#include <sys/mman.h>
#include <sys/resource.h>

#include <filesystem>

#include "memory/host_memory.h"
#include "memory/mapping.h"
#include "nessie/rig.h"

namespace nessie::test {
namespace {

using rocketnet::kGiB;
using rocketnet::Region;

std::size_t bytes_in_memory(const Region& region, std::size_t bytes) {
  const std::size_t page = rocketnet::internal::page_bytes();
  std::vector<unsigned char> pages(bytes / page);
  EXPECT_EQ(::mincore(region.data(), bytes, pages.data()), 0);
  return page * std::ranges::count_if(pages, [](unsigned char flags) { return (flags & 1) != 0; });
}

TEST(SparseRegion, HasOnlyThePagesThatAreCommittedAndKeepsTheirContents) {
  const Region region = must(Region::create(64 * kGiB, {.reserve = false}));
  EXPECT_EQ(bytes_in_memory(region, 16 * kMiB), 0);
  region.data()[3 * kMiB] = std::byte{7};
  ASSERT_OK(region.commit(2 * kMiB, 6 * kMiB));
  EXPECT_EQ(bytes_in_memory(region, 16 * kMiB), 6 * kMiB);
  EXPECT_EQ(region.data()[3 * kMiB], std::byte{7});

  // The pages that the range only touches stay.
  region.data()[2 * kMiB - 1] = region.data()[6 * kMiB] = std::byte{9};
  const std::size_t before = bytes_in_memory(region, 16 * kMiB);
  region.release(2 * kMiB - 1, 4 * kMiB + 2);
  EXPECT_EQ(bytes_in_memory(region, 16 * kMiB), before - 4 * kMiB);
  EXPECT_EQ(region.data()[2 * kMiB - 1], std::byte{9});
  EXPECT_EQ(region.data()[3 * kMiB], std::byte{0});
  EXPECT_EQ(region.data()[6 * kMiB], std::byte{9});
  EXPECT_ERROR(region.commit(64 * kGiB, 1), Errc::kInvalidArgument);
}

TEST(SparseRegion, OneThatIsReservedReleasesNothing) {
  const Region region = must(Region::create(kMiB));
  region.data()[0] = std::byte{1};
  EXPECT_OK(region.commit(0, kMiB));
  region.release(0, kMiB);
  EXPECT_EQ(region.data()[0], std::byte{1});
}

class StagedHost : public testing::Test {
 protected:
  StagedHost() {
    stage("proc/meminfo",
          "MemTotal: 16777216 kB\nMemFree: 1 kB\nMemAvailable: 8388608 kB\nHugePages_Total: 0\n");
  }
  ~StagedHost() override { rocketnet::internal::set_host_memory_root(""); }

  void stage(const std::string& name, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root_.path(name)).parent_path());
    root_.write(name, text);
    rocketnet::internal::set_host_memory_root(root_.path());
  }

  TempDir root_;
};

TEST_F(StagedHost, TheTightestCgroupAboveTheProcessCounts) {
  EXPECT_EQ(rocketnet::host_memory().total_bytes, 16 * kGiB);
  EXPECT_EQ(rocketnet::host_memory().available_bytes, 8 * kGiB - 512 * kMiB);

  stage("proc/self/cgroup", "0::/outer/inner\n");
  stage("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  stage("sys/fs/cgroup/outer/memory.max", std::to_string(kGiB));
  stage("sys/fs/cgroup/outer/memory.current", std::to_string(900 * kMiB));
  stage("sys/fs/cgroup/outer/memory.stat",
        fmt::format("anon 5\ninactive_file {}\nactive_file {}\n", 300 * kMiB, 100 * kMiB));
  EXPECT_EQ(rocketnet::host_memory().total_bytes, kGiB);
  EXPECT_EQ(rocketnet::host_memory().available_bytes, (1024 - 500 - 64) * kMiB);

  stage("sys/fs/cgroup/outer/inner/memory.high", std::to_string(512 * kMiB));
  stage("sys/fs/cgroup/outer/inner/memory.current", std::to_string(400 * kMiB));
  stage("sys/fs/cgroup/outer/inner/memory.stat", fmt::format("slab_reclaimable {}\n", 100 * kMiB));
  EXPECT_EQ(rocketnet::host_memory().total_bytes, 512 * kMiB);
  EXPECT_EQ(rocketnet::host_memory().available_bytes, (512 - 300 - 32) * kMiB);
}

TEST_F(StagedHost, AContainerOfTheFirstCgroupVersionHasItsLimitAtTheTop) {
  stage("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n0::/\n");
  stage("sys/fs/cgroup/memory/memory.limit_in_bytes", std::to_string(256 * kMiB));
  stage("sys/fs/cgroup/memory/memory.usage_in_bytes", std::to_string(236 * kMiB));
  EXPECT_EQ(rocketnet::host_memory().total_bytes, 256 * kMiB);

  const Region region = must(Region::create(kGiB, {.reserve = false}));
  EXPECT_ERROR(region.commit(0, 6 * kMiB), Errc::kNoMemory, "cgroup");
  EXPECT_EQ(bytes_in_memory(region, 8 * kMiB), 0);
  EXPECT_OK(region.commit(0, 4 * kMiB));
}

TEST_F(StagedHost, TheDefaultLimitIsAShareOfItUnlessItMustBeCommitted) {
  if (rlimit space{}; ::getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY) {
    GTEST_SKIP() << "the limit on address space lowers the default";
  }
  EXPECT_EQ(memory_limit({.listen = {"shm://a"}}), 8 * kGiB);
  EXPECT_EQ(memory_limit({.listen = {"shm://a"}, .memory_bytes = kMiB}), kMiB);
  EXPECT_EQ(memory_limit({.listen = {"shm://a"}, .cluster = {.etcd = {"127.0.0.1:1"}}}), 4 * kGiB);
  EXPECT_EQ(memory_limit({.listen = {"shm://a", "tcp://127.0.0.1:1|rdma://127.0.0.1:1"}}),
            256 * kMiB);
  EXPECT_EQ(memory_limit({.listen = {"shm://a"}, .huge_pages = true}), 256 * kMiB);
  stage("proc/meminfo", "MemTotal: 1073741824 kB\n");
  EXPECT_EQ(memory_limit({.listen = {"shm://a"}, .threads = 2}), 2 * kMaxNodeBytes);
}

}  // namespace
}  // namespace nessie::test
