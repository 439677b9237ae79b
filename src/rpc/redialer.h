#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "async/scheduler.h"
#include "rocketnet/worker.h"

namespace rocketnet::internal {

/// Makes attempts to connect, one at a time and no closer together than an interval. It belongs to
/// the worker's thread. Destroying it abandons the attempt that is under way.
class Redialer {
 public:
  Redialer(Worker& worker, Duration interval) : worker_(worker), interval_(interval) {}

  /// Whether it is time for another attempt. If so, the next interval starts.
  [[nodiscard]] bool take_turn(Time now);
  /// `done` runs in a later poll, unless the attempt has been abandoned.
  void dial(std::string_view address, const ConnectOptions& options,
            std::function<void(Result<Connection>)> done);
  /// Abandons any attempt, and makes the next one due.
  void reset();

 private:
  Worker& worker_;
  Duration interval_;
  Time due_at_{};
  std::shared_ptr<bool> attempt_;  ///< Set during one. Its callback holds this only weakly.
};

/// Makes one attempt, which ends with kTimeout at the deadline of `group`. `address` and `options`
/// are read before it returns.
Task<Result<Connection>> connect_within(WaitGroup& group, Worker& worker, std::string_view address,
                                        const ConnectOptions& options);

}  // namespace rocketnet::internal
