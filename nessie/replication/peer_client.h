#pragma once

#include <functional>
#include <memory>
#include <string>

#include "replication/log.h"
#include "replication/node_context.h"
#include "rpc/redialer.h"

namespace nessie::internal {

/// A node's connection to another member, for one coding group. It dials again by itself.
class PeerClient {
 public:
  /// Generous, since a node that is really silent is replaced, and that ends the wait.
  static constexpr Duration kAnswerTimeout = std::chrono::seconds(30);

  PeerClient(NodeContext& context, unsigned group);
  PeerClient(const PeerClient&) = delete;
  PeerClient& operator=(const PeerClient&) = delete;

  /// Connects to the holder of `role` from now on, or to nobody if it is vacant.
  void follow(const Role& role);
  /// Dials, and times requests out. Never call it from a worker's handler.
  void tick(Time now);
  /// Counts `elapsed` as silence, and sends a heartbeat if that has lasted.
  void check_heartbeat(Duration elapsed);

  [[nodiscard]] unsigned group() const { return group_; }
  [[nodiscard]] bool vacant() const { return holder_.holder == 0; }
  [[nodiscard]] const Role& holder() const { return holder_; }
  [[nodiscard]] bool up() const { return socket_ && socket_->open(); }
  /// Counts the connections so far. What was sent on an earlier one may not have arrived.
  [[nodiscard]] std::uint64_t connections() const { return connections_; }
  void disconnect(const Error& why);

  /// Whether the member itself has answered on this connection, and no heartbeat is overdue.
  [[nodiscard]] bool answers() const;
  /// Whether it has been silent for so long that, had it died, its lease would have expired.
  [[nodiscard]] bool unreachable() const;
  /// Whether its address refuses connections, or another member answers there.
  [[nodiscard]] bool dead() const { return dead_; }

  /// Whether it has said that its disk is full, and acknowledged nothing since.
  [[nodiscard]] bool disk_full() const { return disk_full_; }

  /// The member is about to leave, so that a write to it might never be acknowledged.
  void note_leaving() { leaving_for_ = std::chrono::seconds(1); }
  [[nodiscard]] bool leaving() const { return leaving_for_ > Duration::zero(); }

  /// Sends a notice, if the connection is up.
  template <class Notice>
  void tell(const Notice& notice, Bytes body = {}) {
    if (up()) socket_->post(RpcMessage::of(notice, encode(envelope()), body));
  }
  std::function<void(const AppendAck&)> on_append_ack;

  /// Sends a request at once, and gives the body of its reply.
  /// Errors: the node's; kPeerLost if it is down, silent or replaced.
  template <class Request>
  Task<Result<std::string>> ask(Request request, Bytes body = {},
                                Duration timeout = kAnswerTimeout) {
    if (!up()) co_return fail(no_answer());
    WaitGroup group(context_.scheduler, context_.scheduler.now() + timeout);
    std::string reply;
    const Sink sink{.text = &reply};
    PendingCall<Request> call;
    call.sink = &sink;
    socket_->post_call(group, call, request, encode(envelope()), body);
    socket_->connection().flush();
    const bool answered = co_await group.wait();
    if (!answered) co_return fail(no_answer());
    if (call.error) co_return fail(*call.error);
    co_return std::move(reply);
  }

 private:
  class Socket;

  static Error no_answer() { return {Errc::kPeerLost, "the node does not answer"}; }
  [[nodiscard]] Envelope envelope() const {
    return {holder_.since, context_.term, context_.role, group_};
  }
  void dial();
  void warn(const Error& why);
  void send_heartbeat();
  void take_notice(const RpcMessage& message);

  NodeContext& context_;
  const unsigned group_;
  Role holder_;
  std::unique_ptr<RpcClient> socket_;
  rocketnet::internal::Redialer redialer_;
  std::uint64_t connections_ = 0;
  bool warned_ = false;
  bool identified_ = false;
  bool dead_ = false;
  bool disk_full_ = false;
  bool awaiting_heartbeat_ = false;
  Duration silence_{};
  Duration leaving_for_{};
};

/// One group's connection for each role. That of the node's own role is vacant.
using RolePeers = std::vector<std::unique_ptr<PeerClient>>;

}  // namespace nessie::internal
