#include "core/gate.h"

#include <fmt/core.h>

#include "core/ip.h"
#include "core/route.h"
#include "rocketnet/log.h"

namespace rocketnet::internal {

void log_refusal(std::string_view peer, const Error& why) {
  log(LogLevel::kWarning, fmt::format("refused {}: {}", peer, why.message()));
}

Result<std::shared_ptr<Gate>> Gate::open(std::shared_ptr<Reactor> reactor, std::string_view address,
                                         OnAccept on_accept, const ListenOptions& options) {
  auto route = Route::plan(std::move(reactor), address, options.network);
  if (!route) return fail(route.error());
  auto gate = std::make_shared<Gate>(std::move(on_accept), options.max_connections);
  for (const Endpoint& stop : route->stops()) {
    if (const auto listening = gate->listen(route->setup(), stop); !listening) {
      route->note_failure(stop, listening.error());
      continue;
    }
    route->note_success(stop);
    return gate;
  }
  return fail(route->failure());
}

Result<void> Gate::listen(const LinkSetup& setup, const Endpoint& endpoint) {
  Transport& transport = *find_transport(endpoint.scheme);
  if (transport.uses_ip() && !is_loopback(endpoint) && setup.network.secret.empty() &&
      !setup.network.insecure) {
    return fail(Errc::kDenied,
                "a listener beyond loopback needs a secret (--secret-file or ROCKET_SECRET_FILE), "
                "or --insecure to let anyone in");
  }
  return transport.listen(setup, endpoint, [this](const auto& link) { admit(link); })
      .map([this](std::unique_ptr<Acceptor> acceptor) {
        acceptor_ = std::move(acceptor);
        address_ = to_string(acceptor_->endpoint());
      });
}

void Gate::admit(const std::shared_ptr<Link>& link) {
  link->begin(Role::kListener, {},
              [weak = weak_from_this(), peer = link->peer()](Result<Connection> connection) {
                if (!connection) return log_refusal(peer, connection.error());
                if (const auto gate = weak.lock()) gate->on_accept_(std::move(*connection));
              });
  if (static_cast<std::size_t>(seats_.use_count()) <= max_connections_) return link->hold(seats_);
  const Error full(Errc::kLimit, fmt::format("the listener is at its limit of {} connections; "
                                             "close some or raise max-connections",
                                             max_connections_));
  constexpr long kPorchSize = 64;
  if (porch_.use_count() > kPorchSize) return link->close(full);
  link->hold(porch_);
  link->turn_away(full);
}

}  // namespace rocketnet::internal
