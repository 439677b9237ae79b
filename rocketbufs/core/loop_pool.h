#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "core/worker_loop.h"

namespace rocketbufs::internal {

class RingBudget;

/// The implementation of a `Runtime`: its loops, their threads, and waiting for them.
class LoopPool : public std::enable_shared_from_this<LoopPool> {
 public:
  /// Throws `rocketnet::Exception`.
  explicit LoopPool(const Options& options);
  LoopPool(const LoopPool&) = delete;
  LoopPool& operator=(const LoopPool&) = delete;
  /// Waits for connections that are still closing.
  ~LoopPool();

  [[nodiscard]] const std::vector<std::shared_ptr<WorkerLoop>>& loops() const { return loops_; }
  [[nodiscard]] const std::shared_ptr<WorkerLoop>& next_loop() {
    return loops_[next_loop_++ % loops_.size()];
  }
  [[nodiscard]] const Options& options() const { return loops_.front()->options(); }
  [[nodiscard]] ProgressNotifier& progress() const { return loops_.front()->progress(); }
  [[nodiscard]] const std::shared_ptr<RingBudget>& budget() const { return budget_; }
  [[nodiscard]] bool threadless() const { return options().threads == 0; }
  [[nodiscard]] bool in_callback() const;
  [[nodiscard]] bool is_inherited() const { return origin_.in_child(); }
  /// Throws in a child of `fork`, for calls that cannot return an error.
  void throw_if_inherited() const {
    if (is_inherited()) throw rocketnet::Exception({Errc::kInvalidArgument, kInherited});
  }

  /// Waits for `done`, running this thread's loop if it has one. Inside a callback it first calls
  /// `try_unblock`, if given, and gives up when that returns false. Errors: kTimeout, kDeadlock.
  [[nodiscard]] Result<void> wait(const std::function<bool()>& done, Duration timeout,
                                  const std::function<bool()>& try_unblock = {});

  /// Waits up to `Options::linger` until every loop has run this thread's tasks. A destructor calls
  /// it so that no loop is left holding the pool. Its own thread is then the one that waits for
  /// connections to close, before the program can exit.
  void wait_for_loops() { (void)wait_for_loops(options().linger); }
  /// Does the same with a given timeout. Errors: kTimeout.
  [[nodiscard]] Result<void> wait_for_loops(Duration timeout);

 private:
  [[nodiscard]] WorkerLoop* own_loop() const;
  void stop();

  const ForkDetector origin_;
  std::shared_ptr<RingBudget> budget_;
  std::vector<std::shared_ptr<WorkerLoop>> loops_;
  std::vector<std::thread> threads_;
  std::atomic<std::size_t> next_loop_ = 0;
};

/// A result that a loop produces for a waiting thread.
template <class T>
class Promise {
 public:
  void set(Result<T> result) const {
    state_->result = std::move(result);
    state_->ready.store(true, std::memory_order_release);
  }

  [[nodiscard]] Result<T> await(LoopPool& pool, Duration timeout) const {
    return pool.wait([&] { return state_->ready.load(std::memory_order_acquire); }, timeout)
        .and_then([&] { return std::move(state_->result).value(); });
  }

 private:
  struct State {
    std::optional<Result<T>> result;
    std::atomic<bool> ready = false;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace rocketbufs::internal
