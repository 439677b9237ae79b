#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "client/cluster.h"
#include "client/operation_runner.h"

namespace nessie::internal {

/// Runs many operations at once on one thread, so that they share round trips. Each session has
/// one, a `Client` has a pool of them, and a direct node has two.
class Engine {
 public:
  using Callback = std::function<void(Operation&)>;
  static constexpr std::size_t kMaxOpen = 1024;

  Engine(rocketnet::Worker& worker, std::shared_ptr<ShardMapCache> shard_map_cache,
         ClientOptions options, std::shared_ptr<Cache> cache, const TestHooks& hooks = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() { abort(); }

  /// Needs `open() < kMaxOpen`. `operation` and `run_options` must last until it ends, in a later
  /// `advance`.
  void start(Operation& operation, Callback done = {}, const RunOptions* run_options = nullptr);
  [[nodiscard]] std::size_t open() const { return open_; }

  /// Does all that can be done without waiting, and returns how many operations ended.
  /// Never call it from one of the worker's handlers.
  std::size_t advance();
  /// How long the worker may wait for an event before `advance` is due again.
  [[nodiscard]] Duration time_to_next_deadline();
  /// `advance`, and the worker's `poll` if that ends nothing or it has not been polled lately.
  std::size_t poll(Duration timeout);

  /// Polls until `task` ends.
  template <class T>
  T await(Task<T> task) {
    for (advance(); !task.done(); advance()) wait(Duration::max());
    return task.await_resume();
  }

  /// Returns its leases and tells the nodes so, which saves them a sweep. Takes a second at most.
  void close();
  /// The same once the open operations have ended, in later calls of `advance`.
  void start_closing();
  [[nodiscard]] bool closing() const { return closing_; }
  [[nodiscard]] bool closed() const { return closed_; }

  /// Closes the connections as a crash would, and drops all work. Only destruction may follow.
  void abort();
  /// Handles the nodes' notices and frees memory while there are no operations. Does not wait.
  void idle();

  /// Reads the clock. Call it after any time away, so that deadlines count from now.
  void refresh_time() {
    context_.scheduler.time_passed();
    context_.scheduler.now();
  }

  [[nodiscard]] Context& context() { return context_; }
  [[nodiscard]] Cluster& cluster() { return cluster_; }
  [[nodiscard]] ClientStatistics statistics() const;

 private:
  static constexpr std::size_t kKeyLocks = 8192;

  struct Job {
    explicit Job(Cluster& cluster) : runner(cluster) {}
    OperationRunner runner;
    Task<> task;
    Operation* operation = nullptr;
    const RunOptions* run_options = nullptr;
    Callback done;
    std::uint64_t hash = 0;
    Time deadline{};
    bool writes = false;
  };
  /// A readers-writer lock for the keys that hash to it, which keeps their operations in order.
  struct KeyLock {
    std::uint16_t readers = 0;
    std::uint16_t queued : 14 = 0;
    std::uint16_t writing : 1 = 0;
    std::uint16_t blocked : 1 = 0;  ///< Set during `admit_queued`, once a job stays queued.
  };

  KeyLock& lock_of(const Job& job) { return key_locks_[job.hash % kKeyLocks]; }
  [[nodiscard]] bool admit(Job& job);
  void admit_queued();
  std::size_t finish_jobs();
  void wait(Duration timeout);
  Task<> release_leases();
  Task<> close_when_idle();

  Context context_;
  Cluster cluster_;
  std::vector<std::unique_ptr<Job>> jobs_;
  std::vector<Job*> spare_;
  std::vector<Job*> running_;
  std::vector<Job*> queued_;
  Queue<Job*> ended_;  ///< Their callbacks have yet to run.
  std::vector<KeyLock> key_locks_;
  std::size_t open_ = 0;
  Time tick_at_{};
  Time poll_at_{};
  bool closing_ = false;
  bool closed_ = false;
};

}  // namespace nessie::internal
