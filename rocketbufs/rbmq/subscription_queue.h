#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/queue.h"
#include "rbmq/protocol.h"
#include "rbmq/waiter.h"
#include "rocketbufs/connection.h"

namespace rbmq::internal {

/// The queue of a lone blocking subscriber, which need only cover the time to wake a sender.
inline constexpr std::size_t kBlockingQueueBytes = 256 * rocketbufs::kKiB;

/// The memory budget and the counters that a broker's queues share. Any thread may use it.
///
/// Past half the budget a queue may hold only 64 KiB, and past all of it only one small message, so
/// that stalled subscribers cannot starve the others.
class QueueAccounting {
 public:
  explicit QueueAccounting(std::size_t budget_bytes)
      : spare(budget_bytes / 8), budget_bytes_(budget_bytes) {}

  /// Whether a queue that has `queued` of its `limit` may take `more` bytes.
  [[nodiscard]] bool allows(std::size_t queued, std::size_t limit, std::size_t more) const;
  /// The same for a group with no member. That may last for ever, so a quarter is kept free.
  [[nodiscard]] bool allows_unattended(std::size_t queued, std::size_t limit,
                                       std::size_t more) const;
  [[nodiscard]] bool is_below_half() const { return used_ < budget_bytes_ / 2; }
  [[nodiscard]] bool is_exhausted() const { return used_ >= budget_bytes_; }
  /// Returns the size of the largest message for which a sending ring fits in the budget.
  [[nodiscard]] std::size_t largest_message() const {
    return rocketbufs::largest_delivery_within(budget_bytes_);
  }
  /// Arranges to wake `waiter`, whom an empty queue refused, when the budget has room. Returns
  /// false instead if it has room by now, since a sender cannot be woken before it has paused.
  [[nodiscard]] bool await_refund(const std::shared_ptr<Waiter>& waiter);
  void charge(std::size_t bytes) { used_ += bytes; }
  void refund(std::size_t bytes);
  [[nodiscard]] std::size_t used() const { return used_; }

  std::atomic<std::uint64_t> dropped = 0;
  std::atomic<std::uint64_t> redelivered = 0;
  std::atomic<std::uint64_t> disconnects = 0;
  ByteBudget spare;  ///< The limit on buffers that are kept for reuse.

 private:
  const std::size_t budget_bytes_;
  std::atomic<std::size_t> used_ = 0;
  std::atomic<bool> has_waiters_ = false;
  std::mutex mutex_;
  WaitQueue waiters_;
};

/// One copy of a message, shared by all the queues that keep it, and charged to the budget once.
class SharedMessage {
 public:
  SharedMessage(QueueAccounting& accounting, const QueuedMessage& message);
  SharedMessage(const SharedMessage&) = delete;
  SharedMessage& operator=(const SharedMessage&) = delete;
  ~SharedMessage() { accounting_.refund(size_); }

  [[nodiscard]] Bytes bytes() const { return {bytes_.get(), size_}; }

 private:
  QueueAccounting& accounting_;
  const std::size_t size_;
  const std::unique_ptr<std::byte[]> bytes_;
};

/// A bounded queue of copies of the messages that match a pattern. A message waits here only if it
/// cannot be delivered at once. Any thread may use it.
class SubscriptionQueue {
 public:
  enum class Kind : std::uint8_t {
    kNative,        ///< For native subscribers, from every publisher.
    kPlain,         ///< For a topic's plain subscribers, from Redis clients and from its log.
    kRedisChannel,  ///< These two are for Redis clients, from native publishers and from logs.
    kRedisPattern,
  };

  struct Spec {
    Kind kind;
    std::string pattern;
    std::string group{};
    WhenSlow when_slow = WhenSlow::kBlock;
    std::size_t limit_bytes = kBlockingQueueBytes;
    bool needs_details = false;  ///< Whether stored records are to be given with their details.
  };

  /// A native subscription that the queue delivers to.
  struct Recipient {
    rocketbufs::Connection connection;
    bid_t bid;
    bool wants_details = false;
  };

  SubscriptionQueue(QueueAccounting& accounting, Spec description)
      : spec(std::move(description)), accounting_(accounting) {}
  SubscriptionQueue(const SubscriptionQueue&) = delete;
  SubscriptionQueue& operator=(const SubscriptionQueue&) = delete;
  virtual ~SubscriptionQueue() = default;

