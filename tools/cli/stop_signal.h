#pragma once

#include "rocketnet/worker.h"

namespace rocket::cli {

/// Turns SIGTERM and SIGINT into input on a descriptor, for `rocketnet::Watch` or `poll`.
///
/// Make it before any thread starts, since threads inherit the mask that blocks those signals.
/// They stay blocked afterwards, so that a second one cannot cut a drain short.
class StopSignal {
 public:
  /// Throws `rocketnet::Exception` if the process is out of descriptors.
  StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal();

  /// Readable from the first signal on.
  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// Whether a signal has come, or comes within `timeout`.
  [[nodiscard]] bool wait(rocketnet::Duration timeout = {}) const;

  /// Polls `worker` until a signal comes.
  void serve(rocketnet::Worker& worker) const;

 private:
  int descriptor_;
};

}  // namespace rocket::cli
