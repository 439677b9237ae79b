#pragma once

#include "rbmq/subscription_queue.h"
#include "rocketbufs/rout.h"

namespace rbmq::internal {

/// Sends letters to one subscription, through a buffer of its own.
class QueueSender final : public SubscriptionQueue {
 public:
  QueueSender(QueueLedger& ledger, Spec description, rocketbufs::rOut& out, Reader reader)
      : SubscriptionQueue(ledger, std::move(description)), out_(out), reader_(std::move(reader)) {
    subscribers = 1;
  }

  [[nodiscard]] std::vector<Reader> readers() const override { return {reader_}; }

 private:
  bool hand_over(const QueuedMessage& letter) override;
  void on_overflow() override;

  rocketbufs::rOut& out_;
  const Reader reader_;
};

/// Sends what Redis clients publish to a topic's plain subscribers, through a buffer that shares
/// the topic's id with its splices.
class Bridge final : public SubscriptionQueue {
 public:
  Bridge(QueueLedger& ledger, const std::string& topic, rocketbufs::rOut& out, bid_t bid)
      : SubscriptionQueue(ledger, {Kind::kBridge, topic}), out_(out), bid_(bid) {
    max_letter_bytes_ = ledger.largest_letter();
  }

 private:
  bool hand_over(const QueuedMessage& letter) override;

  rocketbufs::rOut& out_;
  const bid_t bid_;
};

/// Errors: kWouldBlock, or why there can be no ring for it.
[[nodiscard]] Result<void> send_letter(rocketbufs::rOut& out, bid_t bid,
                                       const QueuedMessage& letter);

}  // namespace rbmq::internal