  /// Whether the message fits. If not, `waiter` is woken when it should retry. Nothing is reserved,
  /// so each sending thread, and each sender that is owed a turn, can pass the limit by one
  /// message.
  [[nodiscard]] bool has_room(const QueuedMessage& message, const std::shared_ptr<Waiter>& waiter);
  /// Checks, after `has_room` has failed, whether the sender should get an error instead of
  /// waiting. Errors: kLimit (temporary), kNoMemory (permanent).
  [[nodiscard]] Result<void> check_refusal(const QueuedMessage& message);
  /// Delivers or queues a message. `shared` starts empty, and is passed to each queue that gets it.
  /// A message with no topic stands for a gap.
  void push(const QueuedMessage& message, std::shared_ptr<SharedMessage>& shared);
  /// Delivers what it can, after `try_deliver` has refused.
  void flush();
  /// Called when its sending buffer `bid` may have room.
  virtual void on_room(bid_t /*bid*/) { flush(); }
  /// Keeps `token` until it has delivered all that it holds now.
  void hold_until_sent(std::shared_ptr<void> token);
  /// Drops what it holds, and accepts and delivers no more. Returns how many messages it held.
  std::uint64_t close();
  /// Closes it if it is empty, atomically, so that no message can arrive in between.
  [[nodiscard]] bool close_if_empty();

  [[nodiscard]] Broker::Entry entry() const;
  [[nodiscard]] virtual std::vector<Recipient> recipients() const { return {}; }

  const Spec spec;
  std::atomic<std::size_t> subscribers = 0;

 protected:
  // These are called with the lock held.

  /// Delivers a message, or returns false to keep it queued until `flush`.
  [[nodiscard]] virtual bool try_deliver(const QueuedMessage& message) = 0;
  /// Handles a full queue, under `WhenSlow::kDisconnect`.
  virtual void on_overflow() {}
  /// Adds the messages that the derived class holds.
  virtual void count_held(Broker::Entry& /*entry*/) const {}
  virtual void drop_held() {}
  void flush_locked();
  /// Returns the shared copy of a large message. Call it only in `try_deliver`.
  [[nodiscard]] std::shared_ptr<SharedMessage> share(const QueuedMessage& message);
  void wake_waiters() { waiters_.wake(); }

  QueueAccounting& accounting_;
  mutable std::mutex mutex_;
  /// The largest message that it accepts. A queue that never drops refuses what it could not send.
  std::size_t max_message_bytes_ = SIZE_MAX;
  bool unattended_ = false;  ///< Whether it is a group with no member.
  bool refusing_ = false;    ///< Whether senders get an error when it is full.
  bool has_refused_ = false;

 private:
  [[nodiscard]] bool fits(const QueuedMessage& message) const {
    return unattended_
               ? accounting_.allows_unattended(queued_bytes_, spec.limit_bytes, message.size())
               : accounting_.allows(queued_bytes_, spec.limit_bytes, message.size());
  }
  [[nodiscard]] bool deliver_with_gap(QueuedMessage message,
                                      std::shared_ptr<SharedMessage>* shared);
  void report_missed();
  void shrink_storage();
  [[nodiscard]] Bytes front();
  void pop();
  void clear();

  /// The queued messages, each after its size. A size of 0 stands for the next of `large_`.
  rocketnet::internal::ByteQueue bytes_;
  rocketnet::internal::Queue<std::shared_ptr<SharedMessage>> large_;
  std::size_t queued_bytes_ = 0;
  std::uint64_t queued_ = 0;
  std::uint64_t missed_ = 0;  ///< Dropped since the last delivery.
  std::uint64_t dropped_ = 0;
  std::shared_ptr<SharedMessage>* shared_copy_ = nullptr;
  std::uint64_t popped_ = 0;
  /// The tokens of `hold_until_sent`, each with the value of `popped_` that releases it.
  std::vector<std::pair<std::uint64_t, std::shared_ptr<void>>> tokens_;
  WaitQueue waiters_;
  bool closed_ = false;
};

}  // namespace rbmq::internal
