#pragma once

#include <cstddef>
#include <string>

#include "rocketnet/region.h"

namespace rocketnet::internal {

/// Reads `proc/meminfo`, and the limits of this process's cgroup and those above it, under `root`.
/// What cannot be read sets no bound.
[[nodiscard]] HostMemory read_host_memory(const std::string& root);

/// Takes `bytes` from what `host_memory` calls available, unless that is less.
[[nodiscard]] bool draw_host_memory(std::size_t bytes);

/// Makes `host_memory` read under `root` from now on, so that a test can stage a shortage.
void set_host_memory_root(std::string root);

}  // namespace rocketnet::internal
