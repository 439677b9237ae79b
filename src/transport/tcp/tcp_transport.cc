// tcp:// and tls://, which differ only in what lies between a link and its socket.

#include <sys/socket.h>

#include "base/ip.h"
#include "core/socket_acceptor.h"
#include "core/transport.h"
#include "transport/tcp/socket.h"
#include "transport/tcp/tcp_link.h"

namespace rocketnet::internal {
namespace {

std::shared_ptr<Link> answer(const LinkSetup& target, Fd socket, const TlsContext& context) {
  SocketAddress peer;
  ::getpeername(socket.get(), peer.get(), &peer.length);
  tune_socket(socket, target.network.dead_after);
  return std::make_shared<TcpLink>(target,
                                   to_string(to_endpoint(context ? "tls" : "tcp", peer.get())),
                                   std::move(socket), context, false);
}

Result<ListenerTls> tls_to_listen_with(const LinkSetup& setup, const Endpoint& endpoint) {
  const TlsOptions& options = setup.network.tls;
  if (endpoint.scheme != "tls" || !options.certificate.empty() || !options.key.empty()) {
    return listener_tls(endpoint, options);
  }
  if (setup.secret.empty()) {
    return fail(Errc::kInvalidArgument,
                "listening with TLS needs --tls-cert and --tls-key, or else --secret-file");
  }
  return Reloadable<TlsContext>::create(
      [] { return Result<TlsContext>(keyed_listener_context()); });
}

class TcpTransport final : public Transport {
 public:
  [[nodiscard]] bool uses_ip() const override { return true; }

  Result<std::shared_ptr<Link>> dial(const LinkSetup& setup, const Endpoint& endpoint) override {
    const TlsOptions& options = setup.network.tls;
    const auto context = endpoint.scheme == "tls" ? caller_context(options) : TlsContext();
    if (!context) return fail(context.error());
    return connect_socket(endpoint).map([&](Fd socket) -> std::shared_ptr<Link> {
      tune_socket(socket, setup.network.dead_after);
      return std::make_shared<TcpLink>(setup, to_string(endpoint), std::move(socket), *context,
                                       true);
    });
  }

  Result<std::unique_ptr<Acceptor>> listen(const LinkSetup& setup, const Endpoint& endpoint,
                                           Acceptor::OnCaller on_caller) override {
    const auto tls = tls_to_listen_with(setup, endpoint);
    if (!tls) return fail(tls.error());
    Endpoint bound = endpoint;
    auto socket = listen_socket(bound);
    if (!socket) return fail(socket.error());
    return std::make_unique<SocketAcceptor>(
        *setup.reactor, std::move(*socket), bound,
        [on_caller = std::move(on_caller), tls = *tls](Fd accepted) {
          const TlsContext context = tls ? tls->get() : nullptr;
          on_caller([caller = std::make_shared<Fd>(std::move(accepted)),
                     context](const LinkSetup& target) {
            return answer(target, std::move(*caller), context);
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
