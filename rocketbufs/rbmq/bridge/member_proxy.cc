#include "rbmq/bridge/member_proxy.h"

#include <fmt/core.h>

#include "rbmq/common/authorizer.h"
#include "rocketnet/log.h"

namespace rbmq::internal::bridge {

MemberProxy::MemberProxy(Context& context, std::shared_ptr<QueueGroup> group,
                         SubscriptionQueue::Recipient recipient, SubscribeOptions options,
                         Bridge::Done joined)
    : Pump(context),
      group_(std::move(group)),
      recipient_(std::move(recipient)),
      options_(std::move(options)),
      joined_(std::move(joined)) {
  deadline_.start(context_.request_timeout);
}

void MemberProxy::set_stored(bool is_stored) {
  is_stored_ = is_stored;
  close_engine();
  pause_.cancel();
  schedule();
}

void MemberProxy::close_engine() {
  engine_.reset();
  forget_records();
}

void MemberProxy::take_turn() {
  if (left_) {
    if (!is_settled() && deadline_.running()) return;
    return std::exchange(left_, nullptr)({});
  }
  if (context_.members_are_stopped && std::exchange(is_taking_, false) && engine_)
    engine_->stop_taking();
  if (is_stored_ && is_taking_ && !engine_ && !pause_.running()) {
    // The engine has the broker's rights, so the coordinator cannot check the subscriber's.
    const auto check_dead_letters = [this](std::string_view topic) {
      return Authorizer::of(recipient_.connection).check_dead_letters(Right::kWrite, topic);
    };
    engine_ = groups::MemberEngine::open(context_.worker, context_.self, group_->spec.pattern,
                                         {options_.group, lossless_group(), options_.prefetch,
                                          options_.ack_timeout, check_dead_letters});
    on_change_.observe(engine_->changed());
  }
  if (engine_ && !engine_->status()) on_failure();
  if (joined_) answer_join();
  if (engine_ && is_taking_ && !joined_) pass_records_on();
}

void MemberProxy::answer_join() {
  if (!is_stored_ || (engine_ && engine_->ready())) {
    deadline_.cancel();
    std::exchange(joined_, nullptr)({});
  } else if (!deadline_.running()) {
    dismiss({Errc::kTimeout, "the group's coordinator is out of reach; see rbmq topic describe"});
  }
}

void MemberProxy::on_failure() {
  const Error why = engine_->status().error();
  close_engine();
  // The engine may learn of the topic's deletion before this broker does.
  if (why.code() == Errc::kNotFound) return pause_.start(kReopenPause);
  dismiss({why.code() == Errc::kClosed ? Errc::kPeerLost : why.code(), why.message()});
}

/// Refuses the subscription or, once that has been granted, ends the connection.
void MemberProxy::dismiss(const Error& why) {
  is_taking_ = false;
  const Error error = why.within(fmt::format("the group {} on {}", rocketnet::quote(options_.group),
                                             rocketnet::quote(group_->spec.pattern)));
  joined_ ? std::exchange(joined_, nullptr)(fail(error)) : recipient_.connection.close(error);
}

void MemberProxy::leave(bool is_orderly, Bridge::Done done) {
  if (joined_) dismiss({Errc::kAborted, "the member left before it had joined"});
  is_taking_ = false;
  // An engine that ends without leaving counts as a crash.
  if (engine_) is_orderly ? engine_->leave() : engine_->stop_taking();
  forget_records();
  left_ = std::move(done);
  deadline_.start(context_.request_timeout);
  schedule();
}

// Records

void MemberProxy::pass_records_on() {
  // After a timeout the engine is dealt nothing until `take`, so a stopped subscriber keeps no more
  // records from the others.
  if (is_held_back_ || is_stuck_) return;
  // The prefetch bounds a turn.
  engine_->take([this](const groups::MemberEngine::Delivery& delivery) { return send(delivery); });
}

bool MemberProxy::send(const groups::MemberEngine::Delivery& delivery) {
  if (held() == kMaxPrefetch) {
    dismiss({Errc::kTimeout,
             "disconnected, since it holds 4,096 records, of which some have timed out; "
             "acknowledge each, or raise ack-timeout"});
    return false;
  }
  auto message =
      to_message(context_, delivery.record, group_->spec.pattern, recipient_.wants_details);
  if (!message) {
    dismiss({Errc::kTooLarge, "a record is too large for a message; take it with rbmq sub"});
    return false;
  }
  if (free_slots_.empty()) {
    free_slots_.push_back(static_cast<std::uint32_t>(slots_.size()));
    slots_.push_back({.ticket = free_slots_.back()});
  }
  Slot& slot = slots_[free_slots_.back()];
  slot.ticket = static_cast<std::uint32_t>(slot.ticket + kMaxPrefetch) | kDurableTicket;
  message->envelope.ticket = slot.ticket;
  message->envelope.redelivered = delivery.earlier_deliveries > 0 ? 1 : 0;
  is_held_back_ = !group_->send_durable(recipient_.bid, *message, waiter());
  if (is_held_back_) return false;
  slot.held = delivery.ticket;
  free_slots_.pop_back();
  if (delivery.earlier_deliveries > 0) ++context_.router.accounting.redelivered;
  if (held() == 1) ++context_.members_with_records;
  if (!silence_.running()) restart_silence();
  return true;
}

void MemberProxy::acknowledge(std::span<const std::uint32_t> tickets) {
  if (held() == 0) return;
  for (const std::uint32_t ticket : tickets) {
    const std::uint32_t index = ticket % kMaxPrefetch;
    if (index >= slots_.size() || slots_[index].ticket != ticket || !slots_[index].held) continue;
    engine_->acknowledge(*std::exchange(slots_[index].held, std::nullopt));
    free_slots_.push_back(index);
  }
  if (tickets.empty()) engine_->extend();
  if (held() == 0) --context_.members_with_records;
  restart_silence();
  schedule();
}

void MemberProxy::restart_silence() {
  is_stuck_ = false;
  if (held() == 0 || options_.ack_timeout == Duration::zero()) return silence_.cancel();
  silence_.start(options_.ack_timeout / 2);
}

/// One that only leaves records unacknowledged is still there, and must be dealt more.
void MemberProxy::check_silence() {
  constexpr Duration kBetweenChecks = std::chrono::milliseconds(500);
  is_stuck_ = !group_->has_consumed(recipient_.bid);
  is_stuck_ ? silence_.start(kBetweenChecks) : schedule();
}

/// The slots keep their tickets, so that a late acknowledgement matches no later record.
void MemberProxy::forget_records() {
  if (held() == 0) return;
  --context_.members_with_records;
  for (Slot& slot : slots_) {
    if (std::exchange(slot.held, std::nullopt)) free_slots_.push_back(slot.ticket % kMaxPrefetch);
  }
  restart_silence();
}

}  // namespace rbmq::internal::bridge
