#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "rocketnet/events.h"
#include "rocketnet/worker.h"
#include "security/admission.h"
#include "security/tls_context.h"
#include "server/counter.h"
#include "server/stream_budget.h"
#include "transport/tcp/port.h"

namespace rocketnet::internal {

class SocketAcceptor;
class StreamConnection;

struct StreamOptions {
  /// Its secret is the password, which a client must give within `stuck_for`. Its
  /// `max_buffered_bytes` bounds the sum of the clients' buffers, apart from one request.
  NetworkOptions network{};
  std::size_t max_connections = 16384;
  /// For a client that writes a whole pipeline before it reads: this much of its input is kept,
  /// and then this much of its replies. If it still does not read it is dropped after `stuck_for`.
  std::size_t backlog_bytes = 64 * kMiB;
  Duration stuck_for = std::chrono::seconds(30);
  /// The owner calls `StreamServer::flush` after every poll, which spares the worker a task.
  bool flushed_by_owner = false;
};

/// A TCP or TLS server for a request-and-reply protocol that is not RocketNet's own. It accepts
/// connections, bounds their number and their buffers, flushes them after each poll and drains
/// them. A protocol derives from it and from `StreamConnection`.
///
/// It has no thread. Use and destroy it on its worker's, but never destroy it from a request.
class StreamServer {
 public:
  /// A listening socket that has passed the checks of `bind`.
  struct Binding {
    Port port;
    ListenerTls tls;  ///< Null without TLS.
  };

  /// How the server speaks of its protocol. Both texts are literals.
  struct ProtocolInfo {
    std::string_view name;        ///< For the log, as in "Redis".
    std::string_view full_reply;  ///< Sent to a client that is over the connection limit.
  };

  /// Any thread may read these.
  struct Counters {
    Counter connections;  ///< Open now. The rest count from the start.
    Counter accepted;
    Counter refused;
    Counter wrong_passwords;
    Counter protocol_errors;
    Counter received_bytes;
    Counter sent_bytes;
  };

  using Connections = std::map<std::uint64_t, std::unique_ptr<StreamConnection>>;

  /// `address` is HOST:PORT, or tls://HOST:PORT with the certificate of `options.network`.
  /// Errors: kInvalidArgument, kExists, kDenied (beyond loopback without a secret).
  [[nodiscard]] static Result<Binding> bind(std::string_view address, const StreamOptions& options);

  StreamServer(const StreamServer&) = delete;
  StreamServer& operator=(const StreamServer&) = delete;
  virtual ~StreamServer();

  /// Sends, resumes and closes the connections that are due. Not from a request.
  void flush();
  /// Takes no more clients or input. Each connection closes once the requests that were read from
  /// it have been answered and all its output has left.
  void drain();

  /// HOST:PORT or tls://HOST:PORT, numeric, with the real port in place of 0.
  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] const Port& port() const { return port_; }
  /// By id, and so oldest first.
  [[nodiscard]] const Connections& connections() const { return connections_; }
  [[nodiscard]] const Counters& counters() const { return counters_; }

 protected:
  StreamServer(Worker& worker, Binding binding, const StreamOptions& options,
               ProtocolInfo protocol);

  [[nodiscard]] virtual std::unique_ptr<StreamConnection> make_connection(std::uint64_t id,
                                                                          Fd socket,
                                                                          std::string peer) = 0;

 private:
  friend class StreamConnection;

  void accept(Fd socket);
  /// Returns false if a new connection must be refused.
  [[nodiscard]] bool make_room();
  /// Flushes `connection` after this poll. It must not be scheduled already.
  void schedule_flush(StreamConnection& connection);
  [[nodiscard]] StreamConnection* find(std::uint64_t id) const;
  void tick();

  // stream_budget.cc
  /// Starts to look for stalled connections, because another has begun to wait for the budget.
  void start_stall_checks();
  void close_stalled();
  void wake_waiters();
  /// Closes the connections with the most unsent output until the rest is within the budget.
  void shed_output(bool only_stalled);

  Worker& worker_;
  const StreamOptions options_;
  const ProtocolInfo protocol_;
  Port port_;  ///< Its socket goes to the acceptor.
  const ListenerTls tls_;
  const std::string address_;
  Counters counters_;
  Clock::time_point coarse_now_;  ///< The time to within a second, which costs no clock read.
  ByteQueue discarded_;
  StreamBudget budget_;
  GuessLimiter guesses_;
  ThrottledLog log_;
  const std::size_t max_unauthenticated_;
  /// The connections that have yet to give the password. The first may lose its place to a new one.
  std::set<std::uint64_t> unauthenticated_;

  std::vector<StreamConnection*> scheduled_;
  std::vector<StreamConnection*> flushing_;
  Connections connections_;
  std::unique_ptr<SocketAcceptor> acceptor_;
  Timer ticker_;
  Timer stall_check_;  ///< Runs while a connection waits for the budget.
  /// Tells a submitted task whether the server still exists.
  const std::shared_ptr<StreamServer*> self_ = std::make_shared<StreamServer*>(this);
};

}  // namespace rocketnet::internal
