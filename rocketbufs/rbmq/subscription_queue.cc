#include "rbmq/subscription_queue.h"

#include <fmt/core.h>

#include "base/check.h"
#include "base/codec.h"
#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

using SizeWord = std::uint32_t;

/// The size up to which every queue may have its own copy of a message.
constexpr std::size_t kSmallBytes = 4 * rocketbufs::kKiB;

}  // namespace

bool QueueAccounting::allows(std::size_t queued, std::size_t limit, std::size_t more) const {
  constexpr std::size_t kTightBytes = 64 * rocketbufs::kKiB;
  const std::size_t used = used_.load(std::memory_order_relaxed);
  if (queued == 0) return used < budget_bytes_ || more <= kSmallBytes;
  if (used >= budget_bytes_) return false;
  return queued + more <= (is_below_half() ? limit : std::min(limit, kTightBytes));
}

bool QueueAccounting::allows_unattended(std::size_t queued, std::size_t limit,
                                        std::size_t more) const {
  return used_ + more <= budget_bytes_ - budget_bytes_ / 4 && allows(queued, limit, more);
}

bool QueueAccounting::await_refund(const std::shared_ptr<Waiter>& waiter) {
  const std::lock_guard lock(mutex_);
  has_waiters_ = true;  // This is set first, so that a refund either sees it or is seen.
  if (used_ < budget_bytes_) return false;
  waiters_.add(waiter);
  return true;
}

void QueueAccounting::refund(std::size_t bytes) {
  ROCKET_DCHECK(bytes <= used_);
  if ((used_ -= bytes) >= budget_bytes_ || !has_waiters_) return;
  const std::lock_guard lock(mutex_);
  has_waiters_ = false;
  waiters_.start_round();
}

SharedMessage::SharedMessage(QueueAccounting& accounting, const QueuedMessage& message)
    : accounting_(accounting),
      size_(message.size()),
      bytes_(std::make_unique_for_overwrite<std::byte[]>(size_)) {
  message.write(bytes_.get());
  accounting_.charge(size_);
}

bool SubscriptionQueue::has_room(const QueuedMessage& message,
                                 const std::shared_ptr<Waiter>& waiter) {
  if (spec.when_slow != WhenSlow::kBlock) return true;
  const std::lock_guard lock(mutex_);
  if (closed_) return true;
  if (message.size() > max_message_bytes_) return false;
  if (fits(message)) return true;
  if (queued_ == 0 && !unattended_) return !accounting_.await_refund(waiter);
  if (waiters_.owes_turn(*waiter) && accounting_.is_below_half()) return true;
  waiters_.add(waiter);
  return false;
}

Result<void> SubscriptionQueue::check_refusal(const QueuedMessage& message) {
  if (spec.when_slow != WhenSlow::kBlock) return {};
  const std::lock_guard lock(mutex_);
  if (closed_) return {};
  if (message.size() > max_message_bytes_) {
    return fail(
        Errc::kNoMemory,
        fmt::format("a message of {} cannot be queued for {}; raise queue-budget",
                    rocketnet::format_size(message.bytes.size()), rocketnet::quote(spec.pattern)));
  }
  if (!refusing_ || fits(message)) return {};
  has_refused_ = true;
  return fail(Errc::kLimit,
              fmt::format("the group {} on {} is full and has no member at work; start one, delete "
                          "it with rbmq group delete, or raise {}",
                          rocketnet::quote(spec.group), rocketnet::quote(spec.pattern),
                          accounting_.is_below_half() ? "queue-size" : "queue-budget"));
}

void SubscriptionQueue::push(const QueuedMessage& message, std::shared_ptr<SharedMessage>& shared) {
  const std::lock_guard lock(mutex_);
  if (closed_ || (queued_ == 0 && deliver_with_gap(message, &shared))) return;
  if (spec.when_slow == WhenSlow::kDisconnect && !fits(message)) {
    ++accounting_.disconnects;
    on_overflow();  // This comes first, so that nothing mistakes the cleared queue for drained.
    return clear();
  }
  while (spec.when_slow == WhenSlow::kDropOldest && !fits(message)) {
    ++missed_;
    ++dropped_;
    ++accounting_.dropped;
    if (queued_ == 0) return report_missed();  // The budget has no room even for the newest.
    pop();
    shrink_storage();
  }
  const auto size = static_cast<SizeWord>(message.size() <= kSmallBytes ? message.size() : 0);
  std::byte* const place = rocketnet::internal::put_bytes(bytes_.extend(sizeof size + size),
                                                          rocketnet::internal::encode(size));
  if (size > 0) {
    message.write(place);
  } else {
    if (!shared) shared = std::make_shared<SharedMessage>(accounting_, message);
    large_.push(shared);
  }
  accounting_.charge(sizeof size + size);
  queued_bytes_ += sizeof size + message.size();
  ++queued_;
}

bool SubscriptionQueue::deliver_with_gap(QueuedMessage message,
                                         std::shared_ptr<SharedMessage>* shared) {
  shared_copy_ = shared;
  message.envelope.missed += missed_;
  if (!try_deliver(message)) return false;
  missed_ = 0;
  return true;
}

std::shared_ptr<SharedMessage> SubscriptionQueue::share(const QueuedMessage& message) {
  if (!*shared_copy_) *shared_copy_ = std::make_shared<SharedMessage>(accounting_, message);
  return *shared_copy_;
}

/// Reports dropped messages in an empty envelope, since there may be no next message to carry it.
void SubscriptionQueue::report_missed() {
  if (missed_ > 0 && !closed_) (void)deliver_with_gap({}, nullptr);
}

/// Shrinks the storage, which must stay in proportion since only queued bytes are charged.
void SubscriptionQueue::shrink_storage() {
  if (bytes_.allocated_bytes() > 6 * bytes_.size()) bytes_.shrink();
}

Bytes SubscriptionQueue::front() {
  Bytes rest = bytes_.bytes();
  const auto size = rocketnet::internal::take<SizeWord>(rest).value();
  return size > 0 ? rest.first(size) : large_.front()->bytes();
}

void SubscriptionQueue::pop() {
  ROCKET_DCHECK(queued_ > 0);
  const std::size_t size = front().size();
  const std::size_t own = sizeof(SizeWord) + (size <= kSmallBytes ? size : 0);
  if (size > kSmallBytes) large_.pop();
  bytes_.consume(own);
  accounting_.refund(own);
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
  while (queued_ > 0 && deliver_with_gap(QueuedMessage::parse(front()).value(),
                                         large_.empty() ? nullptr : &large_.front())) {
    pop();
  }
  if (queued_ == 0) report_missed();
  if (!tokens_.empty() && missed_ == 0)
    std::erase_if(tokens_, [this](const auto& token) { return token.first <= popped_; });
  // Waking at the halfway mark lets a sender bring a batch rather than a message.
  if (queued_ == before || queued_bytes_ > spec.limit_bytes / 2) return;
  shrink_storage();
  waiters_.start_round();
}

void SubscriptionQueue::hold_until_sent(std::shared_ptr<void> token) {
  const std::lock_guard lock(mutex_);
  if (!closed_ && (queued_ > 0 || missed_ > 0))
    tokens_.emplace_back(popped_ + queued_, std::move(token));
}

void SubscriptionQueue::clear() {
  closed_ = true;
  accounting_.refund(std::exchange(bytes_, {}).size());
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
