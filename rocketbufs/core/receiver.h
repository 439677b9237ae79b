#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/control_channel.h"
#include "core/inbound_subscription.h"

namespace rocketbufs::internal {

/// The rIn's side of one connection: its subscriptions, and their callbacks. It belongs to its
/// loop, except where noted.
class Receiver final : public LoopJob {
 public:
  Receiver(std::shared_ptr<ConnectionWriter> writer, std::shared_ptr<RingBudget> budget);

  /// Handlers for the peer's messages. They return false on a protocol violation.
  [[nodiscard]] bool on_message(MessageHeader header, Bytes body);
  [[nodiscard]] bool on_write(bid_t bid, std::size_t bytes);
  void on_end(const Error& why);
  /// Sends credit for all that has been consumed, before closing.
  void send_final_credit();

  void subscribe(const std::shared_ptr<InboundSubscription>& inbound);
  void unsubscribe(const std::shared_ptr<InboundSubscription>& inbound);
  void resume(bid_t bid);
  /// Schedules whatever was waiting for a callback to be set.
  void on_callback_set();
  /// Implements `SourceReader::try_unblock` at the receiving end.
  [[nodiscard]] bool try_unblock(bid_t bid);

  // Any thread may call these two.

  [[nodiscard]] const std::shared_ptr<InputState>& input() const { return input_; }
  [[nodiscard]] ControlChannel& control_channel() { return control_channel_; }

 private:
  void run() override;
  void run_callbacks();
  [[nodiscard]] bool on_inbound_message(InboundSubscription& inbound, MessageType type, Bytes body);
  [[nodiscard]] bool on_unsubscribe_ack(bid_t bid);
  void mark_ready(InboundSubscription& inbound);
  [[nodiscard]] bool has_deferred() const;
  /// Whether something has arrived that a callback is still to be given.
  [[nodiscard]] bool owes_callbacks() const;

  const std::shared_ptr<ConnectionWriter> writer_;
  const std::shared_ptr<InputState> input_;
  ControlChannel control_channel_;
  std::unordered_map<bid_t, std::shared_ptr<InboundSubscription>> inbounds_;
  /// Ended subscriptions, oldest first. The peer may write to them until its kUnsubscribeAck.
  std::unordered_map<bid_t, std::vector<std::shared_ptr<InboundSubscription>>> unsubscribing_;
  Queue<std::shared_ptr<InboundSubscription>> ready_;
  CallbackTimeSlice time_slice_;
  std::optional<Error> ended_;
  bool end_reported_ = false;
  bool running_ = false;
  bool thrown_ = false;
};

}  // namespace rocketbufs::internal
