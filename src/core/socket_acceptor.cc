#include "core/socket_acceptor.h"

#include <sys/socket.h>

namespace rocketnet::internal {

template <class Loop>
SocketAcceptor::SocketAcceptor(Fd socket, Endpoint endpoint, std::function<void(Fd)> on_socket,
                               Loop& loop)
    : socket_(std::move(socket)),
      endpoint_(std::move(endpoint)),
      on_socket_(std::move(on_socket)),
      watch_(loop, socket_.get(), [this](Readiness) { accept_some(); }),
      resume_(loop, [this] { watch_.want({.readable = true}); }) {}

SocketAcceptor::SocketAcceptor(Reactor& reactor, Fd socket, Endpoint endpoint,
                               std::function<void(Fd)> on_socket)
    : SocketAcceptor(std::move(socket), std::move(endpoint), std::move(on_socket), reactor.loop()) {
}

SocketAcceptor::SocketAcceptor(Worker& worker, Fd socket, Endpoint endpoint,
                               std::function<void(Fd)> on_socket)
    : SocketAcceptor(std::move(socket), std::move(endpoint), std::move(on_socket), worker) {}

void SocketAcceptor::drain() {
  ::shutdown(socket_.get(), SHUT_RD);
  while (accept_some()) {
  }
}

bool SocketAcceptor::accept_some() {
  constexpr int kPerTurn = 32;  // Then the worker's other events get a turn.
  for (int i = 0; i < kPerTurn; ++i) {
    Fd socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket) {
      on_socket_(std::move(socket));
      continue;
    }
    if (!would_block(errno) && errno != ECONNABORTED) {
      // The caller stays queued, so without a pause the loop would spin on it.
      const Error why = system_error("cannot accept");
      const std::string name = endpoint_.scheme.empty() ? endpoint_.host : to_string(endpoint_);
      log_.refused("callers of " + name, why);
      watch_.want({});
      resume_.start(kTick);
    }
    return false;
  }
  return true;
}

}  // namespace rocketnet::internal
