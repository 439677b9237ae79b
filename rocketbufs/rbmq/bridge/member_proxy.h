#pragma once

#include "rbmq/bridge/context.h"
#include "rbmq/groups/queue_client.h"
#include "rocketnet/events.h"

namespace rbmq::internal::bridge {

/// What a durable group gets when a `Subscriber` or `Broker::create_group` makes it. They promise
/// that a group never drops a message, so it has no dead-letter topic.
[[nodiscard]] inline groups::GroupSettings lossless_group() {
  return {StartPosition::earliest(), 0};
}

/// Stands for one `Subscriber` in a durable group, for as long as the group's topic is stored.
class MemberProxy final : public Pump {
 public:
  /// `joined` is as for `Bridge::join`.
  MemberProxy(Context& context, std::shared_ptr<QueueGroup> group,
              SubscriptionQueue::Recipient recipient, SubscribeOptions options,
              Bridge::Done joined);
  ~MemberProxy() override { forget_records(); }

  /// Says whether the topic is stored. It is called first, and then at each change.
  void set_stored(bool is_stored);
  /// Takes the subscriber's acknowledgements. Even none shows that it is at work.
  void acknowledge(std::span<const std::uint32_t> tickets);
  /// As `DurableMember::leave`. `done` may destroy it.
  void leave(bool is_orderly, Bridge::Done done);

  [[nodiscard]] bool is_settled() const {
    return !engine_ || !engine_->status() || engine_->settled();
  }

 private:
  struct Slot {
    std::optional<groups::MemberEngine::Ticket> held{};
    std::uint32_t ticket = 0;  ///< The slot's index, plus `kMaxPrefetch` for each use.
  };

  void take_turn() override;
  void answer_join();
  void on_failure();
  void pass_records_on();
  [[nodiscard]] bool send(const groups::MemberEngine::Delivery& delivery);
  void dismiss(const Error& why);
  void close_engine();
  void forget_records();
  void restart_silence();
  void check_silence();
  [[nodiscard]] std::size_t held() const { return slots_.size() - free_slots_.size(); }

  const std::shared_ptr<QueueGroup> group_;
  const SubscriptionQueue::Recipient recipient_;
  const SubscribeOptions options_;
  Bridge::Done joined_;
  Bridge::Done left_;
  bool is_stored_ = false;
  bool is_taking_ = true;
  bool is_stuck_ =
      false;  ///< It has been silent for a while, and has not read all that it was sent.
  std::unique_ptr<groups::MemberEngine> engine_;
  Observer on_change_{[this] { schedule(); }};
  /// A record that has timed out keeps its slot, since a late acknowledgement still counts.
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_slots_;
  rocketnet::Timer deadline_{context_.worker, [this] { schedule(); }};  ///< For joining or leaving.
  rocketnet::Timer pause_{context_.worker, [this] { schedule(); }};
  rocketnet::Timer silence_{context_.worker, [this] { check_silence(); }};
};

}  // namespace rbmq::internal::bridge
