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
  if (!engine_->closing()) engine_->close();
}

std::size_t SessionDriver::poll(Duration timeout) {
  const rocketnet::internal::Scoped polling(polling_, true);
  worker_may_wait_ = false;
  engine_->refresh_time();
  return engine_->poll(timeout);
}

std::size_t SessionDriver::advance() {
  if (polling_) return 0;
  worker_may_wait_ = false;
  engine_->refresh_time();
  const bool was_closed = engine_->closed();
  const std::size_t ended = engine_->advance();
  return ended + (engine_->closed() != was_closed ? 1 : 0);
}

Duration SessionDriver::prepare_to_wait() {
  if (polling_) return Duration::max();
  worker_may_wait_ = true;
  return engine_->time_to_next_deadline();
}

}  // namespace nessie::internal
