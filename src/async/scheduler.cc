#include "async/scheduler.h"

#include <algorithm>

namespace rocketnet::internal {

FramePool::~FramePool() {
  room = 0;
  for (Spare*& list : spares) {
    while (list != nullptr) ::operator delete(std::exchange(list, list->next));
  }
}

void* FramePool::allocate_fresh(std::size_t bytes) {
#ifndef __SANITIZE_ADDRESS__  // Reuse would hide a use after free.
  constexpr std::size_t kMaxSpares = 4096;
  static constinit thread_local bool opened = false;
  if (!std::exchange(opened, true)) {
    static thread_local const FramePool kDrainedAtExit;
    room = kMaxSpares;
  }
#endif
  return ::operator new(bytes);
}

bool Scheduler::run_ready() {
  if (ready_.empty()) return false;
  running_.swap(ready_);
  for (const std::coroutine_handle<> handle : running_) handle.resume();
  running_.clear();
  return true;
}

Task<> Scheduler::sleep(Duration delay, const void* topic) {
  WaitGroup group(*this, Time::max());
  co_await group.sleep(delay, topic);
}

void Scheduler::wake_sleepers() {
  if (sleepers_.empty()) return;
  const Time time = now();
  std::erase_if(sleepers_, [time](const Sleeper& sleeper) {
    if (sleeper.until > time) return false;
    sleeper.group->end(true);
    return true;
  });
}

Time Scheduler::next_wakeup() const {
  Time first = Time::max();
  for (const Sleeper& sleeper : sleepers_) first = std::min(first, sleeper.until);
  return first;
}

void Scheduler::notify(const void* topic) {
  std::erase_if(sleepers_, [topic](const Sleeper& sleeper) {
    if (sleeper.topic != topic) return false;
    sleeper.group->end(true);
    return true;
  });
}

void Scheduler::spawn(Task<> task) {
  std::erase_if(spawned_, [](const Task<>& old) { return old.done(); });
  if (!task.done()) spawned_.push_back(std::move(task));
}

}  // namespace rocketnet::internal
