#include "rbmq/subscription_queue.h"

#include <fmt/core.h>

#include "base/codec.h"
#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

using SizeWord = std::uint32_t;

/// Few enough bytes that every queue can be allowed a copy.
constexpr std::size_t kSmallBytes = 4 * rocketbufs::kKiB;

}  // namespace

bool QueueLedger::allows(std::size_t queued, std::size_t limit, std::size_t more) const {
  constexpr std::size_t kTightBytes = 64 * rocketbufs::kKiB;
  const std::size_t used = used_.load(std::memory_order_relaxed);
  if (queued == 0) return used < budget_bytes_ || more <= kSmallBytes;
  if (used >= budget_bytes_) return false;
  return queued + more <= (is_ample() ? limit : std::min(limit, kTightBytes));
}

bool QueueLedger::allows_unattended(std::size_t queued, std::size_t limit, std::size_t more) const {
  return used_ + more <= budget_bytes_ - budget_bytes_ / 4 && allows(queued, limit, more);
}

bool QueueLedger::await_refund(const std::shared_ptr<Waiter>& waiter) {
  const std::lock_guard lock(mutex_);
  has_waiters_ = true;  // First, so that a refund either sees this or is seen.
  if (used_ < budget_bytes_) return false;
  waiters_.add(waiter);
  return true;
}

void QueueLedger::refund(std::size_t bytes) {
  if ((used_ -= bytes) >= budget_bytes_ || !has_waiters_) return;
  const std::lock_guard lock(mutex_);
  has_waiters_ = false;
  waiters_.start_round();
}

SharedMessage::SharedMessage(QueueLedger& ledger, const QueuedMessage& letter)
    : ledger_(ledger),
      size_(letter.size()),
      bytes_(std::make_unique_for_overwrite<std::byte[]>(size_)) {
  letter.write(bytes_.get());
  ledger_.charge(size_);
}

bool SubscriptionQueue::has_room(const QueuedMessage& letter,
                                 const std::shared_ptr<Waiter>& waiter) {
  if (spec.when_slow != WhenSlow::kBlock) return true;
  const std::lock_guard lock(mutex_);
  if (closed_) return true;
  if (letter.size() > max_letter_bytes_) return false;
  if (fits(letter)) return true;
  if (queued_ == 0 && !unattended_) return !ledger_.await_refund(waiter);
  if (waiters_.owes_turn(*waiter) && ledger_.is_ample()) return true;
  waiters_.add(waiter);
  return false;
}

Result<void> SubscriptionQueue::check_refusal(const QueuedMessage& letter) {
  if (spec.when_slow != WhenSlow::kBlock) return {};
  const std::lock_guard lock(mutex_);
  if (closed_) return {};
  if (letter.size() > max_letter_bytes_) {
    return fail(
        Errc::kNoMemory,
        fmt::format("a message of {} cannot be queued for {}; raise queue-budget",
                    rocketnet::format_size(letter.bytes.size()), rocketnet::quote(spec.pattern)));
  }
  if (!refusing_ || fits(letter)) return {};
  has_refused_ = true;
  return fail(Errc::kLimit,
              fmt::format("the group {} on {} is full and has no member at work; start one, delete "
                          "it with rbmq group delete, or raise {}",
                          rocketnet::quote(spec.group), rocketnet::quote(spec.pattern),
                          ledger_.is_ample() ? "queue-size" : "queue-budget"));
}

void SubscriptionQueue::push(const QueuedMessage& letter, std::shared_ptr<SharedMessage>& shared) {
  const std::lock_guard lock(mutex_);
  if (closed_ || (queued_ == 0 && offer(letter, &shared))) return;
  if (spec.when_slow == WhenSlow::kDisconnect && !fits(letter)) {
    ++ledger_.disconnects;
    on_overflow();  // First, so that nothing takes the queue for drained.
    return clear();
  }
  while (spec.when_slow == WhenSlow::kDropOldest && !fits(letter)) {
    ++missed_;
    ++dropped_;
    ++ledger_.dropped;
    if (queued_ == 0) return report_missed();  // The budget has no room even for the newest.
    pop();
    limit_slack();
  }
  const auto size = static_cast<SizeWord>(letter.size() <= kSmallBytes ? letter.size() : 0);
  std::byte* const place = rocketnet::internal::put_bytes(bytes_.extend(sizeof size + size),
                                                          rocketnet::internal::encode(size));
  if (size > 0) {
    letter.write(place);
  } else {
    if (!shared) shared = std::make_shared<SharedMessage>(ledger_, letter);
    large_.push(shared);
  }
  ledger_.charge(sizeof size + size);
  queued_bytes_ += sizeof size + letter.size();
  ++queued_;
}

