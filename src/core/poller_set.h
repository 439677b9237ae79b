#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "rocketnet/events.h"

namespace rocketnet::internal {

struct PollerState {
  std::function<std::size_t()> poll;
  std::function<Duration()> idle_for;
  bool destroyed = false;
};

/// The `Poller`s of one worker, and the timer that ends its wait when one of them is due.
class PollerSet {
 public:
  explicit PollerSet(std::shared_ptr<EventLoop> loop) : loop_(std::move(loop)) {}

  /// The set drops it once it has been destroyed, so that a callback may destroy its own poller.
  void add(std::shared_ptr<PollerState> poller) { pollers_.push_back(std::move(poller)); }
  [[nodiscard]] bool empty() const { return pollers_.empty(); }

  /// Returns how many events they handled.
  std::size_t poll();
  /// Prepares for a wait. Returns false if some poller is due now.
  [[nodiscard]] bool arm();

 private:
  std::shared_ptr<EventLoop> loop_;
  std::vector<std::shared_ptr<PollerState>> pollers_;
  Timer timer_{loop_, [] {}};
  Clock::time_point timer_due_{};
};

}  // namespace rocketnet::internal
