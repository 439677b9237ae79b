#include "resp/hub.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include "security/admission.h"
#include "base/ip.h"
#include "core/socket_acceptor.h"
#include "resp/builtins.h"
#include "resp/peer.h"
#include "rocketnet/metrics.h"
#include "transport/tcp/socket.h"

namespace rocketnet::resp {
namespace {

constexpr Duration kTickEvery = std::chrono::seconds(1);

std::string name_of_peer(const internal::Fd& socket) {
  internal::SocketAddress address;
  if (::getpeername(socket.get(), address.get(), &address.length) != 0) return "?:0";
  return internal::name_of_caller(address.get());
}

}  // namespace

Result<std::unique_ptr<Server>> Server::listen(Worker& worker, std::string_view address,
                                               Service service, const ServerOptions& options) {
  auto port = internal::check_max_connections(options.max_connections).and_then([&] {
    return internal::open_port(address, options.network);
  });
  if (!port) return fail(port.error());
  if (const auto allowed = check_exposure(*port, options.network); !allowed) {
    return fail(allowed.error());
  }
  auto tls = internal::listener_tls(port->endpoint, options.network.tls);
  if (!tls) return fail(tls.error());
  return std::make_unique<Hub>(worker, std::move(*port), std::move(*tls), std::move(service),
                               options);
}

Hub::Hub(Worker& worker, internal::Port port, internal::ListenerTls tls, Service service,
         ServerOptions options)
    : worker_(worker),
      options_(std::move(options)),
      service_(std::move(service)),
      port_(std::move(port)),
      tls_(std::move(tls)),
      address_(tls_ ? to_string(port_.endpoint) : port_.host_and_port()),
      commands_(service_.commands, builtins()),
      budget_{.half = options_.network.max_buffered_bytes.value_or(kDefaultMaxBufferedBytes) / 2},
      max_unproved_(internal::max_unproved_callers(options_.max_connections)),
      acceptor_(std::make_unique<internal::SocketAcceptor>(
          worker, std::move(port_.socket), port_.endpoint,
          [this](internal::Fd socket) { admit(std::move(socket)); })),
      ticker_(worker, [this] { tick(); }),
      stall_check_(worker, [this] { close_stalled(); }) {}

Hub::~Hub() {
  // A handler may still use other connections as it goes.
  for (const auto& [id, peer] : peers_) peer->drop_handler();
}

void Hub::admit(internal::Fd socket) {
  std::string name = name_of_peer(socket);
  if (!make_room()) {
    constexpr std::string_view kFull = "-ERR max number of clients reached\r\n";
    if (!tls_) ::send(socket.get(), kFull.data(), kFull.size(), MSG_NOSIGNAL);
    internal::close_gently(std::move(socket));
    tallies_.refused.add();
    return log_.refused(
        name, Error(Errc::kLimit, fmt::format("the Redis port is at its limit of {} connections",
                                              options_.max_connections)));
  }
  internal::tune_socket(socket, options_.network.dead_after);
  recently_ = Clock::now();
  tallies_.accepted.add();
  const std::uint64_t id = tallies_.accepted.get();
  peers_.emplace(id, std::make_unique<Peer>(*this, id, std::move(socket), std::move(name)));
  note_unproved(id, !port_.secret.empty());
  tallies_.connections.set(peers_.size());
  if (!ticker_.running()) ticker_.start(kTickEvery);
}

bool Hub::make_room() {
  const bool full = peers_.size() >= options_.max_connections;
  if (!full && unproved_.size() < max_unproved_) return true;
  if (unproved_.empty()) return false;
  peers_.at(*unproved_.begin())
      ->drop("the port is full, and it had waited longest without giving the password");
  return true;
}

void Hub::note_unproved(std::uint64_t id, bool unproved) {
  if (unproved) {
    unproved_.insert(id);
  } else {
    unproved_.erase(id);
  }
}

Peer* Hub::find(std::uint64_t id) const {
  const auto found = peers_.find(id);
  return found == peers_.end() ? nullptr : found->second.get();
}

void Hub::enlist(Peer& peer) {
  enlisted_.push_back(&peer);
  if (enlisted_.size() == 1 && !options_.settled_by_owner) request_settling();
}

void Hub::request_settling() {
  // If the worker's queue is full, the next tick settles.
  (void)worker_.submit([weak = std::weak_ptr(self_)] {
    if (const auto self = weak.lock()) (*self)->settle();
  });
}

void Hub::settle() {
  if (enlisted_.empty()) return;
  settling_.swap(enlisted_);
  for (Peer* const peer : settling_) {
    if (!peer->settle()) peers_.erase(peer->id());
  }
  settling_.clear();
  wake_waiters();
  tallies_.connections.set(peers_.size());
  if (!enlisted_.empty() && options_.settled_by_owner) worker_.wake();
}

void Hub::drain() {
  acceptor_.reset();
  for (const auto& [id, peer] : peers_) peer->end_input();
  worker_.wake();
}

void Hub::tick() {
  recently_ = Clock::now();
  for (const auto& [id, peer] : peers_) peer->tick();
  nowhere_ = {};
  budget_.largest_reply /= 2;
  wake_waiters();
  if (!options_.settled_by_owner) settle();
  if (!peers_.empty()) ticker_.start(kTickEvery);
}

ServerStatistics Hub::statistics() const {
  ServerStatistics statistics{.connections = tallies_.connections.get(),
                              .accepted = tallies_.accepted.get(),
                              .refused = tallies_.refused.get(),
                              .wrong_passwords = tallies_.wrong_passwords.get(),
                              .protocol_errors = tallies_.protocol_errors.get(),
                              .received_bytes = tallies_.received_bytes.get(),
                              .sent_bytes = tallies_.sent_bytes.get()};
  for (const CommandTable::Entry& entry : commands_.entries()) {
    statistics.calls.emplace_back(entry.spec.name, entry.calls.get());
  }
  return statistics;
}

void ServerStatistics::add_to(Metrics& metrics, const std::string& prefix) const {
  const auto count = [&](std::string_view name, std::string_view help, std::uint64_t value,
                         Metrics::Labels labels = {}) {
    metrics.counter(fmt::format("{}_resp_{}_total", prefix, name), help, static_cast<double>(value),
                    labels);
  };
  metrics.gauge(prefix + "_resp_connections", "Open connections to the Redis port",
                static_cast<double>(connections));
  count("accepted", "Connections that the Redis port took", accepted);
  count("refused", "Connections beyond the Redis port's limit", refused);
  count("wrong_passwords", "Wrong passwords", wrong_passwords);
  count("protocol_errors", "Connections closed for malformed or oversized input", protocol_errors);
  count("received_bytes", "Bytes read from Redis clients", received_bytes);
  count("sent_bytes", "Bytes sent to Redis clients", sent_bytes);
  for (const auto& [name, value] : calls) {
    count("commands", "Redis commands that were run", value, {{"command", name}});
  }
}

}  // namespace rocketnet::resp