bool SubscriptionQueue::offer(QueuedMessage letter, std::shared_ptr<SharedMessage>* shared) {
  offered_ = shared;
  letter.envelope.missed = missed_;
  if (!hand_over(letter)) return false;
  missed_ = 0;
  return true;
}

std::shared_ptr<SharedMessage> SubscriptionQueue::share(const QueuedMessage& letter) {
  if (!*offered_) *offered_ = std::make_shared<SharedMessage>(ledger_, letter);
  return *offered_;
}

/// There may be no next message to carry the count.
void SubscriptionQueue::report_missed() {
  if (missed_ > 0 && !closed_) (void)offer({}, nullptr);
}

/// The ledger counts only the bytes that are queued, so the storage must stay in proportion.
void SubscriptionQueue::limit_slack() {
  if (bytes_.allocated_bytes() > 6 * bytes_.size()) bytes_.shrink();
}

Bytes SubscriptionQueue::front() {
  Bytes rest = bytes_.bytes();
  const auto size = rocketnet::internal::take<SizeWord>(rest).value();
  return size > 0 ? rest.first(size) : large_.front()->bytes();
}

void SubscriptionQueue::pop() {
  const std::size_t size = front().size();
  const std::size_t own = sizeof(SizeWord) + (size <= kSmallBytes ? size : 0);
  if (size > kSmallBytes) large_.pop();
  bytes_.consume(own);
  ledger_.refund(own);
  queued_bytes_ -= sizeof(SizeWord) + size;
  --queued_;
  ++popped_;
}

void SubscriptionQueue::flush() {
  const std::lock_guard lock(mutex_);
  flush_locked();
}

void SubscriptionQueue::flush_locked() {
  const std::uint64_t before = queued_;
  while (queued_ > 0 &&
         offer(QueuedMessage::parse(front()).value(), large_.empty() ? nullptr : &large_.front())) {
    pop();
  }
  if (queued_ == 0) report_missed();
  if (!tokens_.empty() && missed_ == 0)
    std::erase_if(tokens_, [this](const auto& token) { return token.first <= popped_; });
  // Waking at the halfway mark lets a sender bring a batch rather than a message.
  if (queued_ == before || queued_bytes_ > spec.limit_bytes / 2) return;
  limit_slack();
  waiters_.start_round();
}

void SubscriptionQueue::hold_until_sent(std::shared_ptr<void> token) {
  const std::lock_guard lock(mutex_);
  if (!closed_ && (queued_ > 0 || missed_ > 0))
    tokens_.emplace_back(popped_ + queued_, std::move(token));
}

void SubscriptionQueue::clear() {
  closed_ = true;
  ledger_.refund(std::exchange(bytes_, {}).size());
  large_ = {};
  queued_ = queued_bytes_ = 0;
  drop_held();
  tokens_.clear();
  waiters_.wake();
}

std::uint64_t SubscriptionQueue::close() {
  const std::lock_guard lock(mutex_);
  Broker::Entry held{.queued = queued_};
  count_held(held);
  clear();
  return held.queued + held.unacknowledged;
}

bool SubscriptionQueue::close_if_empty() {
  const std::lock_guard lock(mutex_);
  Broker::Entry held{.queued = queued_};
  count_held(held);
  if (held.queued + held.unacknowledged > 0) return false;
  clear();
  return true;
}

Broker::Entry SubscriptionQueue::entry() const {
  const std::lock_guard lock(mutex_);
  Broker::Entry found{spec.pattern, spec.group, 0, subscribers, queued_, 0, dropped_};
  count_held(found);
  return found;
}

}  // namespace rbmq::internal
