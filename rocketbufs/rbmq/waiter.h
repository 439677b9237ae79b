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

class Waiters;

/// A sender that is held back, and the way to make it try again. Any thread may wake or cancel it.
class Waiter {
 public:
  /// `wake` runs with locks held, so it only arranges for the work to be done.
  explicit Waiter(std::function<void()> wake) : wake_(std::move(wake)) {}

  void wake() {
    const std::lock_guard lock(mutex_);
    if (wake_) wake_();
  }

  /// Before what `wake` refers to is destroyed.
  void cancel() {
    const std::lock_guard lock(mutex_);
    wake_ = nullptr;
  }

  /// The sender calls it when a message has gone, so that the next waits for a turn of its own.
  void end_turn() { places_.clear(); }

 private:
  friend class Waiters;
  /// A line that has refused the sender's present message, and its round at the time.
  struct Place {
    const Waiters* line;
    std::uint64_t round;
  };

  std::mutex mutex_;
  std::function<void()> wake_;
  std::vector<Place> places_;  ///< The sender's own.
};

/// Those that wait for one thing. Its owner guards it.
///
/// Whoever comes first after a wake may take all the room, time after time. So each sender that has
/// waited through a round is owed one message, and they take turns to be woken first.
class Waiters {
 public:
  void add(const std::shared_ptr<Waiter>& waiter) {
    // Senders may come and go for as long as a subscriber stands still.
    if (std::has_single_bit(all_.size()))
      std::erase_if(all_, [](const auto& one) { return one.expired(); });
    all_.push_back(waiter);
  }

  /// For a sender that has found no room: whether a round has begun since this message first did.
  [[nodiscard]] bool owes_turn(Waiter& waiter) const {
    const auto place = std::ranges::find(waiter.places_, this, &Waiter::Place::line);
    if (place != waiter.places_.end()) return place->round != round_;
    waiter.places_.push_back({this, round_});
    return false;
  }

  /// Room has been made. The first to be refused is the one that took the last room.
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
