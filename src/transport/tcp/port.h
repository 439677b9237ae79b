#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>

#include "base/system.h"
#include "rocketnet/address.h"
#include "rocketnet/options.h"
#include "rocketnet/reload.h"
#include "security/keyring.h"

namespace rocketnet::internal {

/// A listening socket for a protocol that is not RocketNet's own, such as Redis's or HTTP.
struct Port {
  Fd socket;          ///< Does not block.
  Endpoint endpoint;  ///< As bound: numeric, with the real port. Its scheme is "tcp" or "tls".
  Secret secret{};
  /// Its callers must give a password, if it has a secret. Clear it for a port that is open to all.
  bool asks_password = true;

  [[nodiscard]] bool uses_tls() const { return endpoint.scheme == "tls"; }
  /// "HOST:PORT".
  [[nodiscard]] std::string host_and_port() const;
};

/// Listens at "HOST:PORT", or with TLS at "tls://HOST:PORT". The schemes of HTTP's and Redis's
/// URLs are understood too.
/// Errors: kInvalidArgument; kExists if the port is taken.
[[nodiscard]] Result<Port> open_port(std::string_view address, const NetworkOptions& network);

/// The rule for every listener: beyond loopback it needs a secret, or `insecure`. Errors: kDenied.
[[nodiscard]] Result<void> check_exposure(const Port& port, const NetworkOptions& network);

/// "HOST:PORT", for a log.
[[nodiscard]] std::string name_of_caller(const sockaddr* address);

}  // namespace rocketnet::internal
