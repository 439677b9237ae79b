#include "sim/timeline.h"

#include <algorithm>

namespace rocket::sim {
namespace {

using namespace std::chrono_literals;
using rocketnet::internal::saturating_add;

constexpr std::int64_t kMillion = 1'000'000;
constexpr Duration kMaxTurnTime = 20us;

}  // namespace

void Timeline::step(Time limit) {
  Time first = Time::max();
  due_.clear();
  for (Process* const process : processes_) {
    const Time due_at = process->due_at();
    first = std::min(first, due_at);
    if (due_at <= now_) due_.push_back(process);
  }
  if (due_.empty()) {
    now_ = std::max(now_, first < limit ? first + random_.up_to(timer_slack) : limit);
    return;
  }
  now_ += random_.up_to(kMaxTurnTime);
  due_[random_.below(due_.size())]->take_turn();
}

bool Timeline::run_until(const std::function<bool()>& done, Duration timeout) {
  for (const Time limit = now_ + timeout; !done(); step(limit)) {
    if (now_ >= limit) return false;
  }
  return true;
}

void Timeline::run_for(Duration time) {
  for (const Time limit = now_ + time; now_ < limit;) step(limit);
}

Process::Process(Timeline& timeline, std::int64_t drift_ppm)
    : timeline_(timeline), offset_(timeline.random_.up_to(1000s)), drift_ppm_(drift_ppm) {
  timeline.processes_.push_back(this);
}

Process::~Process() { std::erase(timeline_.processes_, this); }

void Process::start(rocketnet::Worker& worker, std::function<void()> loop) {
  worker_ = &worker;
  loop_ = std::move(loop);
  wake_at_ = {};
}

void Process::pause(Duration time) { paused_until_ = saturating_add(timeline_.now_, time); }

Time Process::now() const {
  return timeline_.now_ + offset_ + timeline_.now_.time_since_epoch() * drift_ppm_ / kMillion;
}

Time Process::to_timeline(Time local) const {
  const Time time = now();
  if (local <= time) return timeline_.now_;
  const Duration wait = std::min<Duration>(local - time, 1h);
  return timeline_.now_ + wait * kMillion / (kMillion + drift_ppm_) + 2ns;
}

void Process::wake_by(Time when) { wake_at_ = std::min(wake_at_, to_timeline(when)); }

void Process::wait_until(Time deadline) {
  wake_at_ = to_timeline(deadline);
  if (in_turn_) return;
  blocked_ = true;
  while (timeline_.now_ < wake_at_) timeline_.step(wake_at_);
  blocked_ = false;
}

Time Process::due_at() const {
  return !loop_ || in_turn_ || blocked_ ? Time::max() : std::max(wake_at_, paused_until_);
}

void Process::take_turn() {
  in_turn_ = true;
  wake_at_ = {};
  loop_();
  // The loop went on after its wait, and may have posted something.
  if (wake_at_ > timeline_.now_ && !worker_->arm()) wake_at_ = {};
  in_turn_ = false;
}

}  // namespace rocket::sim
