#include "rbmq/native/shared_deferred.h"

#include <map>

#include "base/fork.h"

namespace rbmq::internal::native {

class SharedDeferred::Scheduler {
 public:
  [[nodiscard]] static std::shared_ptr<Scheduler> of(rocketnet::Worker& worker) {
    const std::lock_guard lock(rocketnet::internal::process_mutex<Scheduler>());
    std::weak_ptr<Scheduler>& known = all()[&worker];
    std::shared_ptr<Scheduler> scheduler = known.lock();
    if (!scheduler) known = scheduler = std::make_shared<Scheduler>(worker);
    return scheduler;
  }

  explicit Scheduler(rocketnet::Worker& worker)
      : worker_(worker), deferred_(worker, [this] { due_.notify(); }) {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler() {
    const std::lock_guard lock(rocketnet::internal::process_mutex<Scheduler>());
    all().erase(&worker_);
  }

  void add(Observer& turn) {
    turn.observe(due_);
    deferred_.schedule();
  }

 private:
  using Schedulers = std::map<rocketnet::Worker*, std::weak_ptr<Scheduler>>;

  static Schedulers& all() {
    static auto* const schedulers = new Schedulers;  // Never destroyed: a client may be static.
    return *schedulers;
  }

  rocketnet::Worker& worker_;
  Signal due_;
  Deferred deferred_;
};

SharedDeferred::SharedDeferred(rocketnet::Worker& worker, std::function<void()> callback)
    : scheduler_(Scheduler::of(worker)), turn_([this, callback = std::move(callback)] {
        turn_.stop();
        scheduled_ = false;
        callback();
      }) {}

void SharedDeferred::schedule() {
  if (!std::exchange(scheduled_, true)) scheduler_->add(turn_);
}

}  // namespace rbmq::internal::native
