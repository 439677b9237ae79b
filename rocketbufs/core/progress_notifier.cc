#include "core/progress_notifier.h"

#include <sched.h>

#include <algorithm>

#include "base/sync.h"

namespace rocketbufs::internal {

ProgressNotifier::Waiter::Waiter(ProgressNotifier& progress, rocketnet::Worker* worker)
    : progress_(progress), worker_(worker), seen_(progress.notifications_.load()) {
  if (worker_ != nullptr) {
    const std::lock_guard lock(progress_.mutex_);
    progress_.workers_.push_back(worker_);
  }
  ++progress_.waiters_;
  rocketnet::internal::full_fence();
}

ProgressNotifier::Waiter::~Waiter() {
  --progress_.waiters_;
  if (worker_ == nullptr) return;
  const std::lock_guard lock(progress_.mutex_);
  progress_.workers_.erase(std::ranges::find(progress_.workers_, worker_));
}

void ProgressNotifier::Waiter::sleep(Duration spin, Clock::time_point deadline) {
  const auto changed = [this] { return progress_.notifications_.load() != seen_; };
  const auto spin_until = std::min(deadline, deadline_after(spin));
  while (!changed() && Clock::now() < spin_until) ::sched_yield();
  if (!changed()) {
    std::unique_lock lock(progress_.mutex_);
    progress_.notified_.wait_until(lock, deadline, changed);
  }
  seen_ = progress_.notifications_.load();
}

void ProgressNotifier::notify(const rocketnet::Worker* self) {
  rocketnet::internal::full_fence();
  if (waiters_.load(std::memory_order_relaxed) == 0) return;
  {
    const std::lock_guard lock(mutex_);
    ++notifications_;
    for (rocketnet::Worker* worker : workers_) {
      if (worker != self) worker->wake();
    }
  }
  notified_.notify_all();
}

}  // namespace rocketbufs::internal
