#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/queue.h"
#include "rbmq/byte_budget.h"
#include "rbmq/protocol.h"
#include "rbmq/waiter.h"
#include "rocketbufs/connection.h"

namespace rbmq::internal {

/// The queue of a lone subscriber that blocks only has to cover the time it takes to wake a sender.
inline constexpr std::size_t kBlockingQueueBytes = 256 * rocketbufs::kKiB;

/// The memory and the counters that a broker's queues share. Any thread may use it.
///
/// Past half the budget a queue may hold only 64 KiB, and past all of it only one small message. So
/// subscribers that stand still cannot take everything from those that move.
class QueueLedger {
 public:
  explicit QueueLedger(std::size_t budget_bytes)
      : spare(budget_bytes / 8), budget_bytes_(budget_bytes) {}

  /// Whether a queue that has `queued` of its `limit` may take `more` bytes.
  [[nodiscard]] bool allows(std::size_t queued, std::size_t limit, std::size_t more) const;
  /// The same for a group with no member. It may stay so for ever, and so leaves a quarter.
  [[nodiscard]] bool allows_unattended(std::size_t queued, std::size_t limit,
                                       std::size_t more) const;
  /// Whether less than half is used.
  [[nodiscard]] bool is_ample() const { return used_ < budget_bytes_ / 2; }
  [[nodiscard]] bool is_spent() const { return used_ >= budget_bytes_; }
  /// The largest letter for which there can be a ring to send it from.
  [[nodiscard]] std::size_t largest_letter() const {
    return rocketbufs::largest_delivery_within(budget_bytes_);
  }
  /// For an empty queue that was refused: wakes `waiter` when the budget has room. If it has by
  /// now, returns false instead, since a sender cannot be woken before it has paused.
  [[nodiscard]] bool await_refund(const std::shared_ptr<Waiter>& waiter);
  void charge(std::size_t bytes) { used_ += bytes; }
  void refund(std::size_t bytes);
  [[nodiscard]] std::size_t used() const { return used_; }

  std::atomic<std::uint64_t> dropped = 0;
  std::atomic<std::uint64_t> redelivered = 0;
  std::atomic<std::uint64_t> disconnects = 0;
  ByteBudget spare;  ///< For memory that is kept to be used again.

 private:
  const std::size_t budget_bytes_;
  std::atomic<std::size_t> used_ = 0;
  std::atomic<bool> has_waiters_ = false;
  std::mutex mutex_;
  Waiters waiters_;
};

/// One copy of a letter, for all the queues that must keep it. It is charged to the ledger once.
class SharedMessage {
 public:
  SharedMessage(QueueLedger& ledger, const QueuedMessage& letter);
  SharedMessage(const SharedMessage&) = delete;
  SharedMessage& operator=(const SharedMessage&) = delete;
  ~SharedMessage() { ledger_.refund(size_); }

  [[nodiscard]] Bytes bytes() const { return {bytes_.get(), size_}; }

 private:
  QueueLedger& ledger_;
  const std::size_t size_;
  const std::unique_ptr<std::byte[]> bytes_;
};

/// Takes copies of the messages that match a pattern, and hands them on. What cannot be handed on
/// at once waits in a bounded queue. Any thread may use it.
class SubscriptionQueue {
 public:
  enum class Kind : std::uint8_t {
    kNative,        ///< For native subscribers, from every publisher.
    kBridge,        ///< For a topic's plain subscribers, from Redis clients.
    kRedisChannel,  ///< These two are for Redis clients, from native publishers.
    kRedisPattern,
  };

  struct Spec {
    Kind kind;
    std::string pattern;
    std::string group{};
    WhenSlow when_slow = WhenSlow::kBlock;
    std::size_t limit_bytes = kBlockingQueueBytes;
  };

  /// A native subscription that it feeds.
  struct Reader {
    rocketbufs::Connection connection;
    bid_t bid;
  };

