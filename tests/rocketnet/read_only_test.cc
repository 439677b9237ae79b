// What a shm:// peer can do to a region when it goes round the library.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>

#include "memory/memory.h"
#include "pair.h"
#include "support/process.h"

namespace rocket::test {
namespace {

class SharedMapping : public ConnectedTest {
 protected:
  /// Lends a region for reading, and returns where the client has mapped it.
  std::byte* lend_for_reading(std::size_t bytes, const RegionOptions& options = {}) {
    const RemoteRegion remote = lend(bytes, Access::kRead, options);
    std::string word(1, '-');
    must(perform(Op::read(writable(word), remote.at(0))));
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find(" r--s ") != std::string::npos &&
          line.find("rocket-region") != std::string::npos) {
        return reinterpret_cast<std::byte*>(
            std::stoull(line, nullptr, 16));  // NOLINT(*-int-to-ptr)
      }
    }
    throw std::runtime_error("the client has no mapping");
  }
};
ROCKET_TEST_ON(SharedMapping, "shm");

TEST_P(SharedMapping, AReaderCannotMakeItWritableThoughAnotherPeerWrites) {
  std::byte* const mapped = lend_for_reading(4096, {.reserve = false});
  EXPECT_NE(::mprotect(mapped, 4096, PROT_READ | PROT_WRITE), 0);
  EXPECT_NE(::madvise(mapped, 4096, MADV_REMOVE), 0);

  Peer near;
  Peer far;
  join(near, far);
  ASSERT_OK(
      perform(near, Op::write(bytes_of("peer"), must(far->expose(region, Access::kAll)).at(0))));
  EXPECT_EQ(text_of({mapped, 4}), "peer");
  fill(region, "own!");
  EXPECT_EQ(text_of({mapped, 4}), "own!");
  region.release(0, region.size());
  EXPECT_EQ(text_of({mapped, 4}), std::string(4, '\0'));
}

/// Prints each way in which `file` can be changed, through itself or by opening it again.
void print_ways_to_write(const internal::Fd& file) {
  const std::string path = fmt::format("/proc/self/fd/{}", file.get());
  const auto try_through = [](int descriptor, std::string_view how) {
    if (::pwrite(descriptor, "x", 1, 0) == 1) fmt::print("write {}\n", how);
    if (::mmap(nullptr, 4096, PROT_WRITE, MAP_SHARED, descriptor, 0) != MAP_FAILED) {
      fmt::print("map {}\n", how);
    }
    if (::fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096) == 0) {
      fmt::print("punch {}\n", how);
    }
  };
  try_through(file.get(), "as lent");
  try_through(::open(path.c_str(), O_RDWR | O_CLOEXEC), "reopened");
  if (::fchmod(file.get(), 0666) == 0)
    try_through(::open(path.c_str(), O_RDWR | O_CLOEXEC), "after chmod");
}

/// Makes a region, and tries its read-only descriptor as the same user or as another.
ROCKET_ROLE(read_only_borrower) {
  constexpr uid_t kNobody = 65534;
  const auto memory =
      must(internal::Memory::create(4096, {.read_only_to_peers = arguments.at(0) == "sealed"}));
  const internal::Fd file = must(internal::reopen_read_only(memory->file()));
  if (arguments.at(1) == "other" && ::seteuid(kNobody) != 0) return 2;
  print_ways_to_write(file);
  std::_Exit(0);  // The leak checker cannot inspect a process that has changed its user.
}

TEST(ReadOnlyDescriptor, OnlyTheOwnersUserGetsRoundItAndNobodyRoundASeal) {
  const auto ways = [](const char* region, const char* user) {
    const Outcome outcome = run(role("read_only_borrower", {region, user}));
    return outcome.status == 0 ? outcome.output : "no such user";
  };
  EXPECT_CONTAINS(ways("plain", "same"), "write after chmod\nmap after chmod\npunch after chmod");
  EXPECT_EQ(ways("plain", "same").find("as lent"), std::string::npos);
  EXPECT_EQ(ways("sealed", "same"), "");
  if (::geteuid() == 0) {
    EXPECT_EQ(ways("plain", "other"), "");
  }
}

TEST_P(SharedMapping, ASealedRegionIsLentOnlyForReadingAndItsOwnerStillWrites) {
  const std::byte* const mapped =
      lend_for_reading(4 * kMiB, {.reserve = false, .read_only_to_peers = true});
  EXPECT_ERROR(server->expose(region, Access::kAll), Errc::kInvalidArgument, "Access::kRead");
  ASSERT_OK(region.commit(0, region.size()));
  fill(region, "own");
  EXPECT_EQ(text_of({mapped, 3}), "own");
  region.release(0, region.size());
  EXPECT_EQ(text_of({mapped, 3}), std::string(3, '\0'));
}

TEST_P(SharedMapping, ARenewedRegionKeepsItsContentsAndShowsAnOldMappingNothingNew) {
  const std::string data = random_bytes(3 * kMiB);
  for (const RegionOptions& options :
       {RegionOptions{.mirrored = true}, RegionOptions{.reserve = false},
        RegionOptions{.read_only_to_peers = true}}) {
    region = must(Region::create(8 * kMiB, options));
    const auto memory = internal::Memory::holding(region.bytes());
    const auto kept =
        must(internal::Mapping::create(must(internal::reopen_read_only(memory->file())),
                                       {.bytes = region.size(), .writable = false}));
    fill(region, "old");
    std::memcpy(region.data() + 4 * kMiB + 5, data.data(), data.size());
    ASSERT_EQ(text_of({kept.data(), 3}), "old");

    ASSERT_OK(region.renew());
    EXPECT_EQ(text_at(region, 0, 3), "old");
    EXPECT_TRUE(text_at(region, 4 * kMiB + 5, data.size()) == data);
    struct stat status {};
    ASSERT_EQ(::fstat(memory->file().get(), &status), 0);
    EXPECT_EQ(status.st_blocks * S_BLKSIZE >= status.st_size, options.reserve);

    fill(region, "new");
    EXPECT_EQ(text_of({kept.data(), 3}), options.read_only_to_peers ? "old" : std::string(3, '\0'));
    EXPECT_EQ(text_at(region, options.mirrored ? region.size() : 0, 3), "new");
    std::string copy(3, '-');
    ASSERT_OK(perform(Op::read(writable(copy), must(server->expose(region, Access::kRead)).at(0))));
    EXPECT_EQ(copy, "new");
  }
  EXPECT_ERROR(Region().renew(), Errc::kInvalidArgument);
}

}  // namespace
}  // namespace rocket::test
