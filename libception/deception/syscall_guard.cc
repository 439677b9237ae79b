#include "deception/syscall_guard.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/single_threaded.h>

#include <cerrno>

#include "common/protocol.h"
#include "common/seccomp.h"
#include "deception/raw_syscalls.h"

namespace libception::shim {
namespace {

/// The limit on waiting for guards. A holder releases within a tenth of a second unless a disk
/// delays it, but one that left a signal handler by `longjmp` never does.
constexpr std::int64_t kHolderTimeoutMs = 5000;

constinit unsigned accepted_filters = 0;
constinit long working_mark = -1;  // The address of the mapping that shows the shim is active.

}  // namespace

void SyscallGuard::wait_for_holders() {
  if (__libc_single_threaded != 0 || holders_.load() <= 0) return;
  // It spins, since this thread may already have a filter that forbids sleeping.
  const std::int64_t deadline_ms = coarse_now_ms() + kHolderTimeoutMs;
  while (holders_.load() > 0 && coarse_now_ms() < deadline_ms) {
  }
}

bool accept_filters(unsigned allowed) {
  const std::optional<unsigned> filters = count_seccomp_filters();
  accepted_filters = filters.value_or(0);
  return filters == 0U || filters == allowed;
}

void start_working(const char* shim_path) {
  ::pthread_atfork(nullptr, nullptr, SyscallGuard::forget_holders);
  const RawFile shim(shim_path);
  working_mark = ::syscall(SYS_mmap, nullptr, 1L, PROT_READ, MAP_SHARED, shim.get(), 0L);
  Phase expected = Phase::kStarting;
  phase.compare_exchange_strong(expected, Phase::kWorking);
}

void stop_working() {
  const int saved_errno = errno;
  {
    SyscallGuard guard;
    const bool may_unmap = guard.try_acquire() && filters_are_unchanged(false);
    if (phase.exchange(Phase::kStopped) == Phase::kWorking && may_unmap && working_mark != -1) {
      ::syscall(SYS_munmap, working_mark, 1L);
    }
  }
  SyscallGuard::wait_for_holders();
  errno = saved_errno;
}

bool filters_are_unchanged(bool may_open) {
  bool has_changed = false;
  if (accepted_filters == 0) {
    // A kernel without seccomp gives EINVAL. Any other failure comes from a filter.
    const long mode = ::syscall(SYS_prctl, PR_GET_SECCOMP, 0L, 0L, 0L, 0L);
    has_changed = mode > 0 || (mode < 0 && errno != EINVAL);
  } else if (may_open) {
    const std::optional<unsigned> filters = count_seccomp_filters();
    if (!filters) return false;  // This may be temporary, for lack of a descriptor.
    has_changed = *filters != accepted_filters;
  }
  if (has_changed) phase.store(Phase::kStopped);
  return !has_changed;
}

}  // namespace libception::shim
