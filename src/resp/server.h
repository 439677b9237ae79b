#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "resp/command_table.h"
#include "resp/service.h"
#include "server/stream_server.h"

namespace rocketnet {
class Metrics;
}

namespace rocketnet::resp {

struct ServerOptions : internal::StreamOptions {
  Limits limits{};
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

  /// Adds them as `prefix`_resp_connections, `prefix`_resp_commands_total and so on.
  void add_to(Metrics& metrics, const std::string& prefix) const;
};

/// One worker's part of a Redis port. It answers HELLO, AUTH, PING, ECHO, QUIT, RESET, SELECT,
/// CLIENT, COMMAND, CONFIG, INFO, MULTI and DISCARD, and passes the other commands to a `Service`.
class Server final : public internal::StreamServer {
 public:
  /// Opens a port that has one worker. Errors: those of `StreamListener::open`.
  [[nodiscard]] static Result<std::unique_ptr<Server>> listen(Worker& worker,
                                                              std::string_view address,
                                                              Service service,
                                                              const ServerOptions& options = {});
  /// All the servers of a listener have the same options and the same commands.
  Server(Worker& worker, std::shared_ptr<internal::StreamListener> listener, Service service,
         const ServerOptions& options);
  ~Server() override;

  /// Those of the whole port. Any thread may call it.
  [[nodiscard]] ServerStatistics statistics() const;

  [[nodiscard]] const ServerOptions& options() const { return redis_options_; }
  [[nodiscard]] const Service& service() const { return service_; }
  [[nodiscard]] const CommandTable& commands() const { return commands_; }
  [[nodiscard]] Clock::time_point started_at() const { return started_at_; }

 private:
  [[nodiscard]] std::unique_ptr<internal::StreamConnection> make_connection(
      std::uint64_t id, internal::Fd socket, std::string peer) override;

  const ServerOptions redis_options_;
  const Service service_;
  CommandTable commands_;
  const Clock::time_point started_at_ = Clock::now();
};

}  // namespace rocketnet::resp
