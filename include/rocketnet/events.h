#pragma once

#include <functional>
#include <memory>

#include "rocketnet/export.h"
#include "rocketnet/units.h"

namespace rocketnet {
class Worker;
namespace internal {
class EventLoop;
struct TimerState;
struct WatchState;
}  // namespace internal

// Both classes belong to their worker's thread. Their callbacks run inside `Worker::poll`, and may
// destroy them. An exception from one leaves through `poll`.

/// Calls back once for each `start`.
class ROCKET_EXPORT Timer {
 public:
  Timer(Worker& worker, std::function<void()> callback);
  Timer(std::shared_ptr<internal::EventLoop> loop, std::function<void()> callback);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  /// Replaces any earlier start.
  void start(Duration delay);
  void cancel();
  [[nodiscard]] bool running() const;

 private:
  std::shared_ptr<internal::TimerState> state_;
};

struct Readiness {
  bool readable = false;
  bool writable = false;
};

/// Calls back for as long as a descriptor is ready. Destroy it before closing the descriptor.
class ROCKET_EXPORT Watch {
 public:
  using Callback = std::function<void(Readiness)>;

  /// Starts by watching for input.
  Watch(Worker& worker, int descriptor, Callback callback);
  Watch(std::shared_ptr<internal::EventLoop> loop, int descriptor, Callback callback);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  void want(Readiness interest);

 private:
  std::shared_ptr<internal::WatchState> state_;
};

}  // namespace rocketnet
