#pragma once

#include <ev.h>

#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "base/environment.h"
#include "base/fork.h"
#include "base/system.h"
#include "rocketnet/events.h"

namespace rocketnet::internal {

using TimerQueue = std::multimap<Clock::time_point, TimerState*>;

struct TimerState : std::enable_shared_from_this<TimerState> {
  std::shared_ptr<EventLoop> loop;
  std::function<void()> callback;
  TimerQueue::iterator entry;
  bool running = false;
};

struct WatchState : std::enable_shared_from_this<WatchState> {
  std::shared_ptr<EventLoop> loop;
  Watch::Callback callback;
  ev_io io{};
  int interest = 0;
};

/// Descriptors and timers, on libev.
///
/// Callbacks run after libev has returned, so they may throw. Timers share one timerfd, so that
/// `descriptor` alone tells another loop when this one has work.
class EventLoop {
 public:
  /// With an `environment`, time and waiting are simulated, and descriptors are not watched.
  /// Throws `Exception`.
  explicit EventLoop(Environment* environment = nullptr);
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  /// Waits up to `timeout` for events, and returns how many callbacks ran.
  std::size_t run(Duration timeout);

  /// Ends a wait in `run`. The one call that any thread may make.
  void interrupt();

  [[nodiscard]] int descriptor() const { return backend_; }
  [[nodiscard]] Clock::time_point now() const { return now_in(environment_); }
  [[nodiscard]] Clock::time_point deadline_after(Duration timeout) const {
    return saturating_add(now(), timeout);
  }

  void watch(WatchState& watch, int interest);
  void start(TimerState& timer, Clock::time_point when);
  void cancel(TimerState& timer);

  static void note_ready(struct ev_loop* loop, ev_io* io, int events);

 private:
  std::size_t run_simulated(Duration timeout);
  std::size_t run_timers();
  void set_alarm();

  Environment* const environment_;
  ForkDetector fork_;  ///< A child shares the descriptors below, and must leave them be.
  Fd alarm_fd_;
  Fd interrupt_fd_;
  struct ev_loop* loop_ = nullptr;
  int backend_ = -1;
  ev_io alarm_{};
  ev_io interrupt_{};
  ev_timer limit_{};
  TimerQueue timers_;
  std::vector<std::pair<std::shared_ptr<WatchState>, int>> ready_;
};

}  // namespace rocketnet::internal
