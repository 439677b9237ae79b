#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/common.h"
#include "core/progress_notifier.h"
#include "rocketbufs/runtime.h"
#include "rocketnet/events.h"
#include "rocketnet/worker.h"

namespace rocketbufs::internal {

class WorkerLoop;

inline constexpr Duration kTickPeriod = std::chrono::seconds(1);

/// Work that a loop runs once, however often it was scheduled since its last run.
class LoopJob : public std::enable_shared_from_this<LoopJob> {
 public:
  enum class Kind {
    kTransfer,   ///< Moves data and credit. It runs even while a callback waits.
    kCallbacks,  ///< Runs the application's callbacks.
    kAccept,     ///< Runs a listener's callback.
  };

  LoopJob(std::shared_ptr<WorkerLoop> loop, Kind kind) : loop_(std::move(loop)), kind_(kind) {}
  LoopJob(const LoopJob&) = delete;
  LoopJob& operator=(const LoopJob&) = delete;
  virtual ~LoopJob() = default;

  /// Queues the job unless it is queued already. Any thread may call it.
  void schedule();
  [[nodiscard]] WorkerLoop& loop() const { return *loop_; }
  [[nodiscard]] const std::shared_ptr<WorkerLoop>& shared_loop() const { return loop_; }

 protected:
  virtual void run() = 0;
  /// Called every `kTickPeriod` after `WorkerLoop::start_ticking`, until it returns false.
  virtual bool tick() { return false; }

  template <class Derived>
  std::shared_ptr<Derived> self() {
    return std::static_pointer_cast<Derived>(shared_from_this());
  }

 private:
  friend class WorkerLoop;
  std::shared_ptr<WorkerLoop> loop_;
  Kind kind_;
  std::atomic<bool> queued_ = false;
  bool ticking_ = false;
};

/// A job that runs a function.
class FunctionJob final : public LoopJob {
 public:
  FunctionJob(std::shared_ptr<WorkerLoop> loop, Kind kind, std::function<void()> function)
      : LoopJob(std::move(loop), kind), function_(std::move(function)) {}

 private:
  void run() override { function_(); }

  const std::function<void()> function_;
};

/// An event loop: a RocketNet worker and its jobs. RocketNet's handlers only record what happened.
/// Callbacks run between polls, so they can wait by polling.
class WorkerLoop {
 public:
  WorkerLoop(const Options& options, std::shared_ptr<ProgressNotifier> progress,
             std::shared_ptr<ByteBudget> control_budget);

  /// Returns the loop that this thread is running, if any.
  [[nodiscard]] static WorkerLoop* current() { return current_; }
  /// Whether this thread may touch what the loop owns.
  [[nodiscard]] bool on_loop_thread() const { return threadless_ || current_ == this; }
  [[nodiscard]] bool in_callback() const { return on_loop_thread() && in_callback_; }

  /// Runs `task` on the loop, after this thread's earlier tasks. Any thread may call it.
  void dispatch(std::function<void()> task);
  void start_ticking(LoopJob& job);
  /// Does the same from any thread.
  void post_start_ticking(std::shared_ptr<LoopJob> job);

  /// Runs one iteration, and returns the number of jobs and events. A nested one runs no callbacks.
  std::size_t run_once(Duration timeout);
  /// Iterates until `stop` has been called and every connection has ended.
  void run();
  void stop();

  /// Runs listeners' callbacks, even inside a callback that is waiting for a subscriber to connect.
  void run_accept_jobs();

  void connection_opened() { ++connections_; }
  void connection_ended() { --connections_; }

  [[nodiscard]] rocketnet::Worker& worker() { return *worker_; }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] ProgressNotifier& progress() const { return *progress_; }
  /// The limit on the unsent and unread messages of all the runtime's connections. Each has its own
  /// window, but many full windows would add up.
  [[nodiscard]] ByteBudget& control_budget() const { return *control_budget_; }

 private:
  friend class LoopJob;
  using Jobs = Queue<std::shared_ptr<LoopJob>>;
  /// A job or a task from another thread.
  struct InboxItem {
    std::shared_ptr<LoopJob> job{};
    std::function<void()> task{};
  };

  void enqueue(std::shared_ptr<LoopJob> job);
  void post(InboxItem item);
  std::size_t drain_inbox();
  std::size_t run_jobs();
  static std::size_t run_some(Jobs& jobs, std::size_t max_count);
  void tick();

  static inline thread_local WorkerLoop* current_ = nullptr;

  const Options options_;
  const bool threadless_;
  std::shared_ptr<ProgressNotifier> progress_;
  std::shared_ptr<ByteBudget> control_budget_;
  std::optional<rocketnet::Worker> worker_;
  std::optional<rocketnet::Timer> tick_timer_;
  std::vector<std::weak_ptr<LoopJob>> ticking_;
  Jobs transfer_jobs_;
  Jobs callback_jobs_;
  Jobs accept_jobs_;
  bool accepting_ = false;
  bool in_callback_ = false;
  bool stopping_ = false;
  std::size_t connections_ = 0;

  std::mutex inbox_mutex_;
  std::vector<InboxItem> inbox_;
  std::vector<InboxItem> draining_;
  std::atomic<bool> inbox_pending_ = false;
  bool stopped_ = false;
};

}  // namespace rocketbufs::internal
