#pragma once

#include <map>

#include "rbmq/groups/record_supply.h"

namespace rbmq::internal::groups {

/// Deals the records of one active group to its members, and applies what they report.
///
/// When a member is lost, only a record that it is known to have been handling counts as failed.
/// The others come under suspicion. A suspect is dealt alone, so that the next loss tells.
class Dispatcher {
 public:
  class Member {
   private:
    friend class Dispatcher;
    /// What the next pass over the records takes from it.
    enum class Recall : std::uint8_t {
      kNothing,
      kOvertaken,
      kTimedOut,
      kCrashed,
      kLeft,
      kReplaced
    };
    struct Confirmation {
      DurableGroup::Version version = 0;
      std::uint64_t settlements = 0;
    };

    std::uint64_t number = 0;
    std::uint64_t id = 0;  ///< As in its request.
    std::function<void()> hang_up;
    MessageLink* link = nullptr;  ///< Null once it is gone.
    std::size_t prefetch = 0;
    Duration ack_timeout{};
    ByteBudget::Charge unsent;
    bool is_taking = false;
    bool has_left = false;
    bool is_queued = false;   ///< It is in `ready_`.
    bool is_waiting = false;  ///< It is in `unconfirmed_`.
    bool holds_suspect = false;
    Recall recall = Recall::kNothing;
    std::size_t held = 0;
    std::size_t held_bytes = 0;

    // Values of `Unfinished::sequence`.
    std::uint64_t last_dealt = 0;
    std::uint64_t last_settled = 0;
    std::uint64_t begun = 0;
    std::uint64_t settled_at_check = 0;
    std::uint64_t recalled_before = 0;
    std::uint64_t patient_through = 0;

    unsigned patience = 0;  ///< How often its timeout is doubled.
    Time progress_time{};
    Time check_time{};
    Time lost_time{};

    // Counts of its settlements.
    std::uint64_t received = 0;
    std::uint64_t saving = 0;
    std::uint64_t committed = 0;
    std::uint64_t confirmed = 0;
    Confirmation confirmations[2];  ///< For an even version, and for an odd one.
  };

  /// `on_ended` must destroy it, and runs when it has no member and no work, or must start afresh.
  /// It deals nothing before `not_before`, so that members can first claim what they have in hand.
  Dispatcher(QueueContext& context, DurableGroup& group, Time not_before,
             std::function<void()> on_ended);

  /// Those that have not left.
  [[nodiscard]] std::size_t members() const { return present_; }
  [[nodiscard]] std::size_t held() const { return held_; }
  [[nodiscard]] bool is_dead_lettering() const { return supply_.is_dead_lettering(); }

  /// `link` must last until `remove`, or as long as the dispatcher. If the member comes back on
  /// another, `hang_up` is called, and takes the place of `remove`.
  [[nodiscard]] Member& add(MessageLink& link, const QueueRequest& request,
                            std::function<void()> hang_up);
  /// Its connection has ended. That is a crash, unless it had left or is soon back.
  void remove(Member& member, bool may_come_back);
  /// Returns false if the message is malformed.
  [[nodiscard]] bool on_message(Member& member, QueueMessage type, Bytes head, Bytes payload);
  /// Its link has drained, or is no longer stalled.
  void on_room(Member& member);
  /// Deals no more.
  void halt();

 private:
  using Recall = Member::Recall;

  void run();
  void tick();
  void set_taking(Member& member, bool is_taking);
  [[nodiscard]] static bool can_take(const Member& member);
  void queue_if_ready(Member& member);
  void deal();
  [[nodiscard]] bool deal_to(Member& member, const RecordSupply::Offer& offer, std::size_t share);
  void hold(Member& member, Unfinished& record, Time now);
  void let_go(Place place, const Unfinished& record, Member* likely_holder);

  void settle(Member& member, const Settlement& settlement, Time now);
  void save_settlements();
  void on_committed();
  static void confirm(Member& member);

  void check_timeouts(Member& member, Time now);
  void recall(Member& member, Recall what);
  void recall_records();
  void count_loss(const Member& member, Unfinished& record) const;
  [[nodiscard]] unsigned suspicions_to_isolate() const;

  QueueContext& context_;
  DurableGroup& group_;
  const std::function<void()> on_ended_;
  SharedDeferred task_;
  RecordSupply supply_;
  Observer commit_observer_;
  rocketnet::Timer tick_;
  bool is_halted_ = false;

  std::map<std::uint64_t, Member> members_;
  std::map<std::uint64_t, std::uint64_t> numbers_;  ///< By `Member::id`.
  std::uint64_t last_number_ = 0;
  std::size_t present_ = 0;
  std::size_t demand_ = 0;
  std::size_t held_ = 0;
  // These list members by number, and some may be gone.
  rocketnet::internal::Queue<std::uint64_t> ready_;
  std::vector<std::uint64_t> unconfirmed_;
  std::vector<std::uint64_t> recalled_;
  bool has_heard_ = false;
  /// The number of the last member, while it may yet come back. If it does not, whoever comes next
  /// should get its records first.
  std::uint64_t awaited_ = 0;
};

}  // namespace rbmq::internal::groups
