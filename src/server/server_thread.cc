#include "server/server_thread.h"

#include <pthread.h>

#include "base/thread.h"

namespace rocketnet::internal {

ServerThread::ServerThread(std::string what, std::string thread_name, const WorkerOptions& options)
    : what_(std::move(what)), thread_name_(std::move(thread_name)), worker_(options) {}

ServerThread::~ServerThread() { (void)stop(); }

Result<void> ServerThread::start(std::function<void(Duration)> poll, std::function<void()> finish) {
  try {
    thread_ = std::thread([this, poll = std::move(poll), finish = std::move(finish)] {
      ::pthread_setname_np(::pthread_self(), thread_name_.c_str());
      // `finish` destroys what the caller of `stop` may just have read, so it must acquire.
      while (!stopping_.load(std::memory_order_acquire)) poll(std::chrono::hours(1));
      finish();
    });
  } catch (const std::system_error& exception) {
    return fail(cannot_start_thread(exception));
  }
  return {};
}

Result<void> ServerThread::check_health(const Check& check, Duration timeout) {
  return call<void>(timeout,
                    [check](const auto& reply) { reply(check ? check() : Result<void>()); });
}

Result<void> ServerThread::check_ready(const Check& check) {
  if (draining_) return fail(Errc::kWouldBlock, what_ + " is stopping");
  return check_health(check);
}

Result<void> ServerThread::drain(Duration timeout, const Check& step) {
  constexpr Duration kRetryInterval = std::chrono::milliseconds(10);
  draining_ = true;
  for (const auto deadline = deadline_after(timeout);;) {
    Result<void> drained = check_health(step);
    if (drained || !check_running() || Clock::now() >= deadline) return drained;
    std::this_thread::sleep_for(kRetryInterval);
  }
}

Result<void> ServerThread::stop() {
  if (inherited()) return check_running();
  if (stopping_.exchange(true) || !thread_.joinable()) return {};
  worker_.wake();
  thread_.join();
  return {};
}

Result<void> ServerThread::check_running() const {
  if (inherited()) {
    return fail(Errc::kInvalidArgument, what_ + " runs in the parent of this forked process");
  }
  if (stopping_) return fail(Errc::kClosed, what_ + " has stopped");
  return {};
}

Error ServerThread::not_answering() const {
  return {Errc::kTimeout, what_ + "'s thread does not answer; it is stuck or overloaded, so " +
                              "restart the process if that lasts"};
}

}  // namespace rocketnet::internal
