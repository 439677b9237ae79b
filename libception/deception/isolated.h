#pragma once

#include "deception/permit.h"

// Ways to open descriptors without the program's noticing. It could notice in two ways: its other
// threads would get higher numbers meanwhile, and closing any descriptor of a file releases all
// the `fcntl` locks that the process has on it. The caller of each must hold a `Permit`.

namespace libception::shim {

inline constexpr int kNoDescriptor = -1;

/// Runs `work` on a thread that lasts for this call and has a table of descriptors of its own,
/// with only `kept` in it. The caller waits with its signals blocked, as it would for a disk.
/// libc does not know of the thread, so `work` may not allocate, lock or be cancelled.
/// If no thread is to be had, or a seccomp filter has been added, `work` is not done.
void run_isolated(int kept, void (*work)(void*), void* context);

template <class Work>
void run_isolated(int kept, Work work) {
  run_isolated(
      kept, [](void* context) { (*static_cast<Work*>(context))(); }, &work);
}

/// Whether the program could tell if this thread opened and closed the file of `descriptor`.
[[nodiscard]] bool would_notice(int descriptor);

/// For `work` that opens none of the program's files but that of `descriptor`.
template <class Work>
void unnoticed(int descriptor, Work work) {
  if (would_notice(descriptor)) return run_isolated(descriptor, work);
  if (filters_are_unchanged(true)) work();
}

}  // namespace libception::shim
