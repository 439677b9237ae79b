#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <thread>

#include "base/fork.h"
#include "rocketnet/worker.h"

namespace rocketnet::internal {

/// A server's worker and the thread that polls it, with the calls by which other threads question,
/// drain and stop the server.
///
/// The owner builds the server on `worker` and then calls `start`. From then on the server belongs
/// to the thread, and any thread may make the other calls. The owner must call `stop` before it
/// destroys what the thread uses. In a child of `fork` the calls fail, and the owner must pass
/// itself to `never_destroy`.
class ServerThread {
 public:
  using Check = std::function<Result<void>()>;

  /// A thread that takes longer than this to answer a health check counts as stuck.
  static constexpr Duration kHealthTimeout = std::chrono::seconds(2);

  /// Errors call the server `what`, as in "the node". `thread_name` has at most 15 characters.
  /// Throws `Exception` if the process is out of descriptors.
  ServerThread(std::string what, std::string thread_name, const WorkerOptions& options);
  ServerThread(const ServerThread&) = delete;
  ServerThread& operator=(const ServerThread&) = delete;
  ~ServerThread();

  [[nodiscard]] Worker& worker() { return worker_; }
  /// Whether this is a copy in a child of `fork`, which does not have the thread.
  [[nodiscard]] bool inherited() const { return fork_.in_child(); }
  [[nodiscard]] bool stopped() const { return stopping_; }

  /// Starts the thread. It calls `poll`, which polls the worker for up to the given time, until
  /// `stop`, and then calls `finish`. Errors: kLimit.
  [[nodiscard]] Result<void> start(std::function<void(Duration)> poll,
                                   std::function<void()> finish);

  /// Runs `ask` on the thread, and waits for the result that it passes to its argument, then or
  /// later. `ask` may still run after a timeout, so it must not borrow from the caller.
  /// Errors: kTimeout, kClosed (stopped), kInvalidArgument (forked); those of the answer.
  template <class T, class Ask>
  [[nodiscard]] Result<T> call(Duration timeout, Ask ask) {
    if (const Result<void> running = check_running(); !running) return fail(running.error());
    const auto answer = std::make_shared<std::promise<Result<T>>>();
    std::future<Result<T>> future = answer->get_future();
    const auto reply = [answer](Result<T> result) { answer->set_value(std::move(result)); };
    // A queue that is full has not been polled for long, which is the same fault.
    if (worker_.submit([ask, reply] { ask(reply); }) &&
        future.wait_until(deadline_after(timeout)) == std::future_status::ready) {
      return future.get();
    }
    return fail(not_answering());
  }

  /// Succeeds if the thread answers in time and `check`, if given, succeeds there.
  [[nodiscard]] Result<void> check_health(const Check& check = {},
                                          Duration timeout = kHealthTimeout);
  /// The same, but fails with kWouldBlock once `drain` has been called.
  [[nodiscard]] Result<void> check_ready(const Check& check);

  /// Repeats `step` on the thread until it succeeds. After `timeout`, returns its last error.
  [[nodiscard]] Result<void> drain(Duration timeout, const Check& step);

  /// Waits for `finish` and joins the thread. Later calls do nothing.
  /// Errors: kInvalidArgument (forked).
  Result<void> stop();

 private:
  [[nodiscard]] Result<void> check_running() const;
  [[nodiscard]] Error not_answering() const;

  const std::string what_;
  const std::string thread_name_;
  ForkDetector fork_;
  Worker worker_;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace rocketnet::internal