  SubscriptionQueue(QueueLedger& ledger, Spec description)
      : spec(std::move(description)), ledger_(ledger) {}
  SubscriptionQueue(const SubscriptionQueue&) = delete;
  SubscriptionQueue& operator=(const SubscriptionQueue&) = delete;
  virtual ~SubscriptionQueue() = default;

  /// If not, `waiter` is woken when it is worth asking again. Nothing is reserved, so each sending
  /// thread can pass the limit by one message. So can each sender that is owed a turn.
  [[nodiscard]] bool has_room(const QueuedMessage& letter, const std::shared_ptr<Waiter>& waiter);
  /// After `has_room` has said no: why the sender should be told rather than wait, if it should.
  /// Errors: kLimit (for now), kNoMemory (for good).
  [[nodiscard]] Result<void> check_refusal(const QueuedMessage& letter);
  /// `shared` starts empty, and goes to each tap that gets the letter.
  void push(const QueuedMessage& letter, std::shared_ptr<SharedMessage>& shared);
  /// Hands on what it can, after `hand_over` has refused.
  void flush();
  /// The buffer `bid`, which it sends from, may have room.
  virtual void on_room(bid_t /*bid*/) { flush(); }
  /// Keeps `token` until it has handed on all that it holds now.
  void hold_until_sent(std::shared_ptr<void> token);
  /// Drops what it holds, takes no more, and calls `hand_over` no more. Returns how many it held.
  std::uint64_t close();
  /// The same if it holds nothing, in one step, so that no message can come in between.
  [[nodiscard]] bool close_if_empty();

  [[nodiscard]] Broker::Entry entry() const;
  [[nodiscard]] virtual std::vector<Reader> readers() const { return {}; }

  const Spec spec;
  std::atomic<std::size_t> subscribers = 0;

 protected:
  // These have the lock.

  /// False to keep the letter until `flush`.
  [[nodiscard]] virtual bool hand_over(const QueuedMessage& letter) = 0;
  /// The queue is full, under kDisconnect.
  virtual void on_overflow() {}
  /// Adds the messages that the derived class holds.
  virtual void count_held(Broker::Entry& /*entry*/) const {}
  virtual void drop_held() {}
  void flush_locked();
  /// In `hand_over`: the copy of a large letter that all taps share.
  [[nodiscard]] std::shared_ptr<SharedMessage> share(const QueuedMessage& letter);
  void wake_waiters() { waiters_.wake(); }

  QueueLedger& ledger_;
  mutable std::mutex mutex_;
  /// A tap that must never drop a letter refuses one that it could not send.
  std::size_t max_letter_bytes_ = SIZE_MAX;
  bool unattended_ = false;  ///< It has no subscriber.
  bool refusing_ = false;    ///< When it is full, senders are told so.
  bool has_refused_ = false;

 private:
  [[nodiscard]] bool fits(const QueuedMessage& letter) const {
    return unattended_ ? ledger_.allows_unattended(queued_bytes_, spec.limit_bytes, letter.size())
                       : ledger_.allows(queued_bytes_, spec.limit_bytes, letter.size());
  }
  [[nodiscard]] bool offer(QueuedMessage letter, std::shared_ptr<SharedMessage>* shared);
  void report_missed();
  void limit_slack();
  [[nodiscard]] Bytes front();
  void pop();
  void clear();

  /// Each small letter follows its size. A size of 0 stands for the next of `large_`.
  rocketnet::internal::ByteQueue bytes_;
  rocketnet::internal::Queue<std::shared_ptr<SharedMessage>> large_;
  std::size_t queued_bytes_ = 0;
  std::uint64_t queued_ = 0;
  std::uint64_t missed_ = 0;  ///< Dropped since the last that was handed on.
  std::uint64_t dropped_ = 0;
  std::shared_ptr<SharedMessage>* offered_ = nullptr;
  std::uint64_t popped_ = 0;
  /// Each with the value of `popped_` that releases it.
  std::vector<std::pair<std::uint64_t, std::shared_ptr<void>>> tokens_;
  Waiters waiters_;
  bool closed_ = false;
};

}  // namespace rbmq::internal
