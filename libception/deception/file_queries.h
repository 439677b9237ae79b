#pragma once

#include <sys/types.h>

#include "deception/raw_syscalls.h"
#include "deception/syscall_guard.h"

// The shim's queries of /proc and /sys. Where those are missing, it assumes the usual answer.

namespace libception::shim {

/// Whether a `flock`, a lease or an open-file lock is held through `descriptor`. Call it within
/// `run_unobserved`.
[[nodiscard]] bool holds_lock(int descriptor);

/// Opens the same file again, so that its recipient shares no lock with the program. Where opening
/// is costly or not allowed, it uses O_PATH. Call it within `run_unobserved`.
[[nodiscard]] RawFile reopen(int descriptor);

/// Whether the device says that it does not rotate. The answer is cached.
[[nodiscard]] bool is_solid_state(dev_t device, SyscallGuard& guard);

}  // namespace libception::shim
