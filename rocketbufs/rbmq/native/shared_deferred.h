#pragma once

#include <functional>
#include <memory>

#include "rbmq/common/callbacks.h"

namespace rbmq::internal::native {

/// As `Deferred`, for objects of which a worker may have many: all of a worker's share one
/// `Poller`, so one that is not scheduled costs nothing. The callback may destroy it.
class SharedDeferred {
 public:
  SharedDeferred(rocketnet::Worker& worker, std::function<void()> callback);

  void schedule();

 private:
  class Scheduler;

  const std::shared_ptr<Scheduler> scheduler_;
  bool scheduled_ = false;
  Observer turn_;
};

}  // namespace rbmq::internal::native
