#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace rbmq::internal {

class WaitQueue;

/// A blocked sender, with the function that makes it retry. Any thread may wake or cancel it.
class Waiter {
 public:
  /// `wake` runs with locks held, so it must only schedule the retry.
  explicit Waiter(std::function<void()> wake) : wake_(std::move(wake)) {}

  void wake() {
    const std::lock_guard lock(mutex_);
    if (wake_) wake_();
  }

  /// Disables `wake`. Call it before what that refers to is destroyed.
  void cancel() {
    const std::lock_guard lock(mutex_);
    wake_ = nullptr;
  }

  /// Forgets the turns that it is owed. The sender calls it when a message has gone.
  void end_turn() { tickets_.clear(); }

 private:
  friend class WaitQueue;
  /// A wait queue that has refused the sender's present message, and its round at the time.
  struct Ticket {
    const WaitQueue* queue;
    std::uint64_t round;
  };

  std::mutex mutex_;
  std::function<void()> wake_;
  std::vector<Ticket> tickets_;  ///< Only the sender uses it.
};

/// The senders that wait for one resource. Its owner's lock guards it.
///
/// The first sender to run after a wake could take all the room, every time. So each sender that
/// has waited through a round is owed one message, and they take turns to be woken first.
class WaitQueue {
 public:
  void add(const std::shared_ptr<Waiter>& waiter) {
    // Dead entries are pruned, since senders may come and go while a subscriber is stalled.
    if (std::has_single_bit(all_.size()))
      std::erase_if(all_, [](const auto& one) { return one.expired(); });
    all_.push_back(waiter);
  }

  /// Whether a sender is owed a turn: a round has begun since its message was first refused.
  [[nodiscard]] bool owes_turn(Waiter& waiter) const {
    const auto ticket = std::ranges::find(waiter.tickets_, this, &Waiter::Ticket::queue);
    if (ticket != waiter.tickets_.end()) return ticket->round != round_;
    waiter.tickets_.push_back({this, round_});
    return false;
  }

  /// Wakes all, now that there is room. The first refused took the last room, so it goes last.
  void start_round() {
    ++round_;
    if (!all_.empty()) std::rotate(all_.begin(), all_.begin() + 1, all_.end());
    wake();
  }

  [[nodiscard]] bool empty() const { return all_.empty(); }

  void wake() {
    for (const auto& one : all_) {
      if (const auto waiter = one.lock()) waiter->wake();
    }
    all_.clear();
  }

 private:
  std::vector<std::weak_ptr<Waiter>> all_;
  std::uint64_t round_ = 0;
};

}  // namespace rbmq::internal
