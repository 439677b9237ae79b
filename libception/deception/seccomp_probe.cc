// A probe that makes each system call that the shim ever adds, with the arguments that a filter
// could inspect. `libception run` calls it in a child, whose survival shows that the inherited
// seccomp filters will not kill the program. A test checks that no call is missing.

#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "common/page_cache.h"
#include "common/seccomp.h"
#include "deception/isolated.h"
#include "deception/raw_syscalls.h"
#include "deception/syscall_guard.h"

namespace libception::shim {
namespace {

/// An invalid descriptor. The filter decides before the kernel rejects it.
constexpr long kClosed = -1;

void try_files() {
  for (const int flags : {0, O_NOFOLLOW, O_NOATIME, O_PATH, O_DIRECTORY, O_DIRECTORY | O_NOATIME}) {
    const RawFile file("/", flags);
  }
  for (const long command : {F_GETFL, F_OFD_GETLK, F_DUPFD_CLOEXEC}) {
    ::syscall(SYS_fcntl, kClosed, command, 0L);
  }
  for (const long whence : {SEEK_SET, SEEK_CUR}) ::syscall(SYS_lseek, kClosed, 0L, whence);
  for (const long number : {SYS_read, SYS_fstat, SYS_fstatfs, SYS_getdents64, SYS_close}) {
    ::syscall(number, kClosed, nullptr, 0L);
  }
  for (const long flags : {AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH}) {
    ::syscall(SYS_newfstatat, AT_FDCWD, "", nullptr, flags);
  }
  ::syscall(SYS_readlinkat, AT_FDCWD, "", nullptr, 0L);
  ::syscall(SYS_flock, kClosed, LOCK_SH | LOCK_NB);
  advise(kClosed, {0, 1});
  readable_at_once(kClosed, 0);
}

void try_memory() {
  for (const long flags : {MAP_SHARED, MAP_SHARED | MAP_FIXED}) {
    ::syscall(SYS_mmap, nullptr, 0L, PROT_READ, flags, kClosed, 0L);
  }
  ::syscall(SYS_mmap, nullptr, 0L, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, kClosed, 0L);
  ::syscall(SYS_mmap, nullptr, 0L, PROT_READ | PROT_WRITE,
            MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, kClosed, 0L);
  ::syscall(SYS_munmap, nullptr, 0L);
  points_to_memory(nullptr);
}

void try_sockets() {
  const long socket =
      ::syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  ::syscall(SYS_connect, socket, nullptr, 0L);
  ::syscall(SYS_sendmsg, socket, nullptr, MSG_NOSIGNAL);
  ::syscall(SYS_recvfrom, socket, nullptr, 0L, MSG_DONTWAIT, nullptr, nullptr);
  timespec at_once{};
  ::syscall(SYS_ppoll, nullptr, 0L, &at_once, nullptr, 0L);
  ::syscall(SYS_close, socket);
}

/// Returns whether an isolated thread did its work. A filter may kill that thread alone.
bool try_threads() {
  ::syscall(SYS_prctl, PR_GET_SECCOMP, 0L, 0L, 0L, 0L);
  ::syscall(SYS_futex, nullptr, FUTEX_WAIT, 0L, nullptr);
  ::syscall(SYS_tgkill, ::getpid(), 0L, 0L);
  ::sched_yield();
  ::syscall(SYS_close_range, ~0U, ~0U, 0L);
  bool has_run = false;
  run_isolated(kNoDescriptor, [&] { has_run = true; });
  return has_run;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] bool libception_try_system_calls() {
  if (!accept_filters(count_seccomp_filters().value_or(0))) return false;
  try_files();
  try_memory();
  try_sockets();
  return try_threads();
}

}  // namespace libception::shim
