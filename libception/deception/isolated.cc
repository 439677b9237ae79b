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

/// This is `clone`, by a name that sanitizers do not intercept. They would mistake it for `fork`.
extern "C" int __clone(int (*start)(void*), void* stack, int flags, void* argument, ...);

namespace libception::shim {
namespace {

constexpr long kStackBytes = 64 << 10;
constexpr int kThread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                        CLONE_SYSVSEM | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;

struct IsolatedWork {
  int kept;
  void (*work)(void*);
  void* context;
};

int thread_main(void* argument) {
  const IsolatedWork& isolated = *static_cast<IsolatedWork*>(argument);
  // The new table copies the old one only as far as `kept`.
  if (::syscall(SYS_close_range, isolated.kept + 1, ~0U, CLOSE_RANGE_UNSHARE) != 0) return 0;
  if (isolated.kept > 0) ::syscall(SYS_close_range, 0, isolated.kept - 1, 0);
  if (filters_are_unchanged(true)) isolated.work(isolated.context);
  // The caller resumes before an ending thread's files are closed, and may rely on its own close.
  ::syscall(SYS_close, isolated.kept);
  return 0;
}

void run_thread(IsolatedWork isolated, char* stack_top) {
  std::atomic<pid_t> running{0};  // The kernel sets it, and clears it when the thread has ended.
  const pid_t thread =
      __clone(thread_main, stack_top, kThread, &isolated, &running, nullptr, &running);
  if (thread < 0) return;
  while (running.load() != 0) ::syscall(SYS_futex, &running, FUTEX_WAIT, thread, nullptr);
  // The thread is counted a moment longer, and `unshare` and `setns` refuse a process with two.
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

bool is_observable(int descriptor) {
  if (__libc_single_threaded == 0) return true;
  if (descriptor == kNoDescriptor) return false;
  // An open-file lock query also finds the process's own `fcntl` locks.
  struct flock lock {};
  lock.l_type = F_WRLCK;
  return ::syscall(SYS_fcntl, descriptor, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

}  // namespace libception::shim
