#include "core/event_loop.h"

#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>

namespace rocketnet {
namespace internal {
namespace {

constexpr unsigned kLoopFlags = unsigned{EVBACKEND_EPOLL} | EVFLAG_NOENV | EVFLAG_NOSIGMASK;

void drain_counter(struct ev_loop* /*loop*/, ev_io* io, int /*events*/) {
  eventfd_t count = 0;
  ::eventfd_read(io->fd, &count);
}

/// libev reveals its epoll descriptor only to a loop that embeds it.
int backend_of(struct ev_loop* inner) {
  struct ev_loop* const outer = ev_loop_new(EVBACKEND_POLL | unsigned{EVFLAG_NOENV});
  ev_embed embed{};
  ev_embed_init(&embed, nullptr, inner);
  ev_embed_start(outer, &embed);
  const int backend = embed.io.fd;
  ev_embed_stop(outer, &embed);
  ev_loop_destroy(outer);
  return backend;
}

}  // namespace

EventLoop::EventLoop(Environment* environment)
    : environment_(environment),
      alarm_fd_(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)),
      interrupt_fd_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      loop_(alarm_fd_ && interrupt_fd_ ? ev_loop_new(kLoopFlags) : nullptr) {
  if (loop_ == nullptr) throw Exception(system_error("cannot create an event loop"));
  backend_ = backend_of(loop_);
  ev_io_init(&alarm_, drain_counter, alarm_fd_.get(), EV_READ);
  ev_io_init(&interrupt_, drain_counter, interrupt_fd_.get(), EV_READ);
  ev_io_start(loop_, &alarm_);
  ev_io_start(loop_, &interrupt_);
  ev_init(
      &limit_, +[](struct ev_loop*, ev_timer*, int) {});
}

EventLoop::~EventLoop() { ev_loop_destroy(loop_); }

std::size_t EventLoop::run(Duration timeout) {
  if (environment_ != nullptr) return run_simulated(timeout);
  if (timeout > Duration::zero()) {
    ev_now_update(loop_);
    ev_timer_set(&limit_, std::chrono::duration<double>(timeout).count(), 0.0);
    ev_timer_start(loop_, &limit_);
    ev_run(loop_, EVRUN_ONCE);
    ev_timer_stop(loop_, &limit_);
  } else {
    ev_run(loop_, EVRUN_NOWAIT);
  }

  std::size_t count = 0;
  while (!ready_.empty()) {
    const auto [watch, events] = std::move(ready_.back());
    ready_.pop_back();
    const int wanted = events & watch->interest;  // An earlier callback may have changed it.
    if (wanted == 0) continue;
    watch->callback({.readable = (wanted & EV_READ) != 0, .writable = (wanted & EV_WRITE) != 0});
    ++count;
  }
  return count + run_timers();
}

std::size_t EventLoop::run_simulated(Duration timeout) {
  if (timeout > Duration::zero()) {
    const auto deadline = deadline_after(timeout);
    environment_->wait_until(timers_.empty() ? deadline
                                             : std::min(deadline, timers_.begin()->first));
  }
  return run_timers();
}

void EventLoop::interrupt() {
  if (environment_ != nullptr) return environment_->wake_by({});
  if (!fork_.in_child()) ::eventfd_write(interrupt_fd_.get(), 1);
}

void EventLoop::note_ready(struct ev_loop* /*loop*/, ev_io* io, int events) {
  auto& watch = *static_cast<WatchState*>(io->data);
  watch.loop->ready_.emplace_back(watch.shared_from_this(), events);
}

void EventLoop::watch(WatchState& watch, int interest) {
  if (interest == watch.interest || fork_.in_child()) return;
  ev_io_stop(loop_, &watch.io);
  watch.interest = interest;
  ev_io_set(&watch.io, watch.io.fd, interest);
  if (interest != 0) ev_io_start(loop_, &watch.io);
}

void EventLoop::start(TimerState& timer, Clock::time_point when) {
  if (fork_.in_child()) return;
  cancel(timer);
  timer.entry = timers_.emplace(when, &timer);
  timer.running = true;
  if (timer.entry == timers_.begin()) set_alarm();
}

void EventLoop::cancel(TimerState& timer) {
  if (!std::exchange(timer.running, false) || fork_.in_child()) return;
  const bool was_next = timer.entry == timers_.begin();
  timers_.erase(timer.entry);
  if (was_next) set_alarm();
}

std::size_t EventLoop::run_timers() {
  if (timers_.empty()) return 0;
  const auto time = now();
  std::size_t count = 0;
  for (; !timers_.empty() && timers_.begin()->first <= time; ++count) {
    const auto timer = timers_.begin()->second->shared_from_this();
    cancel(*timer);
    timer->callback();
  }
  return count;
}

void EventLoop::set_alarm() {
  if (environment_ != nullptr) {
    if (!timers_.empty()) environment_->wake_by(timers_.begin()->first);
    return;
  }
  itimerspec alarm{};
  if (!timers_.empty()) {
    const auto when = std::max<std::int64_t>(1, timers_.begin()->first.time_since_epoch().count());
    alarm.it_value = {.tv_sec = when / std::nano::den, .tv_nsec = when % std::nano::den};
  }
  ::timerfd_settime(alarm_fd_.get(), TFD_TIMER_ABSTIME, &alarm, nullptr);
}

}  // namespace internal

Timer::Timer(std::shared_ptr<internal::EventLoop> loop, std::function<void()> callback)
    : state_(std::make_shared<internal::TimerState>()) {
  state_->loop = std::move(loop);
  state_->callback = std::move(callback);
}

Timer::~Timer() { cancel(); }

void Timer::start(Duration delay) {
  state_->loop->start(*state_, state_->loop->deadline_after(delay));
}

void Timer::cancel() { state_->loop->cancel(*state_); }

bool Timer::running() const { return state_->running; }

Watch::Watch(std::shared_ptr<internal::EventLoop> loop, int descriptor, Callback callback)
    : state_(std::make_shared<internal::WatchState>()) {
  state_->loop = std::move(loop);
  state_->callback = std::move(callback);
  ev_io_init(&state_->io, internal::EventLoop::note_ready, descriptor, 0);
  state_->io.data = state_.get();
  want({.readable = true});
}

Watch::~Watch() { want({}); }

void Watch::want(Readiness interest) {
  state_->loop->watch(*state_,
                      (interest.readable ? EV_READ : 0) | (interest.writable ? EV_WRITE : 0));
}

}  // namespace rocketnet
