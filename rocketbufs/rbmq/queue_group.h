#pragma once

#include <map>

#include "rbmq/subscription_queue.h"
#include "rocketbufs/rout.h"

namespace rbmq::internal {

/// A queue group. It assigns each message to the next member that has room, and keeps a copy until
/// that member acknowledges it. It never drops one: when it is full, senders wait or are refused.
class QueueGroup final : public SubscriptionQueue {
 public:
  /// A member that has held its messages for too long.
  struct OverdueMember {
    rocketbufs::Connection connection;
    Duration silent_for;
  };

  QueueGroup(QueueAccounting& accounting, Spec description, rocketbufs::rOut& out);

  /// Adds a member. `activity` counts the acknowledgements and keep-alives of its connection. It
  /// must stay valid until `leave`, and not change during `tick`.
  void join(const Recipient& recipient, const SubscribeOptions& options,
            const std::uint64_t& activity);
  /// Removes a member. Its unacknowledged messages go to the others, ahead of the queue.
  void leave(bid_t bid);
  /// Acknowledges a message. A ticket that is not outstanding is ignored.
  void acknowledge(bid_t bid, std::uint32_t ticket);

  /// Sends one member a record that the durable group of the same name keeps, and this one does
  /// not. Returns false if it cannot now, and then wakes `waiter` when it may.
  [[nodiscard]] bool send_durable(bid_t bid, const QueuedMessage& message,
                                  const std::shared_ptr<Waiter>& waiter);

  /// Whether a member's callbacks are known to have returned from all that it was sent.
  [[nodiscard]] bool has_consumed(bid_t bid) const { return out_.unconsumed(bid) == 0U; }

  /// Advances time by `period`. Appends the overdue members that should be disconnected: those
  /// whose messages another could take, or all of them if `memory_is_short`.
  void tick(Duration period, Duration grace, bool memory_is_short,
            std::vector<OverdueMember>& overdue);
  /// Whether it has refused a message, and still would.
  [[nodiscard]] bool is_refusing() const;

  void on_room(bid_t bid) override;
  [[nodiscard]] std::vector<Recipient> recipients() const override;

 private:
  /// A message that awaits acknowledgement. A large one is shared with other queues.
  struct HeldMessage {
    std::vector<std::byte> own{};
    std::shared_ptr<SharedMessage> shared{};
    std::uint8_t timeouts = 0;  ///< How many members have held it for too long.

    [[nodiscard]] Bytes bytes() const { return shared ? shared->bytes() : Bytes(own); }
  };
  struct Slot {
    HeldMessage copy{};  ///< Empty if the slot is free. Its buffer is reused.
    ByteBudget::Charge spare{};
    std::uint64_t order = 0;
    /// The slot's index, plus `kMaxPrefetch` for each use, below `kDurableTicket`.
    std::uint32_t ticket = 0;
  };
  struct Member {
    Recipient recipient;
    std::size_t prefetch;
    Duration ack_timeout;
    const std::uint64_t* activity;
    std::uint64_t activity_seen = 0;
    /// Counted from the first tick that found it holding messages.
    std::optional<Duration> silent_for{};
    bool dismissed = false;
    std::vector<Slot> slots{};
    std::vector<std::uint32_t> free_slots{};
    std::size_t held_bytes = 0;
    bool is_ready = false;
    std::shared_ptr<Waiter> durable_sender{};  ///< It waits for room in the member's buffer.

    [[nodiscard]] std::size_t held() const { return slots.size() - free_slots.size(); }
    [[nodiscard]] bool is_overdue() const;
  };

  bool try_deliver(const QueuedMessage& message) override;
  void count_held(Broker::Entry& entry) const override;
  void drop_held() override;

  /// Sends to the next ready member. Returns the slot to fill, or null if no member has room.
  [[nodiscard]] Slot* assign(QueuedMessage message, std::uint64_t order);
  void mark_ready(Member& member);
  void assign_pending();

  rocketbufs::rOut& out_;
  std::map<bid_t, Member> members_;
  rocketnet::internal::Queue<bid_t> ready_members_;    ///< Members that may have room, round robin.
  std::map<std::uint64_t, HeldMessage> to_redeliver_;  ///< Messages to redeliver, by their order.
  std::uint64_t next_order_ = 0;
  Duration unattended_for_{};
};

}  // namespace rbmq::internal
