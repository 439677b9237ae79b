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

/// The queue to a topic's plain subscribers, for what cannot be spliced: the messages of Redis
/// publishers, and stored records. It sends through a buffer that shares the splices' id.
class PlainSender final : public SubscriptionQueue {
 public:
  PlainSender(QueueAccounting& accounting, const std::string& topic, rocketbufs::rOut& out,
              bid_t bid)
      : SubscriptionQueue(accounting, {Kind::kPlain, topic}), out_(out), bid_(bid) {
    max_message_bytes_ = accounting.largest_message();
  }

 private:
  bool try_deliver(const QueuedMessage& message) override;

  rocketbufs::rOut& out_;
  const bid_t bid_;
};

/// Sends a message with its envelope. Errors: kWouldBlock, or why no ring can be made for it.
[[nodiscard]] Result<void> send_with_envelope(rocketbufs::rOut& out,
                                              const SubscriptionQueue::Recipient& to,
                                              const QueuedMessage& message);

}  // namespace rbmq::internal
