#include "rpc/redialer.h"

#include "rpc/message.h"

namespace rocketnet::internal {

bool Redialer::take_turn(Time now) {
  if (attempt_ || now < due_at_) return false;
  due_at_ = now + interval_;
  return true;
}

void Redialer::dial(std::string_view address, const ConnectOptions& options,
                    std::function<void(Result<Connection>)> done) {
  attempt_ = std::make_shared<bool>();
  worker_.connect(
      address, options,
      [this, wanted = std::weak_ptr(attempt_), done = std::move(done)](Result<Connection> made) {
        if (wanted.expired()) return;
        attempt_.reset();
        done(std::move(made));
      });
}

void Redialer::reset() {
  attempt_.reset();
  due_at_ = {};
}

Task<Result<Connection>> connect_within(WaitGroup& group, Worker& worker, std::string_view address,
                                        const ConnectOptions& options) {
  Result<Connection> outcome = fail(no_answer());
  Redialer redialer(worker, {});
  redialer.dial(address, options, [&outcome, &group](Result<Connection> made) {
    outcome = std::move(made);
    group.scheduler().notify(&outcome);
  });
  co_await group.wait_for(&outcome);
  co_return std::move(outcome);
}

}  // namespace rocketnet::internal
