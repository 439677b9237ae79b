#pragma once

#include <memory>

#include "client/engine.h"
#include "rocketnet/poller.h"

namespace nessie::internal {

/// What stands behind a `Session`: an engine that its worker drives, whoever polls that worker.
class SessionDriver {
 public:
  explicit SessionDriver(std::unique_ptr<Engine> engine);
  SessionDriver(const SessionDriver&) = delete;
  SessionDriver& operator=(const SessionDriver&) = delete;
  /// Unless the engine has begun to close, it polls the worker until the engine has done so.
  ~SessionDriver();

  [[nodiscard]] Engine& engine() const { return *engine_; }

  /// As `Session::poll`. It advances the engine between the worker's polls and not inside them,
  /// which over shared memory saves most of those polls.
  std::size_t poll(Duration timeout);

  /// Call it after giving the engine work, which a worker that is waiting would not notice.
  void note_work() {
    if (std::exchange(worker_may_wait_, false)) [[unlikely]] {
      engine_->context().worker.wake();
    }
  }

 private:
  std::size_t advance();
  Duration prepare_to_wait();

  std::unique_ptr<Engine> engine_;
  bool polling_ = false;  ///< The engine is polling the worker, so the worker must leave it be.
  bool worker_may_wait_ = false;
  rocketnet::Poller poller_;
};

}  // namespace nessie::internal
