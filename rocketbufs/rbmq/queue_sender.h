#pragma once

#include "rbmq/subscription_queue.h"
#include "rocketbufs/rout.h"

namespace rbmq::internal {

/// The queue of one native subscription, which it sends through its own buffer.
class QueueSender final : public SubscriptionQueue {
 public:
  QueueSender(QueueAccounting& accounting, Spec description, rocketbufs::rOut& out,
              Recipient recipient)
      : SubscriptionQueue(accounting, std::move(description)),
        out_(out),
        recipient_(std::move(recipient)) {
    subscribers = 1;
  }

  [[nodiscard]] std::vector<Recipient> recipients() const override { return {recipient_}; }

 private:
  bool try_deliver(const QueuedMessage& message) override;
  void on_overflow() override;

  rocketbufs::rOut& out_;
  const Recipient recipient_;
};

/// The queue from Redis publishers to a topic's plain subscribers. It sends through a buffer that
/// shares the topic's id with the topic's splices.
class RedisBridge final : public SubscriptionQueue {
 public:
  RedisBridge(QueueAccounting& accounting, const std::string& topic, rocketbufs::rOut& out,
              bid_t bid)
      : SubscriptionQueue(accounting, {Kind::kBridge, topic}), out_(out), bid_(bid) {
    max_message_bytes_ = accounting.largest_message();
  }

 private:
  bool try_deliver(const QueuedMessage& message) override;

  rocketbufs::rOut& out_;
  const bid_t bid_;
};

/// Sends a message with its envelope. Errors: kWouldBlock, or why no ring can be made for it.
[[nodiscard]] Result<void> send_with_envelope(rocketbufs::rOut& out, bid_t bid,
                                              const QueuedMessage& message);

}  // namespace rbmq::internal
