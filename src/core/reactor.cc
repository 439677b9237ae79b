#include "core/reactor.h"

#include <sched.h>

#include <algorithm>
#include <ctime>

#include "base/scoped.h"
#include "core/event_loop.h"
#include "core/link.h"

namespace rocketnet::internal {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kScratchBytes = 64 * kKiB;
constexpr std::size_t kMaxTasks = 65536;
/// A peer on another core answers within this. Past it the peer may be waiting for our core.
constexpr Duration kYieldAfter = 2us;
/// A yield this long went to real work. A spinner then only gets in the way: the kernel counts it
/// as load, and runs it later than it would a sleeper that it woke. So that spin has failed.
/// Half of this would also catch peers that only pass a small message on, and slow them down.
constexpr Duration kCrowdedAfter = 60us;

}  // namespace

const std::optional<Error>& inherited_failure() {
  static const auto* const failure = new std::optional(
      Error(Errc::kInvalidArgument,
            "this worker and its connections belong to the parent process; after fork, make a new "
            "Worker and connect again"));
  return *failure;
}

/// Records the thread that is inside `poll`, for `check_thread`.
class Reactor::PollingThread {
 public:
  explicit PollingThread(Reactor& reactor) : thread_(reactor.polling_thread_) {
    // Relaxed, so that the check hides no race from the thread sanitizer.
    thread_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  }
  PollingThread(const PollingThread&) = delete;
  PollingThread& operator=(const PollingThread&) = delete;
  ~PollingThread() { thread_.store({}, std::memory_order_relaxed); }

 private:
  std::atomic<std::thread::id>& thread_;
};

bool Reactor::polled_by_another_thread() const {
  const std::thread::id thread = polling_thread_.load(std::memory_order_relaxed);
  return thread != std::thread::id() && thread != std::this_thread::get_id() && !in_forked_child();
}

Reactor::Reactor(const WorkerOptions& options)
    : options_(options),
      loop_(std::make_shared<EventLoop>(options.environment)),
      ticker_(loop_, [this] { tick(); }),
      scratch_(kScratchBytes) {}

std::size_t Reactor::poll(Duration timeout) {
  if (in_forked_child()) [[unlikely]] {
    throw Exception(inherited_error());
  }
  check_thread();
  ROCKET_CHECK(!polling_);
#ifndef NDEBUG
  const PollingThread polling_thread(*this);
#endif
  const Scoped polling(polling_, true);
  if (asleep_.load(std::memory_order_relaxed)) {  // Another loop has waited on our descriptor.
    asleep_.store(false, std::memory_order_relaxed);
    kernel_polled_at_ = 0;
  }
  std::size_t work = turn();
  if (work > 0 || timeout <= Duration::zero()) return work;

  const auto deadline = loop_->deadline_after(timeout);
  if (options_.environment != nullptr) return sleep(deadline);
  if (options_.wait == WaitPolicy::kBusy) return spin(deadline);
  if (options_.wait == WaitPolicy::kAdaptive && spins_.should_spin()) {
    const auto give_up = deadline_after(options_.spin);
    work = spin(std::min(deadline, give_up));
    if (work > 0 || give_up < deadline) spins_.note_spin(work > 0);
  }
  while (work == 0 && Clock::now() < deadline) work = sleep(deadline);
  return work;
}

std::size_t Reactor::poll_kernel() {
  kernel_polled_at_ = 0;
  return poll(Duration::zero());
}

Result<void> Reactor::poll_until(const std::function<bool()>& done, Duration timeout) {
  if (in_forked_child()) return fail(inherited_error());
  if (done()) return {};
  if (polling_) return fail(Errc::kDeadlock, "a handler cannot wait for its own worker");
  const auto deadline = loop_->deadline_after(timeout);
  do {
    poll(deadline - loop_->now());
    if (done()) return {};
  } while (loop_->now() < deadline);
  return fail(Errc::kTimeout, "the peer did not answer in time; it may be stopped or overloaded");
}

std::size_t Reactor::turn() {
  std::size_t work = flush_links();
  // Links that are heated meanwhile join the end of the list.
  for (std::size_t i = 0; i < hot_.size(); ++i) work += hot_[i]->poll();  // NOLINT(*-loop-convert)
  for (std::size_t i = 0; reads_sockets() && i < socket_links_.size(); ++i) {
    work += socket_links_[i]->poll();
  }
  if (work > 0) work += flush_links();
  if (kernel_is_due(work)) {
    const std::size_t events = loop_->run(Duration::zero());
    if (events > 0) ask_kernel_soon();  // Descriptors that are busy should not wait their turn.
    work += events;
  }
  if (woken_.load(std::memory_order_relaxed)) work += run_tasks();
  if (!pollers_.empty()) {
    work += flush_links();
    work += pollers_.poll();
  }
  return work + flush_links();
}

bool Reactor::reads_sockets() const {
  constexpr std::size_t kMaxSocketsToRead = 2;
  return !socket_links_.empty() && socket_links_.size() <= kMaxSocketsToRead &&
         options_.wait != WaitPolicy::kSleep;
}

