#include "server/stream_server.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include "base/ip.h"
#include "core/socket_acceptor.h"
#include "server/stream_connection.h"
#include "transport/tcp/socket.h"

namespace rocketnet::internal {
namespace {

constexpr Duration kServerTick = std::chrono::seconds(1);

std::string name_of_peer(const Fd& socket) {
  SocketAddress address;
  if (::getpeername(socket.get(), address.get(), &address.length) != 0) return "?:0";
  return name_of_caller(address.get());
}

}  // namespace

Result<StreamServer::Binding> StreamServer::bind(std::string_view address,
                                                 const StreamOptions& options) {
  auto port = check_max_connections(options.max_connections).and_then([&] {
    return open_port(address, options.network);
  });
  if (!port) return fail(port.error());
  if (const auto allowed = check_exposure(*port, options.network); !allowed) {
    return fail(allowed.error());
  }
  auto tls = listener_tls(port->endpoint, options.network.tls);
  if (!tls) return fail(tls.error());
  return Binding{std::move(*port), std::move(*tls)};
}

StreamServer::StreamServer(Worker& worker, Binding binding, const StreamOptions& options,
                           ProtocolInfo protocol)
    : worker_(worker),
      options_(options),
      protocol_(protocol),
      port_(std::move(binding.port)),
      tls_(std::move(binding.tls)),
      address_(tls_ ? to_string(port_.endpoint) : port_.host_and_port()),
      budget_(options_.network.max_buffered_bytes.value_or(kDefaultMaxBufferedBytes)),
      max_unauthenticated_(max_unauthenticated_callers(options_.max_connections)),
      acceptor_(std::make_unique<SocketAcceptor>(worker, std::move(port_.socket), port_.endpoint,
                                                 [this](Fd socket) { accept(std::move(socket)); })),
      ticker_(worker, [this] { tick(); }),
      stall_check_(worker, [this] { close_stalled(); }) {}

StreamServer::~StreamServer() = default;

void StreamServer::accept(Fd socket) {
  std::string peer = name_of_peer(socket);
  if (!make_room()) {
    const std::string_view reply = protocol_.full_reply;
    if (!tls_) ::send(socket.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
    close_gently(std::move(socket));
    counters_.refused.add();
    return log_.refused(
        peer, Error(Errc::kLimit, fmt::format("the {} port is at its limit of {} connections",
                                              protocol_.name, options_.max_connections)));
  }
  tune_socket(socket, options_.network.dead_after);
  coarse_now_ = worker_.now();
  counters_.accepted.add();
  const std::uint64_t id = counters_.accepted.get();
  connections_.emplace(id, make_connection(id, std::move(socket), std::move(peer)));
  counters_.connections.set(connections_.size());
  if (!ticker_.running()) ticker_.start(kServerTick);
}

bool StreamServer::make_room() {
  const bool full = connections_.size() >= options_.max_connections;
  if (!full && unauthenticated_.size() < max_unauthenticated_) return true;
  if (unauthenticated_.empty()) return false;
  connections_.at(*unauthenticated_.begin())
      ->drop("the port is full, and it had waited longest without giving the password");
  return true;
}

StreamConnection* StreamServer::find(std::uint64_t id) const {
  const auto found = connections_.find(id);
  return found == connections_.end() ? nullptr : found->second.get();
}

void StreamServer::schedule_flush(StreamConnection& connection) {
  scheduled_.push_back(&connection);
  if (scheduled_.size() > 1 || options_.flushed_by_owner) return;
  // If the worker's queue is full, the next tick flushes.
  (void)worker_.submit([weak = std::weak_ptr(self_)] {
    if (const auto self = weak.lock()) (*self)->flush();
  });
}

void StreamServer::flush() {
  if (scheduled_.empty()) return;
  flushing_.swap(scheduled_);
  for (StreamConnection* const connection : flushing_) {
    if (!connection->flush()) connections_.erase(connection->id());
  }
  flushing_.clear();
  wake_waiters();
  counters_.connections.set(connections_.size());
  if (!scheduled_.empty() && options_.flushed_by_owner) worker_.wake();
}

void StreamServer::drain() {
  acceptor_.reset();
  for (const auto& [id, connection] : connections_) connection->end_input();
  worker_.wake();
}

void StreamServer::tick() {
  coarse_now_ = worker_.now();
  for (const auto& [id, connection] : connections_) connection->tick();
  discarded_ = {};
  budget_.largest_reply /= 2;
  wake_waiters();
  if (!options_.flushed_by_owner) flush();
  if (!connections_.empty()) ticker_.start(kServerTick);
}

}  // namespace rocketnet::internal
