#pragma once

#include "deception/syscall_guard.h"

// Ways to open descriptors without the program observing it. It could in two ways: its other
// threads would get higher numbers meanwhile, and closing any descriptor of a file releases all the
// process's `fcntl` locks on it. The caller of each must hold a `SyscallGuard`.

namespace libception::shim {

inline constexpr int kNoDescriptor = -1;

/// Runs `work` on a temporary thread whose private descriptor table holds only `kept`. The caller
/// waits with its signals blocked, as it would for a disk. libc does not know of the thread, so
/// `work` may not allocate, lock or be cancelled. If no thread can be made, or a seccomp filter has
/// been added, `work` is not run.
void run_isolated(int kept, void (*work)(void*), void* context);

template <class Work>
void run_isolated(int kept, Work work) {
  run_isolated(
      kept, [](void* context) { (*static_cast<Work*>(context))(); }, &work);
}

/// Whether the program could tell if this thread opened and closed the file of `descriptor`.
[[nodiscard]] bool is_observable(int descriptor);

/// Runs `work`, isolated only if need be. Of the program's files it may open only `descriptor`'s.
template <class Work>
void run_unobserved(int descriptor, Work work) {
  if (is_observable(descriptor)) return run_isolated(descriptor, work);
  if (filters_are_unchanged(true)) work();
}

}  // namespace libception::shim
