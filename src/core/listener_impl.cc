#include "core/listener_impl.h"

#include <fmt/core.h>

#include <atomic>
#include <list>

#include "core/route.h"
#include "security/admission.h"

namespace rocketnet::internal {

/// The limits that all of a listener's workers share. They last as long as any of their links.
struct ListenerImpl::Limits : std::enable_shared_from_this<Limits> {
  explicit Limits(const ListenOptions& options)
      : max_connections(options.max_connections),
        max_unauthenticated(max_unauthenticated_callers(max_connections)),
        buffer_bytes(options.network.max_buffered_bytes.value_or(kDefaultMaxBufferedBytes)),
        enforces_rights(options.enforces_rights) {}

  Result<std::shared_ptr<void>> take_slot() {
    const std::size_t taken = connections++;
    std::shared_ptr<void> slot(this, [self = shared_from_this()](void*) { --self->connections; });
    if (taken < max_connections) return slot;
    return fail(Errc::kLimit, fmt::format("the listener is at its limit of {} connections; close "
                                          "some, or raise max-connections where the server has "
                                          "that setting",
                                          max_connections));
  }

  /// One worker's part of `whole`.
  [[nodiscard]] std::size_t share_of(std::size_t whole, std::size_t least) const {
    return std::max(whole / workers, least);
  }

  const std::size_t max_connections;
  const std::size_t max_unauthenticated;
  const std::size_t buffer_bytes;
  const bool enforces_rights;
  std::atomic<std::size_t> workers{0};
  std::atomic<std::size_t> connections{0};
  const std::shared_ptr<GuessLimiter> guesses = std::make_shared<GuessLimiter>();
  ThrottledLog log;
};

/// Starts the accepted links of one worker, on its thread, and bounds those still in their
/// handshake.
class ListenerImpl::WorkerAdmission : public std::enable_shared_from_this<WorkerAdmission> {
 public:
  explicit WorkerAdmission(std::shared_ptr<Limits> limits) : limits_(std::move(limits)) {}

  void start(const Result<std::shared_ptr<Link>>& made, const std::weak_ptr<OnAccept>& on_accept) {
    if (!made) return limits_->log.refused("a caller", made.error());
    Link& link = **made;
    while (unauthenticated_.size() >= limits_->share_of(limits_->max_unauthenticated, 64)) {
      unauthenticated_.front()->drop(
          Error(Errc::kLimit,
                "too many callers are in their hello, and this one had waited "
                "longest; call again"));
    }
    budget_->set_limit(limits_->share_of(limits_->buffer_bytes, 8 * kMiB));
    link.begin(Role::kListener, {},
               [on_accept, limits = limits_, peer = link.peer()](Result<Connection> connection) {
                 if (!connection) return limits->log.refused(peer, connection.error());
                 if (const auto accept = on_accept.lock()) (*accept)(std::move(*connection));
               });
    if (link.error()) return;
    link.admit_under({.slot = add_unauthenticated(link),
                      .take_slot = [limits = limits_] { return limits->take_slot(); },
                      .guesses = limits_->guesses,
                      .log = {limits_, &limits_->log},
                      .budget = budget_,
                      .enforces_rights = limits_->enforces_rights});
  }

 private:
  /// `link` counts as unauthenticated for as long as it keeps the result.
  std::shared_ptr<void> add_unauthenticated(Link& link) {
    return {this, [self = shared_from_this(),
                   slot = unauthenticated_.insert(unauthenticated_.end(), &link)](void*) {
              self->unauthenticated_.erase(slot);
            }};
  }

  const std::shared_ptr<Limits> limits_;
  const std::shared_ptr<BufferBudget> budget_ = std::make_shared<BufferBudget>(0);
  std::list<Link*> unauthenticated_;  ///< Oldest first.
};

ListenerImpl::ListenerImpl(const ListenOptions& options)
    : limits_(std::make_shared<Limits>(options)) {}

ListenerImpl::~ListenerImpl() {
  if (!fork_.in_child() || !acceptor_) return;
  acceptor_->close_in_child();
  never_destroy(std::move(acceptor_));
}

Result<std::shared_ptr<ListenerImpl>> ListenerImpl::open(std::shared_ptr<Reactor> reactor,
                                                         std::string_view address,
                                                         OnAccept on_accept,
                                                         const ListenOptions& options) {
  auto route = check_max_connections(options.max_connections).and_then([&] {
    return Route::plan(std::move(reactor), address, options.network);
  });
  if (!route) return fail(route.error());
  if (const auto root = route->setup().secret.require_root(); !root) return fail(root.error());
  auto listener = std::make_shared<ListenerImpl>(options);
  listener->add_target(route->setup(), std::move(on_accept));
  for (const Endpoint& candidate : route->candidates()) {
    if (const auto listening = listener->listen(route->setup(), candidate); !listening) {
      route->note_failure(candidate, listening.error());
      continue;
    }
    route->note_success(candidate);
    return listener;
  }
  return fail(route->failure());
}

Result<void> ListenerImpl::listen(const LinkSetup& setup, const Endpoint& endpoint) {
  Transport& transport = *find_transport(endpoint.scheme);
  if (transport.uses_ip()) {
    auto allowed = check_exposure(endpoint, !setup.secret.empty(), setup.network.insecure);
    if (!allowed) return allowed;
  }
  return transport
      .listen(setup, endpoint, [this](Acceptor::MakeLink make) { admit(std::move(make)); })
      .map([this](std::unique_ptr<Acceptor> acceptor) {
        acceptor_ = std::move(acceptor);
        address_ = to_string(acceptor_->endpoint());
      });
}

void ListenerImpl::share_with(std::shared_ptr<Reactor> reactor, OnAccept on_accept) {
  const LinkSetup& first = targets_.front().setup;
  add_target({std::move(reactor), first.network, first.secret}, std::move(on_accept));
}

void ListenerImpl::add_target(LinkSetup setup, OnAccept on_accept) {
  targets_.push_back({std::move(setup), std::make_shared<OnAccept>(std::move(on_accept)),
                      std::make_shared<WorkerAdmission>(limits_)});
  ++limits_->workers;
}

void ListenerImpl::admit(Acceptor::MakeLink make_link) {
  const Target& target = targets_[admitted_++ % targets_.size()];
  auto open = [make_link = std::move(make_link), setup = target.setup, admission = target.admission,
               on_accept = std::weak_ptr(target.on_accept)] {
    admission->start(make_link(setup), on_accept);
  };
  if (&target == &targets_.front()) return open();
  if (const auto sent = target.setup.reactor->submit(std::move(open)); !sent) {
    limits_->log.refused("a caller", sent.error());
  }
}

}  // namespace rocketnet::internal
