#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "rocketnet/connection.h"
#include "rocketnet/export.h"
#include "rocketnet/options.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

namespace rocketnet {
class Poller;
class Worker;
namespace internal {
class ListenerImpl;
class Reactor;
}  // namespace internal

/// Accepts connections until destroyed; those already accepted live on.
/// Use and destroy it on its worker's thread.
class ROCKET_EXPORT Listener {
 public:
  Listener() = default;
  explicit Listener(std::shared_ptr<internal::ListenerImpl> impl) : impl_(std::move(impl)) {}
  Listener(Listener&&) noexcept = default;
  Listener& operator=(Listener&&) noexcept = default;

  /// The alternative that was taken, with the real port in place of 0.
  [[nodiscard]] const std::string& address() const;

  /// Registers `region` with the listener's RDMA cards now, and for as long as the region lives, so
  /// that exposing it with `access` never stalls a worker. It takes time in proportion to the size.
  /// Other transports have nothing to do. Errors: kInvalidArgument, kNoMemory.
  [[nodiscard]] Result<void> pin(const Region& region, Access access);

  /// From now on `worker`, which must outlive the listener, takes its turn at new callers. Their
  /// connections belong to it, and `on_accept` runs on its thread.
  void share_with(Worker& worker, std::function<void(Connection)> on_accept);

 private:
  std::shared_ptr<internal::ListenerImpl> impl_;
};

/// An event loop and the connections on it.
///
/// One thread at a time drives it and uses its connections, without locks. Only `submit` and
/// `wake` may be called from other threads. Destroying it closes its connections.
///
/// A child of `fork` makes its own. There an inherited worker and its connections fail every call
/// with kInvalidArgument, which `poll` and `arm` throw, and destroying them leaves the parent's be.
class ROCKET_EXPORT Worker {
 public:
  /// Throws `Exception` if the process is out of descriptors.
  explicit Worker(const WorkerOptions& options = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Listens on the first alternative of `address` that works. `on_accept` is given each caller
  /// that passes the handshake. Errors: kInvalidArgument, kExists, kUnsupported, kDenied.
  [[nodiscard]] Result<Listener> listen(std::string_view address,
                                        std::function<void(Connection)> on_accept,
                                        const ListenOptions& options = {});

  /// Connects to the first alternative of `address` that works, polling meanwhile. Errors:
  /// kInvalidArgument, kRefused, kTimeout, kDenied, kProtocol, kUnsupported, kLimit, kDeadlock.
  [[nodiscard]] Result<Connection> connect(std::string_view address,
                                           const ConnectOptions& options = {});

  /// The same without waiting, except to resolve a host name. `done` runs in a later `poll`.
  void connect(std::string_view address, const ConnectOptions& options,
               std::function<void(Result<Connection>)> done);

  /// Sends what was posted and handles a bounded amount of work, waiting up to `timeout` for
  /// some. Returns the number of events. Must not be called from a handler.
  std::size_t poll(Duration timeout = {});

  /// Polls until `done` returns true. Errors: kTimeout, kDeadlock (inside a handler).
  [[nodiscard]] Result<void> poll_until(const std::function<bool()>& done, Duration timeout);

  /// For another event loop: `poll` until `arm` returns true, then wait for `descriptor` to be
  /// readable, and start again.
  [[nodiscard]] bool arm();
  [[nodiscard]] int descriptor() const;

  /// Runs `task` in a later `poll`. Errors: kWouldBlock (65,536 are waiting).
  [[nodiscard]] Result<void> submit(std::function<void()> task);

  /// Makes the current or next `poll` return.
  void wake();

  /// The clock that this worker's timers and timeouts follow: `Clock`, except in a simulation.
  [[nodiscard]] Clock::time_point now() const {
    return environment_ == nullptr ? Clock::now() : simulated_now();
  }
  /// `now` plus `timeout`, saturating.
  [[nodiscard]] Clock::time_point deadline_after(Duration timeout) const;
  /// For a generator or an identity. Except in a simulation, it costs a system call.
  [[nodiscard]] std::uint64_t random_seed();
  /// Null except in a simulation.
  [[nodiscard]] internal::Environment* environment() const { return environment_; }

 private:
  friend class Listener;
  friend class Poller;
  friend class Timer;
  friend class Watch;

  [[nodiscard]] Clock::time_point simulated_now() const;

  std::shared_ptr<internal::Reactor> reactor_;
  internal::Environment* environment_;
};

}  // namespace rocketnet
