#include "server/worker_group.h"

#include <pthread.h>

#include "base/thread.h"

namespace rocketnet::internal {

WorkerGroup::WorkerGroup(std::string what, std::string thread_name, const WorkerOptions& options,
                         unsigned size)
    : what_(std::move(what)), thread_name_(std::move(thread_name)) {
  while (workers_.size() < size) workers_.push_back(std::make_unique<Worker>(options));
}

WorkerGroup::~WorkerGroup() { (void)stop(); }

Result<void> WorkerGroup::start(const std::function<void(unsigned, Duration)>& poll,
                                const std::function<void(unsigned)>& finish) {
  // The parts of a server may wait for each other, so none runs unless all can.
  std::promise<bool> all_started;
  const auto run = [this, poll, finish, go = all_started.get_future().share()](unsigned index) {
    if (!go.get()) return;
    ::pthread_setname_np(::pthread_self(), thread_name_.c_str());
    // `finish` destroys what the caller of `stop` may just have read, so it must acquire.
    while (!stopping_.load(std::memory_order_acquire)) poll(index, std::chrono::hours(1));
    finish(index);
  };
  Result<void> started;
  try {
    for (unsigned index = 0; index < size(); ++index) threads_.emplace_back(run, index);
  } catch (const std::system_error& exception) {
    started = fail(cannot_start_thread(exception));
  }
  all_started.set_value(started.has_value());
  return started;
}

Result<void> WorkerGroup::check_health(const Check& check, Duration timeout) {
  const auto answers = ask_all<Result<void>>(timeout, [check](unsigned index, const auto& reply) {
    reply(check ? check(index) : Result<void>());
  });
  if (!answers) return fail(answers.error());
  for (const Result<void>& answer : *answers) {
    if (!answer) return answer;
  }
  return {};
}

Result<void> WorkerGroup::check_ready(const Check& check) {
  if (draining_) return fail(Errc::kWouldBlock, what_ + " is stopping");
  return check_health(check);
}

Result<void> WorkerGroup::drain(Duration timeout, const Check& step) {
  constexpr Duration kRetryInterval = std::chrono::milliseconds(10);
  draining_ = true;
  for (const auto deadline = deadline_after(timeout);;) {
    Result<void> drained = check_health(step);
    if (drained || !check_running() || Clock::now() >= deadline) return drained;
    std::this_thread::sleep_for(kRetryInterval);
  }
}

Result<void> WorkerGroup::stop() {
  if (inherited()) return check_running();
  if (stopping_.exchange(true)) return {};
  for (const auto& worker : workers_) worker->wake();
  for (std::thread& thread : threads_) thread.join();
  return {};
}

Result<void> WorkerGroup::check_running() const {
  if (inherited()) {
    return fail(Errc::kInvalidArgument, what_ + " runs in the parent of this forked process");
  }
  if (stopping_) return fail(Errc::kClosed, what_ + " has stopped");
  return {};
}

Error WorkerGroup::not_answering() const {
  return {Errc::kTimeout, what_ + "'s thread does not answer; it is stuck or overloaded, so " +
                              "restart the process if that lasts"};
}

}  // namespace rocketnet::internal
