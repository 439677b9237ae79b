#pragma once

#include <sys/types.h>

#include "deception/bare.h"
#include "deception/permit.h"

// What the shim finds out through /proc and /sys. Where those are missing, it assumes the usual.

namespace libception::shim {

/// Whether a `flock`, a lease or a lock of the open file is held through `descriptor`.
/// Call it within `unnoticed`.
[[nodiscard]] bool holds_lock(int descriptor);

/// The same file, opened anew, so that whoever is given it shares no lock with the program.
/// Where opening costs or is not allowed, it is only named, by O_PATH. Call it within `unnoticed`.
[[nodiscard]] OwnFile reopen(int descriptor);

/// Whether the device says that it does not rotate. The answer is remembered.
[[nodiscard]] bool is_solid_state(dev_t device, Permit& permit);

}  // namespace libception::shim
