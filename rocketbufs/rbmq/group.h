#pragma once

#include <map>

#include "rbmq/subscription_queue.h"
#include "rocketbufs/rout.h"

namespace rbmq::internal {

/// A queue group. Deals each letter to the next member that has room, and keeps a copy until that
/// member acknowledges it. It never drops one: when it is full, senders wait or are refused.
class Group final : public SubscriptionQueue {
 public:
  /// A member that has held its letters for too long.
  struct Overdue {
    rocketbufs::Connection connection;
    Duration silent_for;
  };

  Group(QueueLedger& ledger, Spec description, rocketbufs::rOut& out);

  /// `activity` counts the acknowledgements and keep-alives of the reader's connection. It must
  /// last until `leave`, and not change during `tick`.
  void join(const Reader& reader, const SubscribeOptions& options, const std::uint64_t& activity);
  /// What it has not acknowledged goes to the others, ahead of the queue.
  void leave(bid_t bid);
  /// A ticket that is not outstanding is ignored.
  void acknowledge(bid_t bid, std::uint32_t ticket);

  /// Lets `period` pass. Adds the members that should be disconnected: those whose letters another
  /// could take, or any that is overdue if `memory_is_short`.
  void tick(Duration period, Duration grace, bool memory_is_short, std::vector<Overdue>& overdue);
  /// Whether it has refused a message, and still would.
  [[nodiscard]] bool is_refusing() const;

  void on_room(bid_t bid) override;
  [[nodiscard]] std::vector<Reader> readers() const override;

 private:
  /// A letter that has been dealt. A large one is shared with other taps.
  struct Copy {
    std::vector<std::byte> own{};
    std::shared_ptr<SharedMessage> shared{};
    std::uint8_t timeouts = 0;  ///< How many members have held it for too long.

    [[nodiscard]] Bytes bytes() const { return shared ? shared->bytes() : Bytes(own); }
  };
  struct Slot {
    Copy copy{};  ///< Empty if the slot is free. Its own memory is used again.
    ByteBudget::Charge spare{};
    std::uint64_t order = 0;
    /// The slot's number, plus `kMaxPrefetch` for each use.
    std::uint32_t ticket = 0;
  };
  struct Member {
    Reader reader;
    std::size_t prefetch;
    Duration ack_timeout;
    const std::uint64_t* activity;
    std::uint64_t activity_seen = 0;
    std::optional<Duration> silent_for{};  ///< Since a tick found it holding letters.
    bool dismissed = false;
    std::vector<Slot> slots{};
    std::vector<std::uint32_t> free_slots{};
    std::size_t held_bytes = 0;
    bool in_line = false;

    [[nodiscard]] std::size_t held() const { return slots.size() - free_slots.size(); }
    [[nodiscard]] bool is_overdue() const;
  };

  bool hand_over(const QueuedMessage& letter) override;
  void count_held(Broker::Entry& entry) const override;
  void drop_held() override;

  /// Returns the slot that the caller must fill, or null if no member has room.
  [[nodiscard]] Slot* deal(QueuedMessage letter, std::uint64_t order);
  void enlist(Member& member);
  void move_on();

  rocketbufs::rOut& out_;
  std::map<bid_t, Member> members_;
  rocketnet::internal::Queue<bid_t> line_;  ///< Members that may have room, in turn.
  std::map<std::uint64_t, Copy> returned_;  ///< By order.
  std::uint64_t next_order_ = 0;
  Duration unattended_for_{};
};

}  // namespace rbmq::internal
