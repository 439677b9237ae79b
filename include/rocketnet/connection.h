#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "rocketnet/export.h"
#include "rocketnet/operation.h"
#include "rocketnet/region.h"
#include "rocketnet/result.h"
#include "rocketnet/rights.h"
#include "rocketnet/units.h"

namespace rocketnet {
namespace internal {
class Link;
struct PinState;
}  // namespace internal

/// Operations are numbered from 1 in the order posted, and complete in that order.
using Ticket = std::uint64_t;

/// Counts of this end's operations. The handshake and liveness probes are not counted.
struct Counters {
  std::uint64_t reads = 0;
  std::uint64_t writes = 0;  ///< With or without an immediate. A fence counts as one.
  std::uint64_t atomics = 0;
  std::uint64_t sends = 0;
  std::uint64_t batches = 0;    ///< Calls of `post`.
  std::uint64_t doorbells = 0;  ///< System calls or device doorbells that carried them.
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t notifications = 0;  ///< Messages and immediates received.
};

/// A connection's events. They run inside `Worker::poll`, and may post, close or destroy any
/// connection, but not poll or wait. One that throws ends its connection with kAborted.
class ROCKET_EXPORT ConnectionHandler {
 public:
  virtual ~ConnectionHandler() = default;

  /// `message` is a private copy, valid until this returns.
  virtual void on_message(Bytes /*message*/) {}
  /// The peer's `write_with_imm` has landed. Both numbers are the peer's word: check them.
  virtual void on_write(std::uint32_t /*imm*/, std::size_t /*bytes*/) {}
  /// Every operation up to `ticket` has succeeded. A refused `post` is worth retrying.
  virtual void on_completed(Ticket /*ticket*/) {}
  /// The peer has stopped answering, or has started again. It is not dead.
  virtual void on_stalled(bool /*stalled*/) {}
  /// The last event, unless this end closed first. Every operation still open has failed.
  virtual void on_closed(const Error& /*why*/) {}
};

/// Keeps a region registered with a connection's RDMA card. See `Connection::pin`.
class ROCKET_EXPORT RegionPin {
 public:
  RegionPin() = default;
  explicit RegionPin(std::shared_ptr<internal::PinState> state) : state_(std::move(state)) {}

  /// Whether the card is done, so that `expose` will not wait for it.
  [[nodiscard]] bool ready() const;

 private:
  std::shared_ptr<internal::PinState> state_;
};

/// A reliable connection with the interface, and only the promises, of an RDMA queue pair:
///
/// - Messages and immediates arrive in order, and after every write posted before them.
/// - Writes take effect in order, and before any read or atomic posted after them.
/// - Reads and atomics that are in flight together take effect in any order, and a later write or
///   message may overtake them. Connections are unordered among themselves.
/// - A transfer may be seen in part, unless it is one aligned 8-byte word. A write that fails may
///   leave in its target whatever its source came to hold.
/// - A wrong key, right or bound ends the connection.
///
/// Use it only on the thread that drives its worker. Destroying it closes it, except in a child of
/// `fork`, where it has the `error` kInvalidArgument and stays open for the parent.
class ROCKET_EXPORT Connection {
 public:
  Connection() = default;
  explicit Connection(std::shared_ptr<internal::Link> link) : link_(std::move(link)) {}
  Connection(Connection&&) noexcept = default;
  Connection& operator=(Connection&& other) noexcept;
  ~Connection();

  /// False once moved from, and when made by default. Then nothing else may be called.
  explicit operator bool() const { return link_ != nullptr; }

  /// `handler` must outlive the connection or be replaced. Up to 4 MiB of events wait for it.
  void set_handler(ConnectionHandler* handler);

  /// Queues all of `batch` or none, and returns the ticket of its last operation. What is queued
  /// leaves together, by the next `flush` or `Worker::poll`; over `shm://`, one-sided operations
  /// are done on return. Errors: kWouldBlock, kTooLarge, kInvalidArgument, kUnsupported (see
  /// `has_atomics`), or why it ended.
  [[nodiscard]] Result<Ticket> post(std::span<const Op> batch);
  [[nodiscard]] Result<Ticket> post(const Op& op) { return post({&op, 1}); }
  void flush();

  /// Every operation up to this one has succeeded. Once `error` is set, all later ones have
  /// failed, though they may have taken effect.
  [[nodiscard]] Ticket completed() const;
  [[nodiscard]] const std::optional<Error>& error() const;

  /// Polls the worker until `ticket` completes. After kTimeout the operation is still open and
  /// still owns its memory. Other errors: kDeadlock (inside a handler), or why it ended.
  [[nodiscard]] Result<void> wait(Ticket ticket, Duration timeout);

  /// Lets the peer use `region`, and keeps it alive, until `revoke` or the end of the connection.
  /// kAtomic is left out of the result if the region has another atomic domain, or without
  /// `has_atomics`.
  /// Errors: kInvalidArgument, kLimit, kNoMemory (RDMA could not pin it), or why it ended.
  [[nodiscard]] Result<RemoteRegion> expose(const Region& region, Access access);

  /// Over RDMA, `expose` and `revoke` wait while the card registers the region or lets go of it.
  /// This has another thread do both, for as long as the result lives. Unless that is `ready` at
  /// once, as on every other transport, `on_ready` runs in a later poll. `expose` reports a
  /// failure.
  [[nodiscard]] RegionPin pin(const Region& region, Access access, std::function<void()> on_ready);

  /// Over `shm://` this only asks the peer. So it does over RDMA while the region is pinned or
  /// exposed with the same access on another connection of the card, and for a moment after.
  void revoke(const RemoteRegion& region);

  /// Ends the connection now, freeing all posted memory. The peer is told `why` if that takes no
  /// waiting. To be sure that it has everything, wait for an `Op::fence` first.
  void close(const Error& why = Error(Errc::kClosed, "the connection was closed"));

  /// Over `shm://`, a region that the peer has exposed, to be read in place. The peer may change it
  /// at any moment. It is valid until the next call of this connection or its worker. It is empty
  /// on other transports, once the peer has gone, and perhaps until a first `Op::read` of it.
  [[nodiscard]] Bytes mapped(const RemoteRegion& region);

  /// Where the peer is, and the name in its credential if it has one, for messages.
  [[nodiscard]] const std::string& peer() const;
  /// Who the peer is and what it may do, which never changes. A listener counts as the root. See
  /// `ListenOptions::enforces_rights`.
  [[nodiscard]] const Rights& peer_rights() const;
  /// What the peer knows of this end in the same way.
  [[nodiscard]] const Rights& own_rights() const;
  /// The caller's `ConnectOptions::tag`, at both ends.
  [[nodiscard]] const std::string& tag() const;
  /// The `RegionOptions::atomic_domain` that a local region needs for this peer's atomics.
  [[nodiscard]] std::string atomic_domain() const;
  /// False if the RDMA card at either end has no compare-and-swap and fetch-and-add.
  [[nodiscard]] bool has_atomics() const;
  /// Whether reads, writes and atomics proceed without the peer's CPU.
  [[nodiscard]] bool one_sided() const;
  [[nodiscard]] bool stalled() const;
  [[nodiscard]] const Counters& counters() const;

 private:
  std::shared_ptr<internal::Link> link_;
};

}  // namespace rocketnet
