#include "core/gate.h"

#include <fmt/core.h>

#include "core/admission.h"
#include "core/route.h"
#include "rocketnet/log.h"

namespace rocketnet::internal {

Result<std::shared_ptr<Gate>> Gate::open(std::shared_ptr<Reactor> reactor, std::string_view address,
                                         OnAccept on_accept, const ListenOptions& options) {
  auto route = Route::plan(std::move(reactor), address, options.network);
  if (!route) return fail(route.error());
  auto gate = std::make_shared<Gate>(options.max_connections);
  gate->homes_.push_back({route->setup(), std::make_shared<OnAccept>(std::move(on_accept))});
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
  if (transport.uses_ip()) {
    auto allowed = check_exposure(endpoint, setup.network.secret, setup.network.insecure);
    if (!allowed) return allowed;
  }
  return transport
      .listen(setup, endpoint, [this](Acceptor::MakeLink make) { admit(std::move(make)); })
      .map([this](std::unique_ptr<Acceptor> acceptor) {
        acceptor_ = std::move(acceptor);
        address_ = to_string(acceptor_->endpoint());
      });
}

void Gate::share_with(std::shared_ptr<Reactor> reactor, OnAccept on_accept) {
  homes_.push_back({{std::move(reactor), homes_.front().setup.network},
                    std::make_shared<OnAccept>(std::move(on_accept))});
}

void Gate::admit(Acceptor::MakeLink make_link) {
  constexpr long kPorchSize = 64;
  std::shared_ptr<void> place;
  std::optional<Error> refusal;
  if (static_cast<std::size_t>(seats_.use_count()) <= max_connections_) {
    place = seats_;
  } else {
    refusal.emplace(Errc::kLimit, fmt::format("the listener is at its limit of {} connections; "
                                              "close some, or raise max-connections where "
                                              "the server has that setting",
                                              max_connections_));
    if (porch_.use_count() <= kPorchSize) place = porch_;
  }

  const Home& home = homes_[admitted_++ % homes_.size()];
  auto open = [make_link = std::move(make_link), setup = home.setup, place, refusal,
               weak = std::weak_ptr(home.on_accept)] {
    const auto made = make_link(setup);
    if (!made) return log_refusal("a caller", made.error());
    Link& link = **made;
    link.begin(Role::kListener, {}, [weak, peer = link.peer()](Result<Connection> connection) {
      if (!connection) return log_refusal(peer, connection.error());
      if (const auto on_accept = weak.lock()) (*on_accept)(std::move(*connection));
    });
    if (!place) return link.close(refusal.value());
    link.hold(place);
    if (refusal) link.turn_away(*refusal);
  };
  if (&home == &homes_.front()) return open();
  if (const auto sent = home.setup.reactor->submit(std::move(open)); !sent) {
    log_refusal("a caller", sent.error());
  }
}

}  // namespace rocketnet::internal
