#include "rocketbufs/timer.h"

#include "core/internal_access.h"

namespace rocketbufs {

/// The job that runs a timer's callback. It belongs to its loop, except where noted.
class Timer::TimerJob final : public internal::LoopJob {
 public:
  TimerJob(std::shared_ptr<internal::WorkerLoop> loop, std::function<void()> callback)
      : LoopJob(std::move(loop), Kind::kCallbacks) {
    callbacks_.set(&Callbacks::due, std::move(callback));
  }

  void start(Duration delay) {
    if (!callbacks_.is_open()) return;
    if (!timer_) timer_.emplace(loop().worker(), [this] { schedule(); });
    timer_->start(delay);
  }

  /// Cancels the timer and waits for a running callback. Any thread may call it.
  void close() {
    callbacks_.close();
    loop().dispatch([job = self<TimerJob>()] { job->timer_.reset(); });
  }

 private:
  struct Callbacks {
    std::function<void()> due;
  };

  void run() override { callbacks_.call(&Callbacks::due); }

  internal::CallbackSet<Callbacks> callbacks_;
  std::optional<rocketnet::Timer> timer_;
};

Timer::Timer(const Runtime& runtime, std::function<void()> callback)
    : pool_(internal::InternalAccess::pool(runtime)),
      job_(std::make_shared<TimerJob>(pool_->loops().front(), std::move(callback))) {}

Timer::~Timer() {
  pool_->is_inherited() ? rocketnet::internal::never_destroy(job_) : job_->close();
}

void Timer::start(Duration delay) {
  pool_->throw_if_inherited();
  job_->loop().dispatch([job = job_, delay] { job->start(delay); });
}

}  // namespace rocketbufs
