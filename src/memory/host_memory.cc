#include "memory/host_memory.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <optional>

#include "base/fork.h"

namespace rocketnet {
namespace internal {
namespace {

/// The names of a cgroup's files, which differ between the two versions of the interface.
struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* throttle;  ///< A limit past which the group is only slowed, though to a crawl.
  const char* usage;
  const char* prefix;  ///< Of the lines in memory.stat that count the groups below it too.
};
constexpr CgroupFiles kCgroupV1{"/sys/fs/cgroup/memory", "/memory.limit_in_bytes", nullptr,
                                "/memory.usage_in_bytes", "total_"};
constexpr CgroupFiles kCgroupV2{"/sys/fs/cgroup", "/memory.max", "/memory.high", "/memory.current",
                                ""};

struct HostMemoryCache {
  std::string root;
  HostMemory memory;
  Clock::time_point valid_until;
};

HostMemoryCache& host_memory_cache() {
  static auto* const cache = new HostMemoryCache;  // Never destroyed: threads may outlive `main`.
  return *cache;
}

std::optional<std::size_t> number_in_file(const std::string& path) {
  std::size_t number = 0;
  if (std::ifstream(path) >> number) return number;
  return std::nullopt;
}

/// The number on the line that starts with `name`.
std::optional<std::size_t> field_in_file(const std::string& path, const std::string& name) {
  std::ifstream file(path);
  std::size_t number = 0;
  for (std::string word; file >> word >> number;) {
    if (word == name) return number;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return std::nullopt;
}

// A container may see its own group at the mount's top, so the folders that are missing are
// skipped.
void apply_cgroup_limits(const std::string& root, const CgroupFiles& files, std::string group,
                         HostMemory& memory) {
  for (;; group.resize(group.rfind('/'))) {
    const std::string folder = root + files.mount + group;
    std::size_t limit = number_in_file(folder + files.limit).value_or(SIZE_MAX);
    if (files.throttle != nullptr) {
      limit = std::min(limit, number_in_file(folder + files.throttle).value_or(SIZE_MAX));
    }
    if (limit < SIZE_MAX / 4) {
      std::size_t used = number_in_file(folder + files.usage).value_or(0);
      // The kernel drops cached files and their names before it kills anything.
      for (const char* const list : {"active_file", "inactive_file", "slab_reclaimable"}) {
        const auto cached =
            field_in_file(folder + "/memory.stat", std::string(files.prefix) + list);
        used -= std::min(used, cached.value_or(0));
      }
      memory.total_bytes = std::min(memory.total_bytes, limit);
      memory.available_bytes = std::min(memory.available_bytes, limit - std::min(limit, used));
    }
    if (group.find('/') == std::string::npos) return;
  }
}

/// The caller holds the cache's mutex.
HostMemory& current_host_memory() {
  constexpr Duration kValidFor = std::chrono::milliseconds(20);
  HostMemoryCache& cache = host_memory_cache();
  if (const auto now = Clock::now(); now >= cache.valid_until) {
    cache.memory = read_host_memory(cache.root);
    cache.valid_until = now + kValidFor;
  }
  return cache.memory;
}

}  // namespace

HostMemory read_host_memory(const std::string& root) {
  const auto meminfo = [&](const char* name) {
    const auto kibibytes = field_in_file(root + "/proc/meminfo", name);
    return kibibytes ? *kibibytes * kKiB : SIZE_MAX;
  };
  HostMemory memory{meminfo("MemTotal:"), meminfo("MemAvailable:")};
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::string group = line.substr(std::min(line.find('/'), line.size()));
    if (line.starts_with("0::")) apply_cgroup_limits(root, kCgroupV2, group, memory);
    if (line.find(":memory:") != std::string::npos) {
      apply_cgroup_limits(root, kCgroupV1, group, memory);
    }
  }
  // Heaps, stacks and sockets grow without asking, so some memory is left for them.
  const std::size_t margin = std::clamp(memory.total_bytes / 16, 8 * kMiB, 512 * kMiB);
  memory.available_bytes -= std::min(memory.available_bytes, margin);
  return memory;
}

bool draw_host_memory(std::size_t bytes) {
  const std::lock_guard lock(process_mutex<HostMemoryCache>());
  HostMemory& memory = current_host_memory();
  if (memory.available_bytes < bytes) return false;
  memory.available_bytes -= bytes;
  return true;
}

void set_host_memory_root(std::string root) {
  const std::lock_guard lock(process_mutex<HostMemoryCache>());
  host_memory_cache() = {std::move(root), {}, {}};
}

}  // namespace internal

HostMemory host_memory() {
  const std::lock_guard lock(internal::process_mutex<internal::HostMemoryCache>());
  return internal::current_host_memory();
}

}  // namespace rocketnet
