#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "resp/service.h"
#include "rocketnet/options.h"
#include "rocketnet/worker.h"

namespace rocketnet {
class Metrics;
}

namespace rocketnet::resp {

struct ServerOptions {
  /// Its secret is the password, which a client must give within `stuck_for`. Its
  /// `max_buffered_bytes` bounds the sum of the clients' buffers, apart from one command.
  NetworkOptions network{};
  std::size_t max_connections = 16384;
  Limits limits{};
  /// For a client that writes a whole pipeline before it reads: this much of its input is kept,
  /// and then this much of its replies. If it still does not read it is dropped after `stuck_for`.
  std::size_t backlog_bytes = 64 * kMiB;
  Duration stuck_for = std::chrono::seconds(30);
  /// Runs MULTI ... EXEC as a batch that is not atomic, instead of refusing it.
  bool multi_as_batch = false;
  /// Ends the refusal, for a program that has a flag for the above.
  std::string batch_hint{};
  /// The owner calls `Server::settle` after every poll, which spares the worker a task each turn.
  bool settled_by_owner = false;
};

struct ServerStatistics {
  std::uint64_t connections = 0;  ///< Open now. The rest count from the start.
  std::uint64_t accepted = 0;
  std::uint64_t refused = 0;
  std::uint64_t wrong_passwords = 0;
  std::uint64_t protocol_errors = 0;
  std::uint64_t received_bytes = 0;
  std::uint64_t sent_bytes = 0;
  std::vector<std::pair<std::string_view, std::uint64_t>> calls;  ///< Of each command.

  /// As `prefix`_resp_connections, `prefix`_resp_commands_total and so on.
  void add_to(Metrics& metrics, const std::string& prefix) const;
};

/// A Redis port: listens, checks passwords, parses, bounds buffers and answers HELLO, AUTH, PING,
/// ECHO, QUIT, RESET, SELECT, CLIENT, COMMAND, CONFIG, INFO and MULTI. The rest go to a `Service`.
///
/// It has no thread. Use and destroy it on its worker's, but never destroy it from a handler.
class Server {
 public:
  /// `address` is HOST:PORT, or tls://HOST:PORT with the certificate of `options.network`.
  /// Errors: kInvalidArgument, kExists, kDenied (beyond loopback without a secret).
  [[nodiscard]] static Result<std::unique_ptr<Server>> listen(Worker& worker,
                                                              std::string_view address,
                                                              Service service,
                                                              const ServerOptions& options = {});
  virtual ~Server() = default;

  /// HOST:PORT or tls://HOST:PORT, numeric, with the real port in place of 0.
  [[nodiscard]] virtual const std::string& address() const = 0;

  /// Does what waits for the end of the turn: sends, resumes and closes. Not from a handler.
  virtual void settle() = 0;

  /// Takes no more clients or input. Each connection closes once the commands that were read from
  /// it have been answered and all its output has left.
  virtual void drain() = 0;
  [[nodiscard]] virtual std::size_t connections() const = 0;

  /// The one call that any thread may make.
  [[nodiscard]] virtual ServerStatistics statistics() const = 0;
};

}  // namespace rocketnet::resp
