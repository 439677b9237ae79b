#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "rocketbufs/types.h"
#include "rocketnet/config.h"
#include "rocketnet/export.h"
#include "rocketnet/options.h"

namespace rocketbufs {
namespace internal {
class LoopPool;
struct InternalAccess;
}  // namespace internal

struct Options {
  /// The number of workers, which share the connections. With none, the application calls
  /// `Runtime::poll`, and uses the runtime and all that is on it from one thread at a time.
  unsigned threads = 1;
  /// Worker i is pinned to `cpus[i % cpus.size()]`, if any are given.
  std::vector<unsigned> cpus{};
  /// The memory for all elastic rings, at least 128 KiB. A ring that does not fit waits its turn.
  std::size_t memory_budget = 512 * kMiB;
  /// An elastic ring is released after this long without a delivery.
  Duration idle_after = std::chrono::seconds(5);
  /// How long a call that takes no timeout may wait for room. More than 0.
  Duration block_timeout = std::chrono::seconds(30);
  /// How long closing waits for what is still on its way to the peer.
  Duration linger = std::chrono::seconds(2);
  /// How long to keep trying while a connection is refused.
  Duration retry_for = std::chrono::seconds(2);
  /// The limit on each listener's connections.
  std::size_t max_connections = 16384;
  rocketnet::WorkerOptions worker{};
  rocketnet::NetworkOptions network{};
};

/// Returns the largest delivery for which an elastic ring fits in a budget of so many bytes.
[[nodiscard]] ROCKET_EXPORT std::size_t largest_delivery_within(std::size_t budget_bytes);

/// Appends the settings that fill `options`, which must outlive them.
ROCKET_EXPORT void add_settings(rocketnet::Settings& settings, Options& options);

/// Reads those settings from a TOML file. Errors: kInvalidArgument.
[[nodiscard]] ROCKET_EXPORT Result<Options> load_options(const std::string& path);

/// The workers that move data and run callbacks. Copies share them, and they last as long as any
/// copy or any object that was made with one.
///
/// A connection's callbacks run one at a time, on its worker. With no threads, they run inside
/// `poll` and inside any call that waits. A callback may make any call, and may destroy its own
/// object. If it throws, its connection is closed with kAborted. If it waits for room, its
/// worker goes on moving data but runs no other callback, except those of the buffer's subscribers
/// and, if it has none, of listeners. If the caller is itself such a subscriber, the wait fails
/// with kDeadlock. A cycle that passes through a broker cannot be seen, and ends with kTimeout.
///
/// After `fork`, a runtime and all that is on it still belong to the parent. In the child their
/// calls fail with kInvalidArgument, or throw it if they return no error, and destroying them
/// does nothing. The child makes a runtime and connections of its own.
class ROCKET_EXPORT Runtime {
 public:
  /// Throws `rocketnet::Exception` for options that cannot work, or if a worker cannot be started.
  explicit Runtime(const Options& options = {});

  /// Returns the process's default runtime, which objects use when given none.
  [[nodiscard]] static Runtime shared();

  /// Without threads, sends what is queued and runs callbacks, waiting up to `timeout` for
  /// something to do. Returns how much it did. With threads, or in a callback, does nothing.
  std::size_t poll(Duration timeout = {}) const;

  /// Waits, polling if there are no threads, until `done` is true. It is tried after callbacks
  /// run and after `wake`. Errors: kTimeout, kDeadlock (in one of this runtime's callbacks).
  [[nodiscard]] Result<void> wait_until(const std::function<bool()>& done, Duration timeout) const;

  /// Makes `poll` return and `wait_until` check again. Any thread may call it.
  void wake() const;

  /// Waits until every worker has responded, which shows that none is stuck. Errors: kTimeout.
  [[nodiscard]] Result<void> ping(Duration timeout) const;

  /// Whether the caller is inside one of this runtime's callbacks.
  [[nodiscard]] bool in_callback() const;
  /// Returns the bytes of the memory budget that are in use.
  [[nodiscard]] std::size_t memory_used() const;
  /// Returns how long subscriptions have waited for a ring with none served, or 0 if none waits.
  [[nodiscard]] Duration memory_wait() const;
  /// Whether this process is a child of the one that made it.
  [[nodiscard]] bool is_inherited() const;
  [[nodiscard]] const Options& options() const;

 private:
  friend struct internal::InternalAccess;
  explicit Runtime(std::shared_ptr<internal::LoopPool> pool) : pool_(std::move(pool)) {}

  std::shared_ptr<internal::LoopPool> pool_;
};

}  // namespace rocketbufs
