#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/control_channel.h"
#include "core/inbound_subscription.h"

namespace rocketbufs::internal {

/// The rIn's side of one connection: its subscriptions, and the callbacks about them.
/// It belongs to its loop, except where noted.
class Receiver final : public Job {
 public:
  Receiver(std::shared_ptr<ConnectionWriter> wire, std::shared_ptr<Budget> budget);

  /// These return false if the peer has broken the rules.
  [[nodiscard]] bool on_message(Header header, Bytes body);
  [[nodiscard]] bool on_write(bid_t bid, std::size_t bytes);
  void on_end(const Error& why);
  /// Tells the peer all that has been consumed, before closing.
  void settle();

  void subscribe(const std::shared_ptr<InboundSubscription>& inbound);
  void unsubscribe(const std::shared_ptr<InboundSubscription>& inbound);
  void resume(bid_t bid);
  /// A callback has been set: looks for what was waiting for it.
  void review();
  /// `Reader::hasten`, from this end.
  [[nodiscard]] bool hasten(bid_t bid);

  // For any thread.

  [[nodiscard]] const std::shared_ptr<Input>& input() const { return input_; }
  [[nodiscard]] ControlChannel& mailbox() { return mailbox_; }

 private:
  void run() override;
  void call_back();
  [[nodiscard]] bool on_inbound_message(InboundSubscription& inbound, Say say, Bytes body);
  [[nodiscard]] bool on_ended(bid_t bid);
  void note_arrival(InboundSubscription& inbound);
  [[nodiscard]] bool has_deferred() const;

  const std::shared_ptr<ConnectionWriter> wire_;
  const std::shared_ptr<Input> input_;
  ControlChannel mailbox_;
  std::unordered_map<bid_t, std::shared_ptr<InboundSubscription>> inbounds_;
  /// Given up, oldest first. The peer may write to them until it says that they have ended.
  std::unordered_map<bid_t, std::vector<std::shared_ptr<InboundSubscription>>> leaving_;
  Queue<std::shared_ptr<InboundSubscription>> line_;
  TurnLimit limit_;
  std::optional<Error> ended_;
  bool end_reported_ = false;
  bool running_ = false;
  bool thrown_ = false;
};

}  // namespace rocketbufs::internal
