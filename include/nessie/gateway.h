#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "nessie/client.h"
#include "rocketnet/config.h"
#include "rocketnet/export.h"
#include "rocketnet/metrics.h"
#include "rocketnet/options.h"

namespace nessie {

struct GatewayOptions {
  /// HOST:PORT, or tls://HOST:PORT.
  std::string listen{};
  std::size_t max_connections = 16384;
  /// Lets a pipeline's GETs and SETs share round trips to the store. Replies keep their order, and
  /// so do the commands on each key, but those on different keys may take effect in any order.
  bool overlap = false;
  /// The secret or credential, for its passwords; the certificate; and the bound on the clients'
  /// buffers.
  rocketnet::NetworkOptions network{};
  rocketnet::WorkerOptions worker{};
  /// A longer command is a protocol error. At most 1 GiB, which is the default.
  std::optional<std::size_t> max_command_bytes{};
  /// The clients are dealt among this many threads, from 1 to 16. The bounds above are for the sum,
  /// though one reply on each thread may exceed them.
  unsigned threads = 1;
};

/// For a port beside a node of `memory_bytes`: sets the bounds on buffers and commands that are
/// not set, so that the port never holds far more than the node could store.
ROCKET_EXPORT void scale_limits(GatewayOptions& options, std::size_t memory_bytes);

/// Appends the settings that fill `options`, which must outlive them, but for `network`,
/// `worker` and `threads`.
ROCKET_EXPORT void add_settings(rocketnet::Settings& settings, GatewayOptions& options);

/// A Redis port in front of a store, on threads of its own. It is an ordinary client and keeps no
/// data, so any number can serve one store. Any thread may call it.
class ROCKET_EXPORT Gateway {
 public:
  /// Returns once it is listening. `client` must outlive it, and stay where it is.
  /// Errors: kInvalidArgument, kExists, kDenied (beyond loopback without a secret).
  [[nodiscard]] static Result<Gateway> start(Client& client, const GatewayOptions& options);
  Gateway(Gateway&& other) noexcept;
  Gateway& operator=(Gateway&& other) noexcept;
  /// First answers the commands that it has read, for up to five seconds.
  ~Gateway();

  /// With the real port in place of 0.
  [[nodiscard]] const std::string& address() const;

  /// Succeeds if every thread that serves Redis clients answers. Errors: kTimeout.
  [[nodiscard]] Result<void> check_health() const;

  /// Adds the `nessie_resp_` figures.
  void add_metrics(rocketnet::Metrics& metrics) const;

 private:
  class ROCKET_HIDDEN Impl;
  explicit Gateway(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace nessie
