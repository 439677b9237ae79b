#include "server/stream_listener.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/ip.h"
#include "server/stream_connection.h"
#include "transport/tcp/socket.h"

namespace rocketnet::internal {
namespace {

std::string name_of_peer(const Fd& socket) {
  SocketAddress address;
  if (::getpeername(socket.get(), address.get(), &address.length) != 0) return "?:0";
  return name_of_caller(address.get());
}

}  // namespace

Result<std::shared_ptr<StreamListener>> StreamListener::open(std::string_view address,
                                                             const StreamOptions& options) {
  auto port = check_max_connections(options.max_connections).and_then([&] {
    return open_port(address, options.network);
  });
  if (!port) return fail(port.error());
  const auto allowed = check_exposure(*port, options.network).and_then([&] {
    const bool is_proxy = options.accepts_credential && !port->secret.rights().is_root();
    return is_proxy ? Result<void>() : port->secret.require_root();
  });
  if (!allowed) return fail(allowed.error());
  auto tls = listener_tls(port->endpoint, options.network.tls);
  if (!tls) return fail(tls.error());
  return std::make_shared<StreamListener>(std::move(*port), std::move(*tls),
                                          options.max_connections);
}

StreamListener::StreamListener(Port port, ListenerTls tls, std::size_t max_connections)
    : port_(std::move(port)),
      tls_(std::move(tls)),
      address_(tls_ ? to_string(port_.endpoint) : port_.host_and_port()),
      max_connections_(max_connections),
      max_unauthenticated_(max_unauthenticated_callers(max_connections)) {}

Fd StreamListener::add(StreamServer& server) {
  servers_.push_back(&server);
  return std::move(port_.socket);
}

void StreamListener::remove(StreamServer& server) {
  release_overdraft(server);
  std::erase(servers_, &server);
  const std::lock_guard lock(mutex_);
  std::erase_if(unauthenticated_, [&](const auto& entry) { return entry.second == &server; });
}

// Admission

std::size_t StreamListener::open_connections() const {
  std::size_t count = 0;
  for (const StreamServer* const server : servers_) count += server->load_;
  return count;
}

void StreamListener::admit(Fd socket) {
  StreamServer& first = *servers_.front();
  std::string peer = name_of_peer(socket);
  if (!make_room()) {
    const std::string_view reply = first.protocol_.full_reply;
    if (!tls_) ::send(socket.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
    close_gently(std::move(socket));
    first.counters_.refused.add();
    return log_.refused(
        peer, Error(Errc::kLimit, fmt::format("the {} port is at its limit of {} connections",
                                              first.protocol_.name, max_connections_)));
  }
  first.counters_.accepted.add();
  const std::uint64_t id = first.counters_.accepted.get();
  StreamServer& server = **std::ranges::min_element(
      servers_, {}, [](const StreamServer* one) { return one->load_.load(); });
  // It counts from now, so that the limits also cover the clients that are on their way.
  ++server.load_;
  if (!port_.secret.empty()) note_unauthenticated(id, server);
  if (&server == &first) return server.adopt(id, std::move(socket), std::move(peer));
  const auto shared = std::make_shared<Fd>(std::move(socket));
  const Result<void> sent = server.submit(
      [id, shared, peer](StreamServer& to) { to.adopt(id, std::move(*shared), peer); });
  if (sent) return;
  --server.load_;
  forget_unauthenticated(id);
  log_.refused(peer, sent.error());
}

bool StreamListener::make_room() {
  const bool full = open_connections() >= max_connections_;
  std::unique_lock lock(mutex_);
  if (!full && unauthenticated_.size() < max_unauthenticated_) return true;
  if (unauthenticated_.empty()) return false;
  const auto oldest = unauthenticated_.extract(unauthenticated_.begin());
  lock.unlock();
  const auto evict = [id = oldest.key()](StreamServer& server) {
    // On another thread, it may have given the password since.
    StreamConnection* const connection = server.find(id);
    if (connection != nullptr && !connection->authenticated()) {
      connection->drop("the port is full, and it had waited longest without giving the password");
    }
  };
  if (oldest.mapped() != servers_.front()) return oldest.mapped()->submit(evict).has_value();
  evict(*oldest.mapped());
  return true;
}

void StreamListener::note_unauthenticated(std::uint64_t id, StreamServer& server) {
  const std::lock_guard lock(mutex_);
  unauthenticated_.emplace(id, &server);
}

void StreamListener::forget_unauthenticated(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  unauthenticated_.erase(id);
}

// The overdraft. A task that finds its worker's queue full is made up for by that server's tick.

bool StreamListener::claim_overdraft(StreamServer& server) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(overdraft_queue_, &server) == 0) {
    if (!overdraft_queue_.empty())
      (void)overdraft_queue_.front()->submit(&StreamServer::review_budget);
    overdraft_queue_.push_back(&server);
  }
  return overdraft_queue_.front() == &server;
}

void StreamListener::release_overdraft(StreamServer& server) {
  const std::lock_guard lock(mutex_);
  std::erase(overdraft_queue_, &server);
  if (!overdraft_queue_.empty())
    (void)overdraft_queue_.front()->submit(&StreamServer::review_budget);
}

bool StreamListener::overdraft_is_contended() const {
  const std::lock_guard lock(mutex_);
  return overdraft_queue_.size() > 1;
}

}  // namespace rocketnet::internal
