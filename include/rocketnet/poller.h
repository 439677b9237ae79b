#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "rocketnet/export.h"
#include "rocketnet/worker.h"

namespace rocketnet {
namespace internal {
struct PollerState;
}

/// Makes a worker drive something that has no descriptor to watch, such as a queue in memory.
///
/// It belongs to the worker's thread. Its callbacks run inside `Worker::poll` and `Worker::arm`,
/// between the handlers of connections, and may destroy it. An exception leaves through those
/// calls.
class ROCKET_EXPORT Poller {
 public:
  /// `poll` runs on every turn of the worker, must not wait, and returns how many events it
  /// handled. `idle_for` runs before the worker waits, and says how soon `poll` is due again at the
  /// latest. The worker's `descriptor` becomes readable by then.
  Poller(Worker& worker, std::function<std::size_t()> poll, std::function<Duration()> idle_for);
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;
  ~Poller();

 private:
  std::shared_ptr<internal::PollerState> state_;
};

}  // namespace rocketnet