/// A system call costs as much as a round trip through shared memory, so links that are fed through
/// memory pay for one only now and then.
bool Reactor::kernel_is_due(std::size_t work) {
  constexpr std::size_t kTurnsPerCall = 1024;
  constexpr std::size_t kTurnsPerEvent = 16;
  constexpr std::size_t kTurnsPerSocket = 32;
  if (!reads_sockets() && (!socket_links_.empty() || hot_.empty())) return true;
  if (options_.environment != nullptr) return true;
  timespec coarse{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
  const std::int64_t now = coarse.tv_sec * std::nano::den + coarse.tv_nsec;
  since_kernel_ += 1 + kTurnsPerEvent * work + kTurnsPerSocket * socket_links_.size();
  if (since_kernel_ < kTurnsPerCall && now == kernel_polled_at_) return false;
  since_kernel_ = 0;
  kernel_polled_at_ = now;
  return true;
}

std::size_t Reactor::spin(Clock::time_point deadline) {
  const auto start = Clock::now();
  bool yielding = false;
  for (;;) {
    const int turns = yielding || !socket_links_.empty() || hot_.empty() ? 1 : 32;
    for (int i = 0; i < turns; ++i) {
      if (const std::size_t work = turn(); work > 0) return work;
    }
    const auto now = Clock::now();
    if (now >= deadline) return 0;
    yielding = options_.wait == WaitPolicy::kAdaptive && now - start > kYieldAfter;
    if (!yielding) continue;
    ::sched_yield();
    if (Clock::now() - now > kCrowdedAfter) return 0;
  }
}

std::size_t Reactor::sleep(Clock::time_point deadline) {
  std::size_t work = 0;
  if (arm()) {
    const auto start = loop_->now();
    work = loop_->run(std::min<Duration>(deadline - start, 1h));
    spins_.note_sleep(loop_->now() - start);
  }
  asleep_.store(false, std::memory_order_relaxed);
  return work + turn();
}

bool Reactor::arm() {
  if (!dirty_.empty() || (!pollers_.empty() && !pollers_.arm())) return false;
  std::erase_if(hot_, [](Pollable* source) { return source->cool(); });
  // With `wake`: each stores its own flag and then loads the other's, so one sees the other.
  asleep_.store(true);
  return hot_.empty() && !woken_.load();
}

void Reactor::wake() {
  if (!woken_.exchange(true) && asleep_.load()) loop_->interrupt();
}

Result<void> Reactor::submit(std::function<void()> task) {
  if (in_forked_child()) return fail(inherited_error());
  {
    const std::lock_guard lock(tasks_mutex_);
    if (tasks_.size() >= kMaxTasks) return fail(Errc::kWouldBlock, "the worker's queue is full");
    tasks_.push_back(std::move(task));
  }
  wake();
  return {};
}

void Reactor::hand_over(std::function<void()> task) {
  {
    const std::lock_guard lock(tasks_mutex_);
    tasks_.push_back(std::move(task));
  }
  wake();
}

std::size_t Reactor::run_tasks() {
  if (running_tasks_.empty()) {  // Unless one threw, and left the rest.
    woken_.exchange(false);
    const std::lock_guard lock(tasks_mutex_);
    running_tasks_.assign(std::make_move_iterator(tasks_.rbegin()),
                          std::make_move_iterator(tasks_.rend()));
    tasks_.clear();
  }
  const std::size_t count = running_tasks_.size();
  while (!running_tasks_.empty()) {
    const auto task = std::move(running_tasks_.back());
    running_tasks_.pop_back();
    try {
      task();
    } catch (...) {
      woken_.store(true);
      throw;
    }
  }
  return count + 1;
}

std::size_t Reactor::flush_dirty_links() {
  std::size_t work = 0;
  flushing_.swap(dirty_);
  for (Link* link : flushing_) {
    work += link->flush_and_notify();
    if (link->finished()) retire(*link);
  }
  flushing_.clear();
  return work + dirty_.size();
}

void Reactor::adopt(std::shared_ptr<Link> link) {
  if (link->fed_by_socket()) socket_links_.push_back(link.get());
  const std::uint64_t serial = link->serial();
  links_.emplace(serial, std::move(link));
  if (!ticker_.running()) ticker_.start(kTick);
}

void Reactor::retire(Link& link) {
  if (link.fed_by_socket()) std::erase(socket_links_, &link);
  std::erase(hot_, &link);
  links_.erase(link.serial());
}

void Reactor::tick() {
  for (const auto& [serial, link] : links_) link->tick();
  std::erase_if(hot_, [](Pollable* source) { return source->idle() && source->cool(); });
  if (!links_.empty()) ticker_.start(kTick);
}

void Reactor::shut_down() {
  check_thread();
  is_shut_down_ = true;
  ticker_.cancel();
  // Moved out first: destroying what these hold may call back in here.
  const auto links = std::exchange(links_, {});
  for (const auto& [serial, link] : links) link->abandon();
  std::exchange(kept_, {});
  std::exchange(shared_states_, {});
  std::vector<std::function<void()>> unrun;
  {
    const std::lock_guard lock(tasks_mutex_);  // Another thread may still be handing one over.
    unrun.swap(tasks_);
  }
  unrun.clear();
  std::exchange(running_tasks_, {});
  hot_.clear();
  socket_links_.clear();
  dirty_.clear();
}

}  // namespace rocketnet::internal
