#include "client/session_driver.h"

#include "base/scoped.h"

namespace nessie::internal {

SessionDriver::SessionDriver(std::unique_ptr<Engine> engine)
    : engine_(std::move(engine)),
      poller_(
          engine_->context().worker, [this] { return advance(); },
          [this] { return prepare_to_wait(); }) {}

SessionDriver::~SessionDriver() {
  polling_ = true;
  if (!engine_->leaving()) engine_->leave();
}

std::size_t SessionDriver::poll(Duration timeout) {
  const rocketnet::internal::Scoped polling(polling_, true);
  worker_may_wait_ = false;
  engine_->wake();
  return engine_->poll(timeout);
}

std::size_t SessionDriver::advance() {
  if (polling_) return 0;
  worker_may_wait_ = false;
  engine_->wake();
  const bool had_left = engine_->has_left();
  const std::size_t ended = engine_->advance();
  return ended + (engine_->has_left() != had_left ? 1 : 0);
}

Duration SessionDriver::prepare_to_wait() {
  if (polling_) return Duration::max();
  worker_may_wait_ = true;
  return engine_->time_to_next_deadline();
}

}  // namespace nessie::internal
