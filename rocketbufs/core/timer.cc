#include "rocketbufs/timer.h"

#include "core/internal_access.h"

namespace rocketbufs {

/// It belongs to its loop, but for the gate.
class Timer::Alarm final : public internal::Job {
 public:
  Alarm(std::shared_ptr<internal::Loop> loop, std::function<void()> callback)
      : Job(std::move(loop), Kind::kCallbacks),
        callback_(std::make_shared<std::function<void()>>(std::move(callback))) {}

  void start(Duration delay) {
    if (!gate_.is_open()) return;
    if (!timer_) timer_.emplace(loop().worker(), [this] { schedule(); });
    timer_->start(delay);
  }

  /// Any thread may call it.
  void close() {
    gate_.close();
    callback_.reset();
    loop().dispatch([alarm = self<Alarm>()] { alarm->timer_.reset(); });
  }

 private:
  void run() override {
    const internal::CallbackGate::Pass pass(gate_);
    if (!gate_.is_open()) return;
    const auto callback = callback_;  // It may destroy its timer.
    internal::log_if_failed(internal::guarded(*callback));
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
