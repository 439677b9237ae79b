#include "rbmq/queue_group.h"

#include "base/check.h"
#include "rbmq/queue_sender.h"

namespace rbmq::internal {

QueueGroup::QueueGroup(QueueAccounting& accounting, Spec description, rocketbufs::rOut& out)
    : SubscriptionQueue(accounting, std::move(description)), out_(out) {
  max_message_bytes_ = accounting.largest_message();
  unattended_ = true;
}

// Members

void QueueGroup::join(const Recipient& recipient, const SubscribeOptions& options,
                      const std::uint64_t& activity) {
  const std::lock_guard lock(mutex_);
  mark_ready(members_
                 .emplace(recipient.bid,
                          Member{recipient, options.prefetch, options.ack_timeout, &activity})
                 .first->second);
  subscribers = members_.size();
  unattended_ = refusing_ = has_refused_ = false;
  unattended_for_ = {};
  assign_pending();
  wake_waiters();
}

void QueueGroup::leave(bid_t bid) {
  const std::lock_guard lock(mutex_);
  const auto gone = members_.extract(bid);
  if (!gone) return;
  subscribers = members_.size();
  unattended_ = members_.empty();
  for (Slot& slot : gone.mapped().slots) {
    if (slot.copy.bytes().empty()) continue;
    slot.copy.own.shrink_to_fit();
    to_redeliver_.emplace(slot.order, std::move(slot.copy));
  }
  for (std::size_t left = ready_members_.size(); left > 0; --left) {
    if (const bid_t next = ready_members_.pop(); next != bid) ready_members_.push(next);
  }
  assign_pending();
}

void QueueGroup::acknowledge(bid_t bid, std::uint32_t ticket) {
  const std::lock_guard lock(mutex_);
  const auto found = members_.find(bid);
  const std::uint32_t number = ticket % kMaxPrefetch;
  if (found == members_.end() || number >= found->second.slots.size()) return;
  Member& member = found->second;
  Slot& slot = member.slots[number];
  HeldMessage& copy = slot.copy;
  if (slot.ticket != ticket || copy.bytes().empty()) return;
  member.held_bytes -= copy.bytes().size();
  accounting_.refund(copy.own.size());
  copy.own.clear();
  copy.shared.reset();
  copy.timeouts = 0;
  if (!slot.spare.try_resize(copy.own.capacity())) {
    copy.own.shrink_to_fit();
    slot.spare.resize(0);
  }
  member.free_slots.push_back(number);
  mark_ready(member);
  assign_pending();
}

void QueueGroup::on_room(bid_t bid) {
  const std::lock_guard lock(mutex_);
  if (const auto found = members_.find(bid); found != members_.end()) {
    mark_ready(found->second);
    if (const auto waiter = std::exchange(found->second.durable_sender, nullptr)) waiter->wake();
  }
  assign_pending();
}

bool QueueGroup::send_durable(bid_t bid, const QueuedMessage& message,
                              const std::shared_ptr<Waiter>& waiter) {
  const std::lock_guard lock(mutex_);
  const auto found = members_.find(bid);
  if (found == members_.end()) return false;
  Member& member = found->second;
  const auto sent = send_with_envelope(out_, member.recipient, message);
  if (sent) return true;
  if (sent.error().code() != Errc::kWouldBlock) member.recipient.connection.close(sent.error());
  member.durable_sender = waiter;
  return false;
}

/// Queues a member that has room. It may always hold one message, whose ack brings it back here.
void QueueGroup::mark_ready(Member& member) {
  const std::size_t max_held_bytes = accounting_.is_below_half()   ? 4 * rocketbufs::kMiB
                                     : !accounting_.is_exhausted() ? 64 * rocketbufs::kKiB
                                                                   : 1;
  if (member.held() >= member.prefetch || member.held_bytes >= max_held_bytes) return;
  if (!std::exchange(member.is_ready, true)) ready_members_.push(member.recipient.bid);
}

// Time

bool QueueGroup::Member::is_overdue() const {
  constexpr unsigned kMaxDoublings = 16;
  if (ack_timeout == Duration::zero() || !silent_for || *silent_for < ack_timeout) return false;
  unsigned doublings = 0;
  for (const Slot& slot : slots) doublings = std::max<unsigned>(doublings, slot.copy.timeouts);
  return *silent_for / (1 << std::min(doublings, kMaxDoublings)) >= ack_timeout;
}

void QueueGroup::tick(Duration period, Duration grace, bool memory_is_short,
                      std::vector<OverdueMember>& overdue) {
  const std::lock_guard lock(mutex_);
  bool is_served = false;
  for (auto& [bid, member] : members_) {
    const bool was_active =
        std::exchange(member.activity_seen, *member.activity) != *member.activity;
    member.silent_for =
        member.silent_for && !was_active ? *member.silent_for + period : Duration::zero();
    if (member.held() == 0) member.silent_for.reset();
    is_served = is_served || !member.is_overdue();
  }
  for (auto& [bid, member] : members_) {
    if (!(is_served || memory_is_short) || member.dismissed || !member.is_overdue()) continue;
    member.dismissed = true;
    overdue.push_back({member.recipient.connection, member.silent_for.value()});
    for (Slot& slot : member.slots) {
      if (!slot.copy.bytes().empty() && slot.copy.timeouts < UINT8_MAX) ++slot.copy.timeouts;
    }
  }

  const bool was_refusing =
      std::exchange(refusing_, unattended_ ? unattended_for_ >= grace : !is_served);
  if (unattended_) unattended_for_ += period;
  if (!refusing_) has_refused_ = false;
  // Senders retry, to learn of a refusal, find room in the budget, or see that they have gone.
  if (unattended_ || refusing_ || was_refusing) wake_waiters();
}

bool QueueGroup::is_refusing() const {
  const std::lock_guard lock(mutex_);
  return has_refused_;
}

// Messages

/// Assigns until nothing is left or no member is ready, so new messages cannot pass returned ones.
void QueueGroup::assign_pending() {
  while (!to_redeliver_.empty()) {
    auto& [order, copy] = *to_redeliver_.begin();
    QueuedMessage message = QueuedMessage::parse(copy.bytes()).value();
    message.envelope.redelivered = 1;
    Slot* const slot = assign(message, order);
    if (slot == nullptr) return;
    ++accounting_.redelivered;
    slot->copy = std::move(copy);
    to_redeliver_.erase(to_redeliver_.begin());
  }
  flush_locked();
}

bool QueueGroup::try_deliver(const QueuedMessage& message) {
  constexpr std::size_t kLargestOwnBytes = 16 * rocketbufs::kKiB;
  ROCKET_DCHECK(to_redeliver_.empty() || ready_members_.empty());
  if (message.topic.empty()) [[unlikely]] {  // One member is told of a gap, and acknowledges none.
    return !ready_members_.empty() &&
           send_with_envelope(out_, members_.at(ready_members_.front()).recipient, message);
  }
  Slot* const slot = assign(message, next_order_++);
  if (slot == nullptr) return false;
  if (message.size() > kLargestOwnBytes) {
    slot->copy.shared = share(message);
  } else {
    slot->copy.own.reserve(message.size());
    slot->copy.own.resize(message.size());
    message.write(slot->copy.own.data());
    accounting_.charge(message.size());
  }
  return true;
}

QueueGroup::Slot* QueueGroup::assign(QueuedMessage message, std::uint64_t order) {
  while (!ready_members_.empty()) {
    Member& member = members_.at(ready_members_.pop());
    member.is_ready = false;
    if (member.free_slots.empty()) {
      member.free_slots.push_back(static_cast<std::uint32_t>(member.slots.size()));
      member.slots.push_back(
          {.spare = ByteBudget::Charge(accounting_.spare), .ticket = member.free_slots.back()});
    }
    Slot& slot = member.slots[member.free_slots.back()];
    message.envelope.ticket = slot.ticket = (slot.ticket + kMaxPrefetch) % kDurableTicket;
    // `on_room` queues the member again.
    if (!send_with_envelope(out_, member.recipient, message)) continue;
    member.free_slots.pop_back();
    member.held_bytes += message.size();
    slot.order = order;
    mark_ready(member);
    return &slot;
  }
  return nullptr;
}

void QueueGroup::count_held(Broker::Entry& entry) const {
  entry.queued += to_redeliver_.size();
  for (const auto& [bid, member] : members_) entry.unacknowledged += member.held();
}

void QueueGroup::drop_held() {
  for (const auto& [order, copy] : std::exchange(to_redeliver_, {}))
    accounting_.refund(copy.own.size());
  for (const auto& [bid, member] : std::exchange(members_, {})) {
    for (const Slot& slot : member.slots) accounting_.refund(slot.copy.own.size());
  }
  ready_members_ = {};
}

std::vector<SubscriptionQueue::Recipient> QueueGroup::recipients() const {
  std::vector<Recipient> found;
  const std::lock_guard lock(mutex_);
  for (const auto& [bid, member] : members_) found.push_back(member.recipient);
  return found;
}

}  // namespace rbmq::internal
