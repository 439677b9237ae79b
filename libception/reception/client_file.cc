#include "reception/client_file.h"

#include <fmt/core.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <array>

#include "common/page_cache.h"

namespace libception {
namespace {

const std::uint64_t kPage = ::sysconf(_SC_PAGESIZE);
/// The limit on a file's size, which leaves room to round any offset up and to look beyond the end.
constexpr std::uint64_t kLargestFile = std::uint64_t{1} << 62;

bool only_names_a_file(const Fd& descriptor) {
  return (::fcntl(descriptor.get(), F_GETFL) & O_PATH) != 0;
}

}  // namespace

std::shared_ptr<ClientFile> ClientFile::borrow(Fd& descriptor) {
  struct statx info {};
  // Without AT_STATX_DONT_SYNC, a network file system could keep us waiting for its server.
  if (::statx(descriptor.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
              STATX_TYPE | STATX_INO | STATX_SIZE, &info) != 0 ||
      !S_ISREG(info.stx_mode) || info.stx_size > kLargestFile ||
      !(only_reads_through_cache(descriptor.get()) || only_names_a_file(descriptor))) {
    return nullptr;
  }
  return std::make_shared<ClientFile>(std::move(descriptor),
                                      makedev(info.stx_dev_major, info.stx_dev_minor), info.stx_ino,
                                      info.stx_size);
}

ClientFile::ClientFile(Fd descriptor, dev_t device, std::uint64_t inode, std::uint64_t size)
    : descriptor_(std::move(descriptor)), device_(device), inode_(inode), size_(size) {}

std::string ClientFile::path() const {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", descriptor_.get()), ignored);
}

bool ClientFile::is_readable() const { return !only_names_a_file(descriptor_); }

bool ClientFile::lives_in_memory() const {
  if (::fcntl(descriptor_.get(), F_GET_SEALS) >= 0) return true;
  // The kernel's own files may be hardware, which a read must not touch unasked.
  struct statfs system {};
  return ::fstatfs(descriptor_.get(), &system) == 0 &&
         (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC ||
          system.f_type == DEBUGFS_MAGIC || system.f_type == TMPFS_MAGIC ||
          system.f_type == HUGETLBFS_MAGIC);
}

bool ClientFile::holds_lock() const {
  const std::string description = read_text(fmt::format("/proc/self/fdinfo/{}", descriptor_.get()));
  return description.find("\nlock:") != std::string::npos;
}

std::optional<std::uint64_t> ClientFile::resident_up_to(Range range) const {
  std::array<unsigned char, 1024> pages;
  for (std::uint64_t at = round_down(range.begin, kPage); at < range.end;) {
    const std::uint64_t length = std::min(round_up(range.end, kPage) - at, pages.size() * kPage);
    void* const view =
        ::mmap(nullptr, length, PROT_NONE, MAP_SHARED, descriptor_.get(), static_cast<off_t>(at));
    if (view == MAP_FAILED) return std::nullopt;
    const bool told = ::mincore(view, length, pages.data()) == 0;
    ::munmap(view, length);
    if (!told) return std::nullopt;
    for (std::size_t page = 0; page < length / kPage; ++page, at += kPage) {
      if ((pages[page] & 1) == 0) return std::max(at, range.begin);
    }
  }
  return range.end;
}

Residency::ProbeCost ClientFile::probe_cost() {
  if (!mincore_is_honest_) {
    // To a user who may not write the file, `mincore` calls every page resident, even past the end.
    const std::uint64_t nowhere = round_up(size_, kPage) + rocketnet::kGiB;
    mincore_is_honest_ = resident_up_to({nowhere, nowhere + kPage}) == nowhere;
  }
  return *mincore_is_honest_ ? ProbeCost::kFree : ProbeCost::kSeek;
}

std::uint64_t ClientFile::cached_up_to(Range range) {
  if (probe_is_free()) return resident_up_to(range).value_or(range.begin);
  // Each granule is probed at its last byte, since a small read or a probe brings in its first.
  std::uint64_t at = range.begin;
  while (at < range.end) {
    const std::uint64_t next = std::min(range.end, round_down(at, kGranule) + kGranule);
    if (!readable_at_once(descriptor_.get(), next - 1)) break;
    at = next;
  }
  return at;
}

std::optional<std::uint64_t> ClientFile::position_of(Range range) const {
  alignas(fiemap) std::array<std::byte, sizeof(fiemap) + sizeof(fiemap_extent)> space{};
  auto* const map = reinterpret_cast<fiemap*>(space.data());
  map->fm_start = range.begin;
  map->fm_length = range.size();
  map->fm_extent_count = 1;
  if (::ioctl(descriptor_.get(), FS_IOC_FIEMAP, map) != 0 || map->fm_mapped_extents == 0) {
    return std::nullopt;
  }
  const fiemap_extent& extent = map->fm_extents[0];
  if ((extent.fe_flags & FIEMAP_EXTENT_UNKNOWN) != 0) return std::nullopt;
  return extent.fe_physical +
         (range.begin - std::min<std::uint64_t>(range.begin, extent.fe_logical));
}

void ClientFile::start_reading(Range range, std::uint64_t piece) const {
  advise(descriptor_.get(), range, piece);
}

void ClientFile::await(Range piece) const {
  char byte = 0;
  // A failure is left for the client's own read to find. The system call is raw, or a Reception
  // that has the shim preloaded would wait for itself.
  ::syscall(SYS_pread64, descriptor_.get(), &byte, 1, static_cast<off_t>(piece.end - 1));
}

}  // namespace libception
