#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "core/control_channel.h"
#include "core/output.h"

namespace rocketbufs::internal {

/// The rOut's side of one connection: the peer's subscriptions, and the callbacks about them.
/// Subscriptions and control messages wait here while there is no rOut. It belongs to its loop.
class Sender final : public Job {
 public:
  explicit Sender(std::shared_ptr<ConnectionWriter> wire);

  void attach(std::shared_ptr<Output> output, Connection connection);
  void detach();
  /// Ends the connection in error if the peer is waiting for data that it will now never get.
  void abandon();

  /// Returns false if the peer has broken the rules.
  [[nodiscard]] bool on_message(Header header, Bytes body);
  void on_end(const Error& why);

  void hold_until_consumed(const std::shared_ptr<FlushToken>& token);
  /// See `OutboundSubscription::finish`.
  void finish();
  [[nodiscard]] bool is_finished() const;
  [[nodiscard]] ControlChannel& mailbox() { return mailbox_; }

  /// From the peer's rIn. Each shows that it is not stopped.
  [[nodiscard]] std::uint64_t messages_heard() const { return messages_heard_; }
  void note_stall(bid_t bid, Duration lasted);

 private:
  struct Event {
    enum class Kind { kSubscribed, kUnsubscribed, kConsumed, kUnconsumed, kStalled } kind{};
    bid_t bid = 0;
    std::size_t amount = 0;
    std::uint64_t controls_before = 0;
  };

  void run() override;
  bool call_next(const OutputCallbacks& callbacks, Connection& connection);
  [[nodiscard]] bool on_subscribe(bid_t bid);
  void on_unsubscribe(bid_t bid);
  [[nodiscard]] bool on_credit(OutboundSubscription& outbound, bid_t bid, StreamPosition consumed);
  void link(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound);
  void unlink(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound, const Error& why);
  void count_parked();
  void note(Event::Kind kind, bid_t bid, std::size_t amount = 0);

  const std::shared_ptr<ConnectionWriter> wire_;
  ControlChannel mailbox_;
  std::unordered_map<bid_t, std::shared_ptr<OutboundSubscription>> outbounds_;
  std::shared_ptr<Output> output_;
  std::optional<Connection> connection_;
  Queue<Event> events_;
  std::optional<Error> ended_;
  std::uint64_t messages_heard_ = 0;
  std::size_t parked_bytes_ = 0;
  bool thrown_ = false;
};

}  // namespace rocketbufs::internal
