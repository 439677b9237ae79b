#include "rbmq/group.h"

#include "rbmq/queue_sender.h"

namespace rbmq::internal {

Group::Group(QueueLedger& ledger, Spec description, rocketbufs::rOut& out)
    : SubscriptionQueue(ledger, std::move(description)), out_(out) {
  max_letter_bytes_ = ledger.largest_letter();
  unattended_ = true;
}

// Members

void Group::join(const Reader& reader, const SubscribeOptions& options,
                 const std::uint64_t& activity) {
  const std::lock_guard lock(mutex_);
  enlist(
      members_.emplace(reader.bid, Member{reader, options.prefetch, options.ack_timeout, &activity})
          .first->second);
  subscribers = members_.size();
  unattended_ = refusing_ = has_refused_ = false;
  unattended_for_ = {};
  move_on();
  wake_waiters();
}

void Group::leave(bid_t bid) {
  const std::lock_guard lock(mutex_);
  const auto gone = members_.extract(bid);
  if (!gone) return;
  subscribers = members_.size();
  unattended_ = members_.empty();
  for (Slot& slot : gone.mapped().slots) {
    if (slot.copy.bytes().empty()) continue;
    slot.copy.own.shrink_to_fit();
    returned_.emplace(slot.order, std::move(slot.copy));
  }
  for (std::size_t left = line_.size(); left > 0; --left) {
    if (const bid_t next = line_.pop(); next != bid) line_.push(next);
  }
  move_on();
}

void Group::acknowledge(bid_t bid, std::uint32_t ticket) {
  const std::lock_guard lock(mutex_);
  const auto found = members_.find(bid);
  const std::uint32_t number = ticket % kMaxPrefetch;
  if (found == members_.end() || number >= found->second.slots.size()) return;
  Member& member = found->second;
  Slot& slot = member.slots[number];
  Copy& copy = slot.copy;
  if (slot.ticket != ticket || copy.bytes().empty()) return;
  member.held_bytes -= copy.bytes().size();
  ledger_.refund(copy.own.size());
  copy.own.clear();
  copy.shared.reset();
  copy.timeouts = 0;
  if (!slot.spare.resize(ledger_.spare, copy.own.capacity())) {
    copy.own.shrink_to_fit();
    slot.spare = {};
  }
  member.free_slots.push_back(number);
  enlist(member);
  move_on();
}

void Group::on_room(bid_t bid) {
  const std::lock_guard lock(mutex_);
  if (const auto found = members_.find(bid); found != members_.end()) enlist(found->second);
  move_on();
}

/// A member may always hold one letter, so its acknowledgement brings it back here.
void Group::enlist(Member& member) {
  const std::size_t max_held_bytes = ledger_.is_ample()    ? 4 * rocketbufs::kMiB
                                     : !ledger_.is_spent() ? 64 * rocketbufs::kKiB
                                                           : 1;
  if (member.held() >= member.prefetch || member.held_bytes >= max_held_bytes) return;
  if (!std::exchange(member.in_line, true)) line_.push(member.reader.bid);
}

// Time

bool Group::Member::is_overdue() const {
  constexpr unsigned kMaxDoublings = 16;
  if (ack_timeout == Duration::zero() || !silent_for || *silent_for < ack_timeout) return false;
  unsigned doublings = 0;
  for (const Slot& slot : slots) doublings = std::max<unsigned>(doublings, slot.copy.timeouts);
  return *silent_for / (1 << std::min(doublings, kMaxDoublings)) >= ack_timeout;
}

void Group::tick(Duration period, Duration grace, bool memory_is_short,
                 std::vector<Overdue>& overdue) {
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
    overdue.push_back({member.reader.connection, member.silent_for.value()});
    for (Slot& slot : member.slots) {
      if (!slot.copy.bytes().empty() && slot.copy.timeouts < UINT8_MAX) ++slot.copy.timeouts;
    }
  }

  const bool was_refusing =
      std::exchange(refusing_, unattended_ ? unattended_for_ >= grace : !is_served);
  if (unattended_) unattended_for_ += period;
  if (!refusing_) has_refused_ = false;
  // Senders look again: to be told, to find room in the budget, or to see that they have gone.
  if (unattended_ || refusing_ || was_refusing) wake_waiters();
}

bool Group::is_refusing() const {
  const std::lock_guard lock(mutex_);
  return has_refused_;
}

// Letters

/// Leaves either nothing to deal or nobody in line, so a new letter cannot overtake a returned one.
void Group::move_on() {
  while (!returned_.empty()) {
    auto& [order, copy] = *returned_.begin();
    QueuedMessage letter = QueuedMessage::parse(copy.bytes()).value();
    letter.envelope.redelivered = 1;
    Slot* const slot = deal(letter, order);
    if (slot == nullptr) return;
    ++ledger_.redelivered;
    slot->copy = std::move(copy);
    returned_.erase(returned_.begin());
  }
  flush_locked();
}

bool Group::hand_over(const QueuedMessage& letter) {
  constexpr std::size_t kLargestOwnBytes = 16 * rocketbufs::kKiB;
  Slot* const slot = deal(letter, next_order_++);
  if (slot == nullptr) return false;
  if (letter.size() > kLargestOwnBytes) {
    slot->copy.shared = share(letter);
  } else {
    slot->copy.own.reserve(letter.size());
    slot->copy.own.resize(letter.size());
    letter.write(slot->copy.own.data());
    ledger_.charge(letter.size());
  }
  return true;
}

Group::Slot* Group::deal(QueuedMessage letter, std::uint64_t order) {
  while (!line_.empty()) {
    Member& member = members_.at(line_.pop());
    member.in_line = false;
    if (member.free_slots.empty()) {
      member.free_slots.push_back(static_cast<std::uint32_t>(member.slots.size()));
      member.slots.push_back({.ticket = member.free_slots.back()});
    }
    Slot& slot = member.slots[member.free_slots.back()];
    letter.envelope.ticket = slot.ticket += kMaxPrefetch;
    if (!send_letter(out_, member.reader.bid, letter)) continue;  // `on_room` brings it back.
    member.free_slots.pop_back();
    member.held_bytes += letter.size();
    slot.order = order;
    enlist(member);
    return &slot;
  }
  return nullptr;
}

void Group::count_held(Broker::Entry& entry) const {
  entry.queued += returned_.size();
  for (const auto& [bid, member] : members_) entry.unacknowledged += member.held();
}

void Group::drop_held() {
  for (const auto& [order, copy] : std::exchange(returned_, {})) ledger_.refund(copy.own.size());
  for (const auto& [bid, member] : std::exchange(members_, {})) {
    for (const Slot& slot : member.slots) ledger_.refund(slot.copy.own.size());
  }
  line_ = {};
}

std::vector<SubscriptionQueue::Reader> Group::readers() const {
  std::vector<Reader> found;
  const std::lock_guard lock(mutex_);
  for (const auto& [bid, member] : members_) found.push_back(member.reader);
  return found;
}

}  // namespace rbmq::internal
