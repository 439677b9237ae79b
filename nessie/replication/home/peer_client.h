#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>

#include "protocol/log.h"
#include "replication/node_context.h"
#include "replication/wire.h"

namespace nessie::internal {

/// A node's connection to another member. It dials again by itself.
class PeerClient {
 public:
  /// Generous, since a node that is really silent is replaced, and that ends the wait.
  static constexpr Duration kAnswerTimeout = std::chrono::seconds(30);

  explicit PeerClient(NodeContext& site);
  PeerClient(const PeerClient&) = delete;
  PeerClient& operator=(const PeerClient&) = delete;
  ~PeerClient();

  /// Leads to the holder of `role` from now on, or to nobody.
  void follow(const Role& role);
  /// Dials, and sends the backlog. Never call it from a worker's handler.
  void tick(Time now);
  /// Counts `elapsed` as silence, and sends a heartbeat if that has lasted.
  void check_pulse(Duration elapsed);

  [[nodiscard]] bool vacant() const { return holder_.holder == 0; }
  [[nodiscard]] const Role& holder() const { return holder_; }
  [[nodiscard]] bool up() const;
  /// Counts the connections so far. What was sent on an earlier one may not have arrived.
  [[nodiscard]] std::uint64_t connections() const { return connections_; }
  void hang_up(const Error& why);

  /// Whether the member itself has answered on this connection, and no heartbeat is overdue.
  [[nodiscard]] bool answers() const;
  /// Whether it has been silent for so long that, had it died, its lease would have lapsed.
  [[nodiscard]] bool unreachable() const;
  /// Whether its address refuses connections, or another member answers there.
  [[nodiscard]] bool dead() const { return dead_; }

  /// The member is about to leave, so that a write to it might never be acknowledged.
  void note_leaving() { leaving_for_ = std::chrono::seconds(1); }
  [[nodiscard]] bool leaving() const { return leaving_for_ > Duration::zero(); }

  /// Its reply, if it has one, goes to `on_reply`.
  void tell(MessageType type, Bytes body) { send(type, 0, body); }
  std::function<void(const Message&)> on_reply;

  /// Sends at once. Errors: the node's; kPeerLost if it is down, silent or replaced.
  Task<Result<std::string>> ask(MessageType type, Bytes body, Duration timeout = kAnswerTimeout);

 private:
  class Socket;
  using Answer = std::optional<Result<std::string>>;

  void send(MessageType type, std::uint32_t id, Bytes body);
  void dial();
  void warn(const Error& why);
  void send_heartbeat();
  void receive(const Message& message, Bytes body);
  void abandon_questions();

  NodeContext& site_;
  Role holder_;
  std::unique_ptr<Socket> socket_;
  std::shared_ptr<PeerClient*> dialling_;  ///< Dropping it disowns the attempt.
  Time dial_at_{};
  std::uint64_t connections_ = 0;
  std::uint32_t last_id_ = 0;
  std::unordered_map<std::uint32_t, Answer*> questions_;
  bool warned_ = false;
  bool identified_ = false;
  bool dead_ = false;
  bool awaiting_pulse_ = false;
  Duration silence_{};
  Duration leaving_for_{};
};

/// One for each role. A node's own leads to nobody.
using Lines = std::vector<std::unique_ptr<PeerClient>>;

}  // namespace nessie::internal
