#include "resp/server.h"

#include <fmt/core.h>

#include "resp/builtins.h"
#include "resp/connection.h"
#include "rocketnet/metrics.h"

namespace rocketnet::resp {

Result<std::unique_ptr<Server>> Server::listen(Worker& worker, std::string_view address,
                                               Service service, const ServerOptions& options) {
  return internal::StreamListener::open(address, options).map([&](auto listener) {
    return std::make_unique<Server>(worker, std::move(listener), std::move(service), options);
  });
}

Server::Server(Worker& worker, std::shared_ptr<internal::StreamListener> listener, Service service,
               const ServerOptions& options)
    : StreamServer(worker, std::move(listener), options,
                   {.name = "Redis", .full_reply = "-ERR max number of clients reached\r\n"}),
      redis_options_(options),
      service_(std::move(service)),
      commands_(service_.commands, builtins()) {}

Server::~Server() {
  // A handler's destructor may still use other connections.
  for (const auto& [id, connection] : connections()) {
    static_cast<Connection&>(*connection).destroy_handler();
  }
}

std::unique_ptr<internal::StreamConnection> Server::make_connection(std::uint64_t id,
                                                                    internal::Fd socket,
                                                                    std::string peer) {
  return std::make_unique<Connection>(*this, id, std::move(socket), std::move(peer));
}

ServerStatistics Server::statistics() const {
  ServerStatistics sum{.connections = listener().open_connections(), .calls = {}};
  for (const CommandTable::Entry& entry : commands_.entries()) {
    sum.calls.emplace_back(entry.spec.name, 0);
  }
  for (const StreamServer* const server : listener().servers()) {
    const Counters& counters = server->counters();
    sum.accepted += counters.accepted.get();
    sum.refused += counters.refused.get();
    sum.wrong_passwords += counters.wrong_passwords.get();
    sum.protocol_errors += counters.protocol_errors.get();
    sum.received_bytes += counters.received_bytes.get();
    sum.sent_bytes += counters.sent_bytes.get();
    const auto& entries = static_cast<const Server*>(server)->commands_.entries();
    for (std::size_t i = 0; i < entries.size(); ++i) sum.calls[i].second += entries[i].calls.get();
  }
  return sum;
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
