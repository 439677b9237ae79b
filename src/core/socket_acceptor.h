#pragma once

#include <functional>

#include "base/system.h"
#include "core/transport.h"
#include "rocketnet/events.h"
#include "security/admission.h"

namespace rocketnet::internal {

/// The accept loop of every listening socket in the suite, apart from libmicrohttpd's.
class SocketAcceptor final : public Acceptor {
 public:
  /// `on_socket` gets each new socket, not blocking, and must not destroy the acceptor. An
  /// `endpoint` without a scheme only names the socket in the log, by its `host`.
  SocketAcceptor(Reactor& reactor, Fd socket, Endpoint endpoint, std::function<void(Fd)> on_socket);
  SocketAcceptor(Worker& worker, Fd socket, Endpoint endpoint, std::function<void(Fd)> on_socket);

  [[nodiscard]] Endpoint endpoint() const override { return endpoint_; }
  void close_in_child() override { socket_.reset(); }

  /// Refuses further callers of a Unix socket, and passes on those that are already queued.
  void drain();

 private:
  /// `Loop` is whatever a `Watch` can be made on.
  template <class Loop>
  SocketAcceptor(Fd socket, Endpoint endpoint, std::function<void(Fd)> on_socket, Loop& loop);

  /// Returns true if more callers may be queued.
  bool accept_some();

  Fd socket_;
  Endpoint endpoint_;
  std::function<void(Fd)> on_socket_;
  Watch watch_;
  Timer resume_;
  ThrottledLog log_;
};

}  // namespace rocketnet::internal
