#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "rocketbufs/runtime.h"
#include "rocketbufs/types.h"
#include "rocketnet/export.h"
#include "rocketnet/rights.h"

namespace rocketbufs {
namespace internal {
struct ConnectionHandle;
}

/// The transport for an address that has no scheme, such as "10.0.0.1:7000".
enum class Protocol { kTcp, kRdma, kShm };

/// A connection, which can carry one `rIn` and one `rOut` at each end.
///
/// Copies share it. It closes when the last copy, and the last `rIn` or `rOut` that uses it, is
/// gone. Any thread may use it.
class ROCKET_EXPORT Connection {
 public:
  /// Connects. `tag` tells the listener who is calling.
  /// Errors: those of `rocketnet::Worker::connect`.
  [[nodiscard]] static Result<Connection> open(std::string_view address,
                                               const Runtime& runtime = Runtime::shared(),
                                               std::string_view tag = {});

  /// These are `open`, but throw `rocketnet::Exception`.
  explicit Connection(std::string_view address, std::string_view tag = {});
  Connection(std::string_view address, const Runtime& runtime, std::string_view tag = {});
  Connection(std::string_view address, Protocol protocol, std::string_view tag = {});

  /// Closes the connection for every holder. The peer-lost callbacks at both ends are given `why`.
  /// With kClosed, what has been delivered is sent first; if the peer has not made room for it
  /// within `Options::linger`, they are given kTimeout instead.
  void close(const Error& why = Error(Errc::kClosed, "the connection was closed")) const;

  /// Sends queued control messages now. Only a long callback needs it, as they wait for its end.
  void flush() const;
  /// Returns the control bytes that the peer is not known to have read. It confirms each 512 KiB.
  [[nodiscard]] std::size_t unread_control_bytes() const;
  /// Whether the peer's worker has not answered for `NetworkOptions::stall_after`.
  [[nodiscard]] bool stalled() const;

  /// Returns why the connection ended, if it has.
  [[nodiscard]] std::optional<Error> error() const;
  [[nodiscard]] const std::string& tag() const;
  /// Returns the peer's address, for logs and errors.
  [[nodiscard]] const std::string& peer() const;
  /// Returns who the peer is, and what it may do. A listener counts as the root.
  [[nodiscard]] const rocketnet::Rights& peer_rights() const;
  /// Returns an id that is never used twice in a process.
  [[nodiscard]] std::uint64_t id() const;

  bool operator==(const Connection&) const = default;

 private:
  friend struct internal::InternalAccess;
  explicit Connection(std::shared_ptr<internal::ConnectionHandle> handle)
      : handle_(std::move(handle)) {}

  std::shared_ptr<internal::ConnectionHandle> handle_;
};

/// Opens connections without blocking, except to resolve a host name. Any thread may use it.
class ROCKET_EXPORT Dialer {
 public:
  /// `callback` runs on the new connection's worker, once for each `dial`.
  Dialer(const Runtime& runtime, std::function<void(Result<Connection>)> callback);
  Dialer(const Dialer&) = delete;
  Dialer& operator=(const Dialer&) = delete;
  /// Abandons its attempts, and waits for a callback that is running on another thread.
  ~Dialer();

  /// Makes one attempt at what `Connection::open` does: a refusal is not retried.
  void dial(std::string_view address, std::string_view tag = {});

 private:
  struct ROCKET_HIDDEN State;
  std::shared_ptr<internal::LoopPool> pool_;
  std::shared_ptr<State> state_;
};

/// Accepts connections until destroyed; those already accepted live on. Any thread may use it.
///
/// A peer may subscribe to any buffer, so a credential is admitted only if it has every right.
class ROCKET_EXPORT Listener {
 public:
  /// Starts listening. Errors: those of `rocketnet::Worker::listen`.
  [[nodiscard]] static Result<Listener> open(std::string_view address,
                                             const Runtime& runtime = Runtime::shared());

  /// These are `open`, but throw `rocketnet::Exception`.
  explicit Listener(std::string_view address, const Runtime& runtime = Runtime::shared());
  Listener(std::string_view address, Protocol protocol);

  /// Sets the callback for new connections. It runs on the connection's worker, and keeps the
  /// connection by copying it or giving it to an `rIn` or `rOut`. Callers wait until it is set.
  void set_conn_cb(std::function<void(Connection&)> callback);

  /// Returns the bound address, with the real port in place of 0.
  [[nodiscard]] const std::string& address() const;

  Listener(Listener&&) noexcept = default;
  Listener& operator=(Listener&&) noexcept = default;
  /// Waits for a callback that is running on another thread.
  ~Listener() = default;

 private:
  friend struct internal::InternalAccess;
  class ROCKET_HIDDEN Impl;
  explicit Listener(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<Impl> impl_;
};

}  // namespace rocketbufs
