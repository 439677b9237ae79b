#pragma once

#include <memory>

#include "core/loop_pool.h"
#include "core/session.h"
#include "rocketbufs/rocketbufs.h"

namespace rocketbufs::internal {

/// The state that the copies of a `Connection` share. Destroying it closes the connection.
struct ConnectionHandle {
  ConnectionHandle(std::shared_ptr<LoopPool> owner, std::shared_ptr<Session> opened)
      : pool(std::move(owner)), session(std::move(opened)) {}
  ConnectionHandle(const ConnectionHandle&) = delete;
  ConnectionHandle& operator=(const ConnectionHandle&) = delete;
  ~ConnectionHandle() {
    Session::close(session, Error(Errc::kClosed, "the connection was closed"));
  }

  const std::shared_ptr<LoopPool> pool;
  const std::shared_ptr<Session> session;
};

/// Takes the callers of a listener whose tags start with `tag_prefix`, since they do not speak
/// RocketBufs. `take` runs inside the poll of the connection's worker.
struct Diversion {
  std::string_view tag_prefix;
  std::function<void(rocketnet::Connection, bool on_first_worker)> take;
};

/// The friend through which the public classes reach one another's private state.
struct InternalAccess {
  /// Returns the runtime's loops. Throws `rocketnet::Exception` in a child of `fork`.
  static const std::shared_ptr<LoopPool>& pool(const Runtime& runtime) {
    runtime.pool_->throw_if_inherited();
    return runtime.pool_;
  }
  static const ConnectionHandle& handle(const Connection& connection) {
    return *connection.handle_;
  }
  static Connection connection(std::shared_ptr<LoopPool> pool, std::shared_ptr<Session> session) {
    return Connection(make_fork_safe<ConnectionHandle>(std::move(pool), std::move(session)));
  }
  /// As `Listener::open`, but it admits every credential. Its owner must check the rights behind
  /// each request, and call `set_permitted`.
  static Result<Listener> listen_with_rights(std::string_view address, const Runtime& runtime,
                                             Diversion diversion = {});
  /// Lets a peer that lacks some right subscribe to a buffer from now on, or no longer.
  static void set_permitted(const Connection& connection, bid_t bid, bool is_permitted) {
    handle(connection).session->sender->set_permitted(bid, is_permitted);
  }
  /// Returns the subscription to `bid`. Errors: kNotFound.
  static Result<std::shared_ptr<InboundSubscription>> inbound(const rIn& input, bid_t bid);

 private:
  friend class rocketbufs::Listener;
  static Result<Listener> listen(std::string_view address, const Runtime& runtime,
                                 Diversion diversion, bool enforces_rights);
};

/// Sends a control message, waiting for room if `blocking` and not in a callback.
[[nodiscard]] Result<void> send_control(LoopPool& pool, ControlChannel& control_channel,
                                        Bytes message, bool blocking);

/// Returns `address`, with the scheme of `protocol` if it has none.
[[nodiscard]] std::string with_scheme(std::string_view address, Protocol protocol);

}  // namespace rocketbufs::internal
