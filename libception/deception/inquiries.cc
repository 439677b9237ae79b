#include "deception/inquiries.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "deception/isolated.h"
#include "deception/relaxed.h"

namespace libception::shim {
namespace {

/// On others an open may ask a server, or drop the file from the cache, as FUSE does.
bool opens_freely(int descriptor) {
  constexpr std::uint32_t kZfsMagic = 0x2fc12fc1;
  constexpr std::array<std::uint32_t, 4> kLocal{BTRFS_SUPER_MAGIC, kZfsMagic, OVERLAYFS_SUPER_MAGIC,
                                                TMPFS_MAGIC};
  struct statfs system {};
  struct stat about {};
  if (::syscall(SYS_fstatfs, descriptor, &system) != 0) return false;
  const auto type = static_cast<std::uint32_t>(system.f_type);
  // The files of most local systems name their block device. So do those of some that FUSE serves.
  return std::ranges::count(kLocal, type) > 0 ||
         (type != FUSE_SUPER_MAGIC && look_at(descriptor, about) && major(about.st_dev) != 0);
}

bool says_it_does_not_rotate(dev_t device) {
  // A partition has no queue of its own.
  for (const char* const way : {"/queue/rotational", "/../queue/rotational"}) {
    const OwnFile file(Path("/sys/dev/block/", major(device), ":", minor(device), way).get());
    std::array<char, 1> digit;
    if (file) return file.read(digit) == "0";
  }
  return false;
}

/// Each is a device number above two bits: that the answer is known, and the answer.
constinit std::array<Relaxed<std::uint64_t>, 61> answers{};

}  // namespace

bool holds_lock(int descriptor) {
  std::array<char, 256> room;  // Four short lines come before the locks.
  const OwnFile description(Path("/proc/thread-self/fdinfo/", descriptor).get());
  return description.read(room).find("\nlock:") != std::string_view::npos;
}

OwnFile reopen(int descriptor) {
  const Path link("/proc/thread-self/fd/", descriptor);
  if (opens_freely(descriptor)) {
    const long flags = ::syscall(SYS_fcntl, descriptor, F_GETFL);
    if (OwnFile file(link.get(), static_cast<int>(flags & O_NOATIME)); file) return file;
  }
  return OwnFile(link.get(), O_PATH);
}

bool is_solid_state(dev_t device, Permit& permit) {
  Relaxed<std::uint64_t>& answer = answers[device % answers.size()];
  const std::uint64_t known = std::uint64_t{device} << 2 | 2;
  if ((answer.get() & ~std::uint64_t{1}) != known && permit.take()) {
    unnoticed(kNoDescriptor,
              [&] { answer.set(known | (says_it_does_not_rotate(device) ? 1 : 0)); });
  }
  return answer.get() == (known | 1);
}

}  // namespace libception::shim
