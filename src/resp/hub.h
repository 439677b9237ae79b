#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "security/admission.h"
#include "core/transport.h"
#include "resp/budget.h"
#include "resp/command_table.h"
#include "resp/server.h"
#include "rocketnet/events.h"
#include "transport/tcp/port.h"
#include "security/tls_context.h"

namespace rocketnet::resp {

/// What stands behind a `Server`: the listening socket, the peers, and the end of the turn.
class Hub final : public Server {
 public:
  struct Tallies {
    Tally connections;
    Tally accepted;
    Tally refused;
    Tally wrong_passwords;
    Tally protocol_errors;
    Tally received_bytes;
    Tally sent_bytes;
  };

  Hub(Worker& worker, internal::Port port, internal::ListenerTls tls, Service service,
      ServerOptions options);
  ~Hub() override;

  [[nodiscard]] const std::string& address() const override { return address_; }
  void settle() override;
  void drain() override;
  [[nodiscard]] std::size_t connections() const override { return peers_.size(); }
  [[nodiscard]] ServerStatistics statistics() const override;

  /// Has `peer` settled at the end of the turn. It must not be waiting for that already.
  void enlist(Peer& peer);

  /// Whether a connection has yet to give the password, and so may lose its place to a new one.
  void note_unproved(std::uint64_t id, bool unproved);
  /// For a connection that has begun to wait for the budget.
  void watch_budget();
  /// Closes those with the most unsent output until the rest is within the budget.
  void shed_output(bool only_stalled);

  [[nodiscard]] Budget& budget() { return budget_; }
  [[nodiscard]] internal::GuessLimiter& guesses() { return guesses_; }
  [[nodiscard]] internal::ThrottledLog& log() { return log_; }
  [[nodiscard]] Worker& worker() const { return worker_; }
  [[nodiscard]] const ServerOptions& options() const { return options_; }
  [[nodiscard]] const Service& service() const { return service_; }
  [[nodiscard]] const CommandTable& commands() const { return commands_; }
  [[nodiscard]] const internal::Port& port() const { return port_; }
  [[nodiscard]] const internal::ListenerTls& tls() const { return tls_; }
  [[nodiscard]] const std::map<std::uint64_t, std::unique_ptr<Peer>>& peers() const {
    return peers_;
  }
  [[nodiscard]] Tallies& tallies() { return tallies_; }
  [[nodiscard]] Clock::time_point started() const { return started_; }
  /// The time to within a second, which is free.
  [[nodiscard]] Clock::time_point recently() const { return recently_; }
  /// Where muted replies go.
  [[nodiscard]] internal::ByteQueue& nowhere() { return nowhere_; }

 private:
  void admit(internal::Fd socket);
  [[nodiscard]] bool make_room();
  void request_settling();
  void wake_waiters();
  void close_stalled();
  [[nodiscard]] Peer* find(std::uint64_t id) const;
  void tick();

  Worker& worker_;
  const ServerOptions options_;
  const Service service_;
  internal::Port port_;  ///< Its socket goes to the acceptor.
  const internal::ListenerTls tls_;
  const std::string address_;
  CommandTable commands_;
  Tallies tallies_;
  const Clock::time_point started_ = Clock::now();
  Clock::time_point recently_ = started_;
  internal::ByteQueue nowhere_;
  Budget budget_;
  internal::GuessLimiter guesses_;
  internal::ThrottledLog log_;
  const std::size_t max_unproved_;
  std::set<std::uint64_t> unproved_;  ///< Ids rise, so the first is the oldest.

  std::vector<Peer*> enlisted_;
  std::vector<Peer*> settling_;
  std::map<std::uint64_t, std::unique_ptr<Peer>> peers_;
  std::unique_ptr<internal::Acceptor> acceptor_;
  Timer ticker_;
  Timer stall_check_;  ///< Runs while anyone waits for the budget.
  std::shared_ptr<Hub*> self_ = std::make_shared<Hub*>(this);  ///< For tasks that may outlive it.
};

}  // namespace rocketnet::resp
