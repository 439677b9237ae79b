#include "core/socket_acceptor.h"

#include <sys/socket.h>

#include "core/gate.h"

namespace rocketnet::internal {

SocketAcceptor::SocketAcceptor(Reactor& reactor, Fd socket, Endpoint endpoint,
                               std::function<void(Fd)> on_socket)
    : socket_(std::move(socket)),
      endpoint_(std::move(endpoint)),
      on_socket_(std::move(on_socket)),
      watch_(reactor.loop(), socket_.get(), [this](Readiness) { accept_some(); }),
      resume_(reactor.loop(), [this] { watch_.want({.readable = true}); }) {}

void SocketAcceptor::accept_some() {
  constexpr int kPerTurn = 32;
  for (int i = 0; i < kPerTurn; ++i) {
    Fd socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket) {
      on_socket_(std::move(socket));
      continue;
    }
    if (!would_block(errno) && errno != ECONNABORTED) {
      // The caller stays queued, so without a pause the loop would spin on it.
      log_refusal("callers of " + to_string(endpoint_), system_error("cannot accept"));
      watch_.want({});
      resume_.start(kTick);
    }
    return;
  }
}

}  // namespace rocketnet::internal
