#include "deception/isolated.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>

/// `clone`, by the name that sanitizers leave alone. They would take the thread for a process.
extern "C" int __clone(int (*start)(void*), void* stack, int flags, void* argument, ...);

namespace libception::shim {
namespace {

constexpr long kStackBytes = 64 << 10;
constexpr int kThread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                        CLONE_SYSVSEM | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;

struct Errand {
  int kept;
  void (*work)(void*);
  void* context;
};

int run_errand(void* argument) {
  const Errand& errand = *static_cast<Errand*>(argument);
  // The new table is a copy of the old one only as far as `kept`.
  if (::syscall(SYS_close_range, errand.kept + 1, ~0U, CLOSE_RANGE_UNSHARE) != 0) return 0;
  if (errand.kept > 0) ::syscall(SYS_close_range, 0, errand.kept - 1, 0);
  if (filters_are_unchanged(true)) errand.work(errand.context);
  // The caller goes on before an ending thread's files are closed, and may count on its own close.
  ::syscall(SYS_close, errand.kept);
  return 0;
}

void run_thread(Errand errand, char* stack_top) {
  std::atomic<pid_t> running{0};  // The kernel sets it, and clears it when the thread has ended.
  const pid_t thread =
      __clone(run_errand, stack_top, kThread, &errand, &running, nullptr, &running);
  if (thread < 0) return;
  while (running.load() != 0) ::syscall(SYS_futex, &running, FUTEX_WAIT, thread, nullptr);
  // It is counted for a moment longer, and `unshare` and `setns` refuse a process with two.
  for (int looks = 0; __libc_single_threaded != 0 && looks < 10'000; ++looks) {
    if (::syscall(SYS_tgkill, ::getpid(), thread, 0) != 0) break;
    ::sched_yield();
  }
}

}  // namespace

void run_isolated(int kept, void (*work)(void*), void* context) {
  if (!filters_are_unchanged(__libc_single_threaded != 0)) return;
  // The thread shares the caller's `errno` and frames, so no handler may run on either of them.
  const std::uint64_t all = ~std::uint64_t{0};
  std::uint64_t before = 0;
  if (::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof all) != 0) return;
  const long stack = ::syscall(SYS_mmap, nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0L);
  if (stack != -1) {
    run_thread({kept, work, context}, reinterpret_cast<char*>(stack + kStackBytes));
    ::syscall(SYS_munmap, stack, kStackBytes);
  }
  ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, nullptr, sizeof before);
}

bool would_notice(int descriptor) {
  if (__libc_single_threaded == 0) return true;
  if (descriptor == kNoDescriptor) return false;
  // Asked on behalf of the open file, this finds the process's own locks too.
  struct flock lock {};
  lock.l_type = F_WRLCK;
  return ::syscall(SYS_fcntl, descriptor, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

}  // namespace libception::shim
