#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "core/loop.h"

namespace rocketbufs::internal {

class Budget;

/// What stands behind a `Runtime`: its loops, their threads, and the way to wait for them.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  /// Throws `rocketnet::Exception`.
  Pool(const Options& options, std::shared_ptr<Budget> budget);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  /// Waits for connections that are still closing.
  ~Pool();

  [[nodiscard]] const std::vector<std::shared_ptr<Loop>>& loops() const { return loops_; }
  [[nodiscard]] const std::shared_ptr<Loop>& next_loop() { return loops_[turn_++ % loops_.size()]; }
  [[nodiscard]] const Options& options() const { return loops_.front()->options(); }
  [[nodiscard]] Progress& progress() const { return loops_.front()->progress(); }
  [[nodiscard]] const std::shared_ptr<Budget>& budget() const { return budget_; }
  [[nodiscard]] bool threadless() const { return options().threads == 0; }
  [[nodiscard]] bool in_callback() const;
  [[nodiscard]] bool is_inherited() const { return origin_.in_child(); }
  /// For calls that have no other way to fail.
  void throw_if_inherited() const {
    if (is_inherited()) throw rocketnet::Exception({Errc::kInvalidArgument, kInherited});
  }

  /// Waits for `done`, turning this thread's loop if it has one. Inside a callback it first calls
  /// `hasten`, if given, and gives up when that returns false. Errors: kTimeout, kDeadlock.
  [[nodiscard]] Result<void> wait(const std::function<bool()>& done, Duration timeout,
                                  const std::function<bool()>& hasten = {});

  /// Waits, up to `Options::linger`, until every loop has done what this thread has dispatched.
  /// A destructor that does so leaves no loop holding the pool, and so its own thread is the one
  /// that waits for connections to close, before the program can exit.
  void catch_up() { (void)catch_up(options().linger); }
  /// Errors: kTimeout.
  [[nodiscard]] Result<void> catch_up(Duration timeout);

 private:
  [[nodiscard]] Loop* own_loop() const;
  void stop();

  const ForkDetector origin_;
  std::shared_ptr<Budget> budget_;
  std::vector<std::shared_ptr<Loop>> loops_;
  std::vector<std::thread> threads_;
  std::atomic<std::size_t> turn_ = 0;
};

/// A value that a loop makes for a thread that waits.
template <class T>
class Promise {
 public:
  void set(Result<T> result) const {
    state_->result = std::move(result);
    state_->ready.store(true, std::memory_order_release);
  }

  [[nodiscard]] Result<T> await(Pool& pool, Duration timeout) const {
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
