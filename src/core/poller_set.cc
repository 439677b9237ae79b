#include "core/poller_set.h"

#include <algorithm>

#include "core/event_loop.h"

namespace rocketnet::internal {

// Both loops go by index, since a callback may add a poller.

std::size_t PollerSet::poll() {
  std::erase_if(pollers_, [](const auto& poller) { return poller->destroyed; });
  std::size_t work = 0;
  for (std::size_t i = 0; i < pollers_.size(); ++i) {  // NOLINT(*-loop-convert)
    if (!pollers_[i]->destroyed) work += pollers_[i]->poll();
  }
  return work;
}

bool PollerSet::arm() {
  Duration idle = Duration::max();
  for (std::size_t i = 0; i < pollers_.size(); ++i) {  // NOLINT(*-loop-convert)
    if (!pollers_[i]->destroyed) idle = std::min(idle, pollers_[i]->idle_for());
  }
  if (idle <= Duration::zero()) return false;
  if (idle == Duration::max()) return true;
  // Setting the timer costs a system call, so one that will fire early is left to do so.
  const Clock::time_point due = loop_->deadline_after(idle);
  if (!timer_.running() || due < timer_due_) {
    timer_due_ = due;
    timer_.start(idle);
  }
  return true;
}

}  // namespace rocketnet::internal
