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

  /// Replaces an earlier start, unless that one is already due.
  void start(Duration delay);

 private:
  class ROCKET_HIDDEN Alarm;
  std::shared_ptr<internal::Pool> pool_;
  std::shared_ptr<Alarm> alarm_;
};

}  // namespace rocketbufs
