#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "core/control_channel.h"
#include "core/output_state.h"

namespace rocketbufs::internal {

/// The rOut's side of one connection: the peer's subscriptions, and their callbacks. Subscriptions
/// and control messages wait here while there is no rOut. It belongs to its loop.
class Sender final : public LoopJob {
 public:
  /// A peer that `is_restricted` is sent only the buffers that are permitted when it subscribes.
  /// Its other subscriptions are reported as usual, and stay empty.
  Sender(std::shared_ptr<ConnectionWriter> writer, bool is_restricted);

  /// Any thread may call it.
  void set_permitted(bid_t bid, bool is_permitted);

  void attach(std::shared_ptr<OutputState> output, Connection connection);
  void detach();
  /// Closes the connection with an error if the peer awaits data that will now never be sent.
  void abandon();

  /// Handles a message from the peer. Returns false on a protocol violation.
  [[nodiscard]] bool on_message(MessageHeader header, Bytes body);
  void on_end(const Error& why);

  void hold_until_consumed(const std::shared_ptr<FlushToken>& token);
  /// Calls `OutboundSubscription::finish` on each subscription.
  void finish();
  [[nodiscard]] bool is_finished() const;
  [[nodiscard]] ControlChannel& control_channel() { return control_channel_; }

  /// Returns the number of messages from the peer's rIn, which rises unless the peer is stopped.
  [[nodiscard]] std::uint64_t messages_received() const { return messages_received_; }
  void report_stall(bid_t bid, Duration lasted);

 private:
  struct Event {
    enum class Kind { kSubscribed, kUnsubscribed, kConsumed, kUnconsumed, kStalled } kind{};
    bid_t bid = 0;
    std::size_t amount = 0;
    std::uint64_t controls_before = 0;
  };

  void run() override;
  bool run_next_callback(const OutputCallbacks& callbacks, Connection& connection);
  [[nodiscard]] bool on_subscribe(bid_t bid);
  void on_unsubscribe(bid_t bid);
  [[nodiscard]] bool on_credit(OutboundSubscription& outbound, bid_t bid, StreamPosition consumed);
  [[nodiscard]] bool permits(bid_t bid) const;
  void link(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound);
  void unlink(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound, const Error& why);
  void charge_unattached();
  void push_event(Event::Kind kind, bid_t bid, std::size_t amount = 0);

  const std::shared_ptr<ConnectionWriter> writer_;
  ControlChannel control_channel_;
  std::unordered_map<bid_t, std::shared_ptr<OutboundSubscription>> outbounds_;
  std::shared_ptr<OutputState> output_;
  std::optional<Connection> connection_;
  Queue<Event> events_;
  std::optional<Error> ended_;
  std::uint64_t messages_received_ = 0;
  std::size_t unattached_bytes_ = 0;
  bool thrown_ = false;

  const bool is_restricted_;
  mutable std::mutex permitted_mutex_;
  std::unordered_set<bid_t> permitted_;
};

}  // namespace rocketbufs::internal
