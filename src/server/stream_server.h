#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "rocketnet/events.h"
#include "rocketnet/worker.h"
#include "server/counter.h"
#include "server/stream_budget.h"
#include "server/stream_listener.h"

namespace rocketnet::internal {

class SocketAcceptor;
class StreamConnection;

/// One worker's part of a TCP or TLS server, for a request-and-reply protocol that is not
/// RocketNet's own. It takes connections from a `StreamListener`, bounds their buffers, flushes
/// them after each poll and drains them. A protocol derives from it and from `StreamConnection`.
///
/// It has no thread. Use it on its worker's, and never destroy it from a request.
class StreamServer {
 public:
  /// How the server speaks of its protocol. Both texts are literals.
  struct ProtocolInfo {
    std::string_view name;        ///< For the log, as in "Redis".
    std::string_view full_reply;  ///< Sent to a client that is over the connection limit.
  };

  /// Any thread may read these. A listener's first server counts all that it accepts and refuses.
  struct Counters {
    Counter accepted;
    Counter refused;
    Counter wrong_passwords;
    Counter protocol_errors;
    Counter received_bytes;
    Counter sent_bytes;
  };

  using Connections = std::map<std::uint64_t, std::unique_ptr<StreamConnection>>;

  StreamServer(const StreamServer&) = delete;
  StreamServer& operator=(const StreamServer&) = delete;
  virtual ~StreamServer();

  /// Sends, resumes and closes the connections that are due. Not from a request.
  void flush();
  [[nodiscard]] bool needs_flush() const { return !scheduled_.empty(); }
  /// Takes no more clients or input. Each connection closes once the requests that were read from
  /// it have been answered and all its output has left.
  void drain();

  /// Runs `task` in a later poll of its worker, unless the server is destroyed first. Any thread
  /// may call it. Errors: those of `Worker::submit`.
  [[nodiscard]] Result<void> submit(std::function<void(StreamServer&)> task);

  [[nodiscard]] Worker& worker() const { return worker_; }
  [[nodiscard]] const StreamListener& listener() const { return *listener_; }
  [[nodiscard]] const std::string& address() const { return listener_->address(); }
  [[nodiscard]] const Port& port() const { return listener_->port(); }
  /// Those on this worker: by id, and so oldest first.
  [[nodiscard]] const Connections& connections() const { return connections_; }
  [[nodiscard]] const Counters& counters() const { return counters_; }

 protected:
  StreamServer(Worker& worker, std::shared_ptr<StreamListener> listener,
               const StreamOptions& options, ProtocolInfo protocol);

  [[nodiscard]] virtual std::unique_ptr<StreamConnection> make_connection(std::uint64_t id,
                                                                          Fd socket,
                                                                          std::string peer) = 0;

 private:
  friend class StreamConnection;
  friend class StreamListener;

  void adopt(std::uint64_t id, Fd socket, std::string peer);
  /// Flushes `connection` after this poll. It must not be scheduled already.
  void schedule_flush(StreamConnection& connection);
  [[nodiscard]] StreamConnection* find(std::uint64_t id) const;
  void tick();
  /// Has `review_standing` run when `rights` expire.
  void watch_expiry(const Rights& rights);
  /// Closes the connections whose credentials have expired or been revoked.
  void review_standing();

  // stream_budget.cc
  /// Starts to look for stalled connections, because another has begun to wait for the budget.
  void start_stall_checks();
  void close_stalled();
  void wake_waiters();
  /// Acts on what other servers have done about the overdraft.
  void review_budget();
  void end_overdraft();
  /// Closes the connections with the most unsent output until the rest is within the budget.
  void shed_output(bool only_stalled);

  Worker& worker_;
  const StreamOptions options_;
  const ProtocolInfo protocol_;
  const std::shared_ptr<StreamListener> listener_;
  std::atomic<std::size_t> load_ = 0;  ///< Its connections, and those on their way to it.
  bool draining_ = false;
  Counters counters_;
  Clock::time_point coarse_now_;  ///< The time to within a second, which costs no clock read.
  ByteQueue discarded_;
  StreamBudget budget_;
  bool claims_overdraft_ = false;  ///< It is in the listener's queue.

  std::vector<StreamConnection*> scheduled_;
  std::vector<StreamConnection*> flushing_;
  Connections connections_;
  std::unique_ptr<SocketAcceptor> acceptor_;  ///< Only the listener's first server has one.
  Timer ticker_;
  Timer stall_check_;  ///< Runs while a connection waits for the budget.
  Timer expiry_timer_;
  std::optional<std::chrono::sys_seconds> next_expiry_;
  std::atomic<bool> review_is_due_ = false;  ///< The revoked names may have changed.
  /// Tells a submitted task whether the server still exists.
  const std::shared_ptr<StreamServer*> self_ = std::make_shared<StreamServer*>(this);
  /// Made after the secret's own hook, and so run after it. Last, so that it ends first.
  ReloadHook on_reload_;
};

}  // namespace rocketnet::internal
