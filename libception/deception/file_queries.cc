#include "deception/file_queries.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "deception/isolated.h"
#include "deception/relaxed_atomic.h"

namespace libception::shim {
namespace {

/// Whether opening is cheap. Elsewhere it may ask a server, or drop the file's cache, as FUSE does.
bool opens_freely(int descriptor) {
  constexpr std::uint32_t kZfsMagic = 0x2fc12fc1;
  constexpr std::array<std::uint32_t, 4> kLocal{BTRFS_SUPER_MAGIC, kZfsMagic, OVERLAYFS_SUPER_MAGIC,
                                                TMPFS_MAGIC};
  struct statfs system {};
  struct stat info {};
  if (::syscall(SYS_fstatfs, descriptor, &system) != 0) return false;
  const auto type = static_cast<std::uint32_t>(system.f_type);
  // Files of most local file systems name their block device, but so do some that FUSE serves.
  return std::ranges::count(kLocal, type) > 0 ||
         (type != FUSE_SUPER_MAGIC && raw_stat(descriptor, info) && major(info.st_dev) != 0);
}

bool says_it_does_not_rotate(dev_t device) {
  // A partition has no queue of its own.
  for (const char* const suffix : {"/queue/rotational", "/../queue/rotational"}) {
    const RawFile file(
        PathBuilder("/sys/dev/block/", major(device), ":", minor(device), suffix).get());
    std::array<char, 1> digit;
    if (file) return file.read(digit) == "0";
  }
  return false;
}

/// The cache of `is_solid_state`. Each word is a device number, a valid bit and the answer.
constinit std::array<RelaxedAtomic<std::uint64_t>, 61> solid_state_cache{};

}  // namespace

bool holds_lock(int descriptor) {
  std::array<char, 256> room;  // Four short lines come before the locks.
  const RawFile description(PathBuilder("/proc/thread-self/fdinfo/", descriptor).get());
  return description.read(room).find("\nlock:") != std::string_view::npos;
}

RawFile reopen(int descriptor) {
  const PathBuilder link("/proc/thread-self/fd/", descriptor);
  if (opens_freely(descriptor)) {
    const long flags = ::syscall(SYS_fcntl, descriptor, F_GETFL);
    if (RawFile file(link.get(), static_cast<int>(flags & O_NOATIME)); file) return file;
  }
  return RawFile(link.get(), O_PATH);
}

bool is_solid_state(dev_t device, SyscallGuard& guard) {
  RelaxedAtomic<std::uint64_t>& entry = solid_state_cache[device % solid_state_cache.size()];
  const std::uint64_t known = std::uint64_t{device} << 2 | 2;
  if ((entry.get() & ~std::uint64_t{1}) != known && guard.try_acquire()) {
    run_unobserved(kNoDescriptor,
                   [&] { entry.set(known | (says_it_does_not_rotate(device) ? 1 : 0)); });
  }
  return entry.get() == (known | 1);
}

}  // namespace libception::shim
