#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "client/cluster.h"
#include "client/key_lock_table.h"
#include "client/operation_runner.h"

namespace nessie::internal {

class Engine;

/// The hash by which an engine keeps the operations on a table's key in order.
inline std::uint64_t hash_in_table(std::uint64_t key_seed, std::string_view table,
                                   std::string_view key) {
  return hash_bytes(bytes_of(key), key_seed) + mix(hash_bytes(bytes_of(table), key_seed));
}

/// Work on any number of keys. An engine counts it as one operation, and keeps it in order with the
/// others on each of those keys.
class MultiKeyWork {
 public:
  struct KeyUse {
    std::uint64_t hash = 0;
    bool writes = false;
  };

  virtual ~MultiKeyWork() = default;
  virtual void list_keys(std::vector<KeyUse>& uses) = 0;
  /// Called in its turn. `runner` is its own until the task ends.
  virtual Task<> run(Engine& engine, OperationRunner& runner) = 0;
  /// Called after that, as an operation's callback is. There is room to start one more.
  virtual void finish(Engine& engine) = 0;
};

/// Runs many operations at once on one thread, so that they share round trips. Each session has
/// one, a `Client` has a pool of them, and a direct node has two.
class Engine {
 public:
  using Callback = std::function<void(Operation&)>;
  static constexpr std::size_t kMaxOpen = 1024;
  /// A node allows each caller this many requests beyond `kMaxOpen`.
  static constexpr std::size_t kMaxLentRunners = 255;

  Engine(rocketnet::Worker& worker, std::shared_ptr<ShardMapCache> shard_map_cache,
         ClientOptions options, std::shared_ptr<Cache> cache, const TestHooks& hooks = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() { abort(); }

  /// Needs `open() < kMaxOpen`. `operation` and `run_options` must last until it ends, in a later
  /// `advance`.
  void start(Operation& operation, Callback done = {}, const RunOptions* run_options = nullptr);
  /// The same for `work`.
  void start(MultiKeyWork& work);
  [[nodiscard]] std::size_t open() const { return open_; }

  /// Another runner, so that work can read keys side by side, or null if all are lent.
  [[nodiscard]] OperationRunner* borrow_runner();
  void return_runner(OperationRunner& runner) { idle_runners_.push_back(&runner); }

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

  /// The same, but it polls now and then even if the task never waits, as over shared memory.
  template <class T>
  T await_and_poll(Task<T> task) {
    for (advance(); !task.done(); advance()) wait(Duration::max());
    poll_if_due();
    return task.await_resume();
  }
  void poll_if_due() {
    if (context_.scheduler.recently() >= poll_at_) poll({});
  }
  /// For a task that is awaited while no operation is open.
  [[nodiscard]] OperationRunner& own_runner() { return own_runner_; }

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
    MultiKeyWork* work = nullptr;  ///< In place of an operation.
    std::vector<MultiKeyWork::KeyUse> uses;
  };

  /// Calls `visit` with the hash of each of the job's keys, and whether it is to write that.
  template <class Visit>
  static void for_each_key(const Job& job, Visit visit) {
    if (job.work == nullptr) return visit(job.hash, job.writes);
    for (const MultiKeyWork::KeyUse& use : job.uses) visit(use.hash, use.writes);
  }
  template <class Visit>
  void for_each_lock(const Job& job, Visit visit) {
    for_each_key(job, [&](std::uint64_t hash, bool writes) { visit(key_locks_.at(hash), writes); });
  }
  Job& take_job();
  void admit_or_queue(Job& job);
  void admit(Job& job);
  void admit_queued();
  std::size_t finish_jobs();
  void wait(Duration timeout);
  Task<> release_leases();
  Task<> close_when_idle();

  Context context_;
  Cluster cluster_;
  OperationRunner own_runner_{cluster_};
  std::vector<std::unique_ptr<OperationRunner>> lent_runners_;
  std::vector<OperationRunner*> idle_runners_;
  std::vector<std::unique_ptr<Job>> jobs_;
  std::vector<Job*> spare_;
  std::vector<Job*> running_;
  std::vector<Job*> queued_;
  Queue<Job*> ended_;  ///< Their callbacks have yet to run.
  KeyLockTable key_locks_;
  std::size_t open_ = 0;
  Time tick_at_{};
  Time poll_at_{};
  bool closing_ = false;
  bool closed_ = false;
};

}  // namespace nessie::internal
