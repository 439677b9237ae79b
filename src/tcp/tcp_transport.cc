#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "core/ip.h"
#include "core/socket_acceptor.h"
#include "core/transport.h"
#include "tcp/socket.h"
#include "tcp/tcp_link.h"

namespace rocketnet::internal {
namespace {

Fd open_socket(const Endpoint& endpoint, const SocketAddress& address) {
  Fd socket(::socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket && is_loopback(endpoint)) {
    // Loopback has no link to share, and where BBR is the default its pacing timers take a third
    // of the time. Every user may choose Reno.
    constexpr std::string_view kUnpaced = "reno";
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
  }
  return socket;
}

class TcpTransport final : public Transport {
 public:
  [[nodiscard]] bool uses_ip() const override { return true; }

  Result<std::shared_ptr<Link>> dial(const LinkSetup& setup, const Endpoint& endpoint) override {
    SocketAddress address = to_socket_address(endpoint);
    Fd socket = open_socket(endpoint, address);
    if (!socket ||
        (::connect(socket.get(), address.get(), address.length) != 0 && errno != EINPROGRESS)) {
      return fail(system_error("cannot connect"));
    }
    tune_socket(socket, setup.network.dead_after);
    return std::make_shared<TcpLink>(setup, to_string(endpoint), std::move(socket), true);
  }

  Result<std::unique_ptr<Acceptor>> listen(const LinkSetup& setup, const Endpoint& endpoint,
                                           Acceptor::OnCaller on_caller) override {
    SocketAddress address = to_socket_address(endpoint);
    Fd socket = open_socket(endpoint, address);
    const int on = 1;
    if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        ::bind(socket.get(), address.get(), address.length) != 0 ||
        ::listen(socket.get(), SOMAXCONN) != 0 ||
        ::getsockname(socket.get(), address.get(), &address.length) != 0) {
      return fail(system_error("cannot listen"));
    }
    return std::make_unique<SocketAcceptor>(
        *setup.reactor, std::move(socket), to_endpoint("tcp", address.get()),
        [on_caller = std::move(on_caller)](Fd accepted) {
          on_caller([caller = std::make_shared<Fd>(std::move(accepted))](const LinkSetup& home) {
            SocketAddress peer;
            ::getpeername(caller->get(), peer.get(), &peer.length);
            tune_socket(*caller, home.network.dead_after);
            return std::make_shared<TcpLink>(home, to_string(to_endpoint("tcp", peer.get())),
                                             std::move(*caller), false);
          });
        });
  }
};

}  // namespace

Transport& tcp_transport() {
  static auto* const transport = new TcpTransport;
  return *transport;
}

}  // namespace rocketnet::internal
