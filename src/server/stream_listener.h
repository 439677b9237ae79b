#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "security/admission.h"
#include "security/tls_context.h"
#include "transport/tcp/port.h"

namespace rocketnet::internal {

class StreamServer;

struct StreamOptions {
  /// If it has a secret, a client must give a password within `stuck_for`. Its
  /// `max_buffered_bytes` bounds the sum of the clients' buffers, apart from one request.
  NetworkOptions network{};
  std::size_t max_connections = 16384;
  /// For a client that writes a whole pipeline before it reads: this much of its input is kept,
  /// and then this much of its replies. If it still does not read it is dropped after `stuck_for`.
  std::size_t backlog_bytes = 64 * kMiB;
  Duration stuck_for = std::chrono::seconds(30);
  /// The owner calls `StreamServer::flush` after every poll, which spares the worker a task.
  bool flushed_by_owner = false;
  /// How many servers will share the listener. Each gets an equal part of `max_buffered_bytes`.
  unsigned workers = 1;
  /// The protocol checks `StreamConnection::rights` for each request. Otherwise only clients that
  /// have every right on everything are admitted.
  bool enforces_rights = false;
  /// For a proxy, which is its servers' client: it may hold a credential in place of the root, and
  /// then admits only that one's password.
  bool accepts_credential = false;
};

/// A port, and all that its `StreamServer`s share: the rules of admission, and the turn to exceed
/// the budget. It deals each client to the server that has the fewest. Ordinary requests never
/// touch it.
///
/// Any thread may use it, but its servers may be made and destroyed only while no other thread
/// polls any of their workers.
class StreamListener {
 public:
  /// `address` is HOST:PORT, or tls://HOST:PORT with the certificate of `options.network`.
  /// Errors: kInvalidArgument, kExists, kDenied (beyond loopback without a secret).
  [[nodiscard]] static Result<std::shared_ptr<StreamListener>> open(std::string_view address,
                                                                    const StreamOptions& options);
  StreamListener(Port port, ListenerTls tls, std::size_t max_connections);

  /// HOST:PORT or tls://HOST:PORT, numeric, with the real port in place of 0.
  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] const Port& port() const { return port_; }
  /// Null without TLS.
  [[nodiscard]] TlsContext tls() const { return tls_ ? tls_->get() : nullptr; }
  [[nodiscard]] const std::vector<StreamServer*>& servers() const { return servers_; }
  [[nodiscard]] std::size_t open_connections() const;
  [[nodiscard]] GuessLimiter& guesses() { return guesses_; }
  [[nodiscard]] ThrottledLog& log() { return log_; }

  /// Returns the listening socket to the first server, which is to pass its clients to `admit`.
  [[nodiscard]] Fd add(StreamServer& server);
  void remove(StreamServer& server);
  void admit(Fd socket);

  /// A connection that has yet to give the password may lose its place to a new one, oldest first.
  void note_unauthenticated(std::uint64_t id, StreamServer& server);
  void forget_unauthenticated(std::uint64_t id);

  // One server at a time may let a connection have the overdraft that `StreamBudget` describes.

  /// Queues `server` unless it is queued, and returns whether its turn has come.
  [[nodiscard]] bool claim_overdraft(StreamServer& server);
  /// Takes `server` off that queue, and wakes the one whose turn it is then.
  void release_overdraft(StreamServer& server);
  /// Whether some server is waiting for its turn.
  [[nodiscard]] bool overdraft_is_contended() const;

 private:
  /// Returns false if a new connection must be refused.
  [[nodiscard]] bool make_room();

  Port port_;  ///< Its socket goes to the first server.
  const ListenerTls tls_;
  const std::string address_;
  const std::size_t max_connections_;
  const std::size_t max_unauthenticated_;
  std::vector<StreamServer*> servers_;
  GuessLimiter guesses_;
  ThrottledLog log_;

  mutable std::mutex mutex_;  ///< Guards the rest.
  std::map<std::uint64_t, StreamServer*> unauthenticated_;
  std::deque<StreamServer*> overdraft_queue_;
};

}  // namespace rocketnet::internal
