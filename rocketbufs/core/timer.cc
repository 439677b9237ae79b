#include "rocketbufs/timer.h"

#include "core/internal_access.h"

namespace rocketbufs {

/// The job that runs a timer's callback. It belongs to its loop, except for the gate.
class Timer::Alarm final : public internal::LoopJob {
 public:
  Alarm(std::shared_ptr<internal::WorkerLoop> loop, std::function<void()> callback)
      : LoopJob(std::move(loop), Kind::kCallbacks),
        callback_(std::make_shared<std::function<void()>>(std::move(callback))) {}

  void start(Duration delay) {
    if (!gate_.is_open()) return;
    if (!timer_) timer_.emplace(loop().worker(), [this] { schedule(); });
    timer_->start(delay);
  }

  /// Cancels the timer and waits for a running callback. Any thread may call it.
  void close() {
    gate_.close();
    callback_.reset();
    loop().dispatch([alarm = self<Alarm>()] { alarm->timer_.reset(); });
  }

 private:
  void run() override {
    const internal::CallbackGate::Scope scope(gate_);
    if (!gate_.is_open()) return;
    const auto callback = callback_;  // The callback may destroy its timer.
    internal::log_if_failed(internal::catch_exceptions(*callback));
  }

  std::shared_ptr<std::function<void()>> callback_;
  internal::CallbackGate gate_;
  std::optional<rocketnet::Timer> timer_;
};

Timer::Timer(const Runtime& runtime, std::function<void()> callback)
    : pool_(internal::InternalAccess::pool(runtime)),
      alarm_(std::make_shared<Alarm>(pool_->loops().front(), std::move(callback))) {}

Timer::~Timer() {
  pool_->is_inherited() ? rocketnet::internal::never_destroy(alarm_) : alarm_->close();
}

void Timer::start(Duration delay) {
  pool_->throw_if_inherited();
  alarm_->loop().dispatch([alarm = alarm_, delay] { alarm->start(delay); });
}

}  // namespace rocketbufs
