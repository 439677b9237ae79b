#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/common.h"
#include "rocketbufs/runtime.h"
#include "rocketnet/events.h"
#include "rocketnet/worker.h"
#include "core/control_budget.h"
#include "core/progress.h"

namespace rocketbufs::internal {

class Loop;

inline constexpr Duration kSweepPeriod = std::chrono::seconds(1);

/// Something that a loop runs once, however often it was scheduled meanwhile.
class Job : public std::enable_shared_from_this<Job> {
 public:
  enum class Kind {
    kPlumbing,   ///< Runs even while a callback waits.
    kCallbacks,  ///< Runs the application's code.
    kArrival,    ///< Runs a listener's callback.
  };

  Job(std::shared_ptr<Loop> loop, Kind kind) : loop_(std::move(loop)), kind_(kind) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  /// Any thread may call it.
  void schedule();
  [[nodiscard]] Loop& loop() const { return *loop_; }
  [[nodiscard]] const std::shared_ptr<Loop>& shared_loop() const { return loop_; }

 protected:
  virtual void run() = 0;
  /// Called every `kSweepPeriod` after `Loop::start_sweeping`, until it returns false.
  virtual bool sweep() { return false; }

  template <class Derived>
  std::shared_ptr<Derived> self() {
    return std::static_pointer_cast<Derived>(shared_from_this());
  }

 private:
  friend class Loop;
  std::shared_ptr<Loop> loop_;
  Kind kind_;
  std::atomic<bool> queued_ = false;
  bool swept_ = false;
};

/// A RocketNet worker and its jobs. RocketNet's handlers only record what happened; callbacks run
/// between polls, which is what lets them wait.
class Loop {
 public:
  Loop(const Options& options, std::shared_ptr<Progress> progress,
       std::shared_ptr<ControlBudget> control_budget);

  /// The loop whose turn this thread is in.
  [[nodiscard]] static Loop* current() { return current_; }
  /// Whether this thread may touch what the loop owns.
  [[nodiscard]] bool is_here() const { return threadless_ || current_ == this; }
  [[nodiscard]] bool in_callback() const { return is_here() && in_callback_; }

  /// Runs `task` on the loop, after those that this thread gave before. Any thread may call it.
  void dispatch(std::function<void()> task);
  void start_sweeping(Job& job);
  /// The same, from any thread.
  void start_sweeping_soon(std::shared_ptr<Job> job);

  /// Returns the number of jobs and events. Inside a callback, it runs no other.
  std::size_t turn(Duration timeout);
  /// Takes turns until `stop` has been called and every connection has ended.
  void run();
  void stop();

  /// For a callback that waits for a subscriber to come: runs listeners' callbacks.
  void admit_callers();

  void connection_opened() { ++connections_; }
  void connection_ended() { --connections_; }

  [[nodiscard]] rocketnet::Worker& worker() { return *worker_; }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] Progress& progress() const { return *progress_; }
  [[nodiscard]] ControlBudget& control_budget() const { return *control_budget_; }

 private:
  friend class Job;
  using Jobs = Queue<std::shared_ptr<Job>>;
  /// One or the other.
  struct Parcel {
    std::shared_ptr<Job> job{};
    std::function<void()> task{};
  };

  void enqueue(std::shared_ptr<Job> job);
  void mail(Parcel parcel);
  std::size_t open_mail();
  std::size_t run_jobs();
  static std::size_t run_some(Jobs& jobs, std::size_t most);
  void sweep();

  static inline thread_local Loop* current_ = nullptr;

  const Options options_;
  const bool threadless_;
  std::shared_ptr<Progress> progress_;
  std::shared_ptr<ControlBudget> control_budget_;
  std::optional<rocketnet::Worker> worker_;
  std::optional<rocketnet::Timer> sweeper_;
  std::vector<std::weak_ptr<Job>> swept_;
  Jobs plumbing_;
  Jobs callbacks_;
  Jobs arrivals_;
  bool admitting_ = false;
  bool in_callback_ = false;
  bool stopping_ = false;
  std::size_t connections_ = 0;

  std::mutex mail_mutex_;
  std::vector<Parcel> mail_;
  std::vector<Parcel> opened_;
  std::atomic<bool> has_mail_ = false;
  bool stopped_ = false;
};

}  // namespace rocketbufs::internal
