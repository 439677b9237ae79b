#pragma once

#include <functional>

#include "base/system.h"
#include "security/admission.h"
#include "core/transport.h"
#include "rocketnet/events.h"

namespace rocketnet::internal {

/// The acceptor of any transport that starts with a listening socket.
class SocketAcceptor final : public Acceptor {
 public:
  /// `on_socket` gets each new socket, not blocking, and must not destroy the acceptor.
  SocketAcceptor(Reactor& reactor, Fd socket, Endpoint endpoint, std::function<void(Fd)> on_socket);
  SocketAcceptor(Worker& worker, Fd socket, Endpoint endpoint, std::function<void(Fd)> on_socket);

  [[nodiscard]] Endpoint endpoint() const override { return endpoint_; }
  void close_in_child() override { socket_.reset(); }

 private:
  /// `Loop` is whatever a `Watch` can be made on.
  template <class Loop>
  SocketAcceptor(Fd socket, Endpoint endpoint, std::function<void(Fd)> on_socket, Loop& loop);

  void accept_some();

  Fd socket_;
  Endpoint endpoint_;
  std::function<void(Fd)> on_socket_;
  Watch watch_;
  Timer resume_;
  ThrottledLog log_;
};

}  // namespace rocketnet::internal
