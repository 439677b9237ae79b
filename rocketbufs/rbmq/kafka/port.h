#pragma once

#include <memory>
#include <string>

#include "rbmq/groups/group_position.h"
#include "rbmq/replication/node.h"

namespace rbmq::internal::kafka {

struct PortOptions {
  std::string address;  ///< HOST:PORT or tls://HOST:PORT.
  /// The HOST:PORT, or HOST, that clients are told to use, if it is not `address`.
  std::string advertised{};
  /// Passwords are derived from its secret, and its certificate is that of TLS.
  rocketnet::NetworkOptions network{};
  std::size_t max_connections = 16384;
  bool creates_topics = true;  ///< Whether a producer that names a new topic creates it.
  /// The memory for the members and the offsets of the groups that this broker coordinates.
  std::size_t max_group_bytes = 256 * kMiB;
};

/// Serves Kafka's clients, and coordinates their consumer groups. It belongs to its worker.
class Port : public Service, public groups::GroupSource {
 public:
  /// Binds the port. Callers wait until `start`. Errors: those of `StreamListener::open`.
  [[nodiscard]] static Result<std::unique_ptr<Port>> bind(Worker& worker,
                                                          const PortOptions& options);

  /// With the real port in place of 0.
  [[nodiscard]] virtual const std::string& address() const = 0;
  /// Fills in what clients are told. `endpoints.address` must have been set.
  virtual void advertise(replication::Endpoints& endpoints) const = 0;
  /// `node` has joined, and must outlive the port.
  virtual void start(replication::Node& node) = 0;
};

}  // namespace rbmq::internal::kafka
