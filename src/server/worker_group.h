#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/fork.h"
#include "rocketnet/worker.h"

namespace rocketnet::internal {

/// A server's workers, each with a thread that polls it, and the calls by which other threads
/// question, drain and stop them all. Every callback is told the index of its worker.
///
/// The owner builds a part of the server on each worker and then calls `start`. From then on each
/// part belongs to its thread, and any thread may make the other calls. The owner must call `stop`
/// before it destroys what the threads use. In a child of `fork` the calls fail, and the owner must
/// pass itself to `never_destroy`.
class WorkerGroup {
 public:
  using Check = std::function<Result<void>(unsigned index)>;

  /// A thread that takes longer than this to answer a health check counts as stuck.
  static constexpr Duration kHealthTimeout = std::chrono::seconds(2);

  /// Errors call the server `what`, as in "the node". `thread_name` has at most 15 characters.
  /// Throws `Exception` if the process is out of descriptors.
  WorkerGroup(std::string what, std::string thread_name, const WorkerOptions& options,
              unsigned size = 1);
  WorkerGroup(const WorkerGroup&) = delete;
  WorkerGroup& operator=(const WorkerGroup&) = delete;
  ~WorkerGroup();

  [[nodiscard]] unsigned size() const { return static_cast<unsigned>(workers_.size()); }
  [[nodiscard]] Worker& worker(unsigned index = 0) { return *workers_[index]; }
  /// Whether this is a copy in a child of `fork`, which does not have the threads.
  [[nodiscard]] bool inherited() const { return fork_.in_child(); }
  [[nodiscard]] bool stopped() const { return stopping_; }

  /// Starts all the threads or none. Each calls `poll`, which polls its worker for up to the given
  /// time, until `stop`, and then calls `finish`. Errors: kLimit.
  [[nodiscard]] Result<void> start(const std::function<void(unsigned index, Duration)>& poll,
                                   const std::function<void(unsigned index)>& finish);

  /// Runs `ask(index, reply)` on all the threads at once, and waits for what each passes to
  /// `reply`, then or later. `ask` may still run after a timeout, so it must not borrow from the
  /// caller. Errors: kTimeout, kClosed (stopped), kInvalidArgument (forked).
  template <class Answer, class Ask>
  [[nodiscard]] Result<std::vector<Answer>> ask_all(Duration timeout, Ask ask) {
    if (const Result<void> running = check_running(); !running) return fail(running.error());
    const Clock::time_point deadline = deadline_after(timeout);
    // Kept here too, or a `reply` that is dropped uncalled would make its future throw.
    std::vector<std::shared_ptr<std::promise<Answer>>> promises;
    std::vector<std::future<Answer>> futures;
    for (unsigned index = 0; index < size(); ++index) {
      const auto promise = promises.emplace_back(std::make_shared<std::promise<Answer>>());
      futures.push_back(promise->get_future());
      const auto reply = [promise](Answer answer) { promise->set_value(std::move(answer)); };
      // A queue that is full has not been polled for long, which is the same fault.
      if (!worker(index).submit([ask, index, reply] { ask(index, reply); })) {
        return fail(not_answering());
      }
    }
    std::vector<Answer> answers;
    for (std::future<Answer>& future : futures) {
      if (future.wait_until(deadline) != std::future_status::ready) return fail(not_answering());
      answers.push_back(future.get());
    }
    return answers;
  }

  /// Succeeds if every thread answers in time and `check`, if given, succeeds on each.
  [[nodiscard]] Result<void> check_health(const Check& check = {},
                                          Duration timeout = kHealthTimeout);
  /// The same, but fails with kWouldBlock once `drain` has been called.
  [[nodiscard]] Result<void> check_ready(const Check& check);

  /// Repeats `step` on every thread until it succeeds on all of them in the same round. After
  /// `timeout`, returns the first error of the last round.
  [[nodiscard]] Result<void> drain(Duration timeout, const Check& step);

  /// Waits for every `finish`, and joins the threads. Later calls do nothing.
  /// Errors: kInvalidArgument (forked).
  Result<void> stop();

 private:
  [[nodiscard]] Result<void> check_running() const;
  [[nodiscard]] Error not_answering() const;

  const std::string what_;
  const std::string thread_name_;
  ForkDetector fork_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace rocketnet::internal
