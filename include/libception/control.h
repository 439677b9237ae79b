#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "libception/reception.h"
#include "rocketnet/doctor.h"
#include "rocketnet/metrics.h"
#include "rocketnet/result.h"

// Calls that find, query and start a Reception. Each blocks for a few seconds at most.

namespace libception {

/// One device's figures since Reception started. docs/libception.md defines each.
struct Counters {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t small_reads = 0;
  std::uint64_t windows = 0;
  std::uint64_t early_windows = 0;
  std::uint64_t evictions = 0;
  std::uint64_t fetched_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t wasted_bytes = 0;
  std::uint64_t streams = 0;
  std::uint64_t queued = 0;
  std::uint64_t reading = 0;
  std::uint64_t most_queued = 0;
  std::uint64_t wait_p50_us = 0;
  std::uint64_t wait_p99_us = 0;
  std::uint64_t read_p50_us = 0;
  std::uint64_t read_p99_us = 0;
};

struct DeviceStats {
  std::string name;
  Counters counters;
};

struct Stats {
  Mode mode = Mode::kBoth;
  std::uint64_t ignored = 0;  ///< Calls about files that a filter or a rule leaves alone.
  std::uint64_t refused = 0;  ///< Calls that were invalid, or over a limit.
  std::vector<DeviceStats> devices;
};

/// Returns the socket that a shim in this environment would use.
[[nodiscard]] std::string default_socket();

/// Returns that socket if a Reception is there, or else the caller's only private one.
/// Errors: kNotFound, kInvalidArgument (there are several private ones).
[[nodiscard]] rocketnet::Result<std::string> find_reception();

/// Whether a shim of this user's would be served there now. It never waits.
[[nodiscard]] bool is_serving(const std::string& socket);

/// Fetches a Reception's figures. Errors: kNotFound, kDenied, kTimeout (it is stopped), kProtocol.
[[nodiscard]] rocketnet::Result<Stats> read_stats(const std::string& socket);

void add_metrics(rocketnet::Metrics& metrics, const Stats& stats);

/// Succeeds if it answers a call, and shims can see that it does. Errors: those of `read_stats`,
/// kSystem.
[[nodiscard]] rocketnet::Result<void> check_health(const std::string& socket);

/// Changes the mode, which only root and Reception's user may. Errors: those of `read_stats`.
[[nodiscard]] rocketnet::Result<void> set_mode(const std::string& socket, Mode mode);

/// Reports whether Libception is active on this host, and whether it can help the disks under
/// `paths` (every disk, if there are none).
[[nodiscard]] std::vector<rocketnet::Finding> examine(const std::string& socket,
                                                      const std::vector<std::string>& paths);

/// Returns the absolute path of libdeception.so, found from the running program's. Errors: kSystem.
[[nodiscard]] rocketnet::Result<std::string> find_shim();

/// Finds out, in a child process, whether this process's seccomp filters would kill a program for
/// the shim's system calls. If not, it tells the shim so through the environment; untold, a shim
/// does nothing under a filter. Call it before starting any thread.
/// Errors: kDenied (they would, or /proc does not tell), those of `find_shim`.
[[nodiscard]] rocketnet::Result<void> approve_seccomp_filters();

/// Sets this process's environment so that the program it becomes by `exec` has the shim and
/// calls `socket`. Errors: those of `find_shim`, kInvalidArgument.
[[nodiscard]] rocketnet::Result<void> preload_for(const std::string& socket);

/// Does the same for a shim that prefetches by itself. It uses only `window` and `solid_state`.
[[nodiscard]] rocketnet::Result<void> preload_alone(const Options& options);

/// Starts a Reception that is nobody's child, and returns its socket. It ends, and removes its
/// files, after this process and all others that use it. Call it before starting any thread.
[[nodiscard]] rocketnet::Result<std::string> start_private_reception(const Options& options);

}  // namespace libception
