#pragma once

#include <functional>
#include <memory>

#include "rocketbufs/runtime.h"
#include "rocketnet/export.h"

namespace rocketbufs {

/// Runs a callback on a runtime's first worker, after a delay. Any thread may use it.
class ROCKET_EXPORT Timer {
 public:
  Timer(const Runtime& runtime, std::function<void()> callback);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  /// Waits for a callback that is running on another thread.
  ~Timer();

  /// Starts the timer. It replaces an earlier start, unless that one is already due.
  void start(Duration delay);

 private:
  class ROCKET_HIDDEN TimerJob;
  std::shared_ptr<internal::LoopPool> pool_;
  std::shared_ptr<TimerJob> job_;
};

}  // namespace rocketbufs
