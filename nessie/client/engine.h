#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "client/cluster.h"
#include "client/operation_runner.h"

namespace nessie::internal {

/// Runs many operations at once on one thread, so that they share round trips.
/// Each session, each lane of a client, and each node has one.
class Engine {
 public:
  using Callback = std::function<void(Operation&)>;
  static constexpr std::size_t kMaxOpen = 1024;

  Engine(rocketnet::Worker& worker, std::shared_ptr<ShardMapCache> shard_map_cache,
         ClientOptions options, std::shared_ptr<Cache> cache, const TestHooks& hooks = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() { abort(); }

  /// There must be room. `operation` and `errand` must last until it ends, in a later `advance`.
  void start(Operation& operation, Callback done = {}, const RunOptions* errand = nullptr);
  [[nodiscard]] std::size_t open() const { return open_; }

  /// Does all that can be done without waiting, and returns how many operations ended.
  /// Never call it from one of the worker's handlers.
  std::size_t advance();
  /// How long the worker may wait for an event before `advance` is due again.
  [[nodiscard]] Duration time_to_next_deadline();
  /// `advance`, and the worker's `poll` if that ends nothing or the worker has been neglected.
  std::size_t poll(Duration timeout);

  /// Polls until `task` ends.
  template <class T>
  T await(Task<T> task) {
    for (advance(); !task.done(); advance()) wait(Duration::max());
    return task.await_resume();
  }

  /// Returns its leases and tells the nodes so, which saves them a sweep. Takes a second at most.
  void leave();
  /// The same once the open operations have ended, in later calls of `advance`.
  void start_leaving();
  [[nodiscard]] bool leaving() const { return leaving_; }
  [[nodiscard]] bool has_left() const { return has_left_; }

  /// Closes the connections as a crash would, and drops all work. Only destruction may follow.
  void abort();
  /// For an engine that has no operations: hears the nodes' notices, and recycles. Does not wait.
  void idle();

  /// Call it after any time away, so that deadlines count from now and upkeep falls due.
  void wake() {
    context_.scheduler.time_passed();
    context_.scheduler.now();
  }

  [[nodiscard]] Context& context() { return context_; }
  [[nodiscard]] Cluster& cluster() { return cluster_; }
  [[nodiscard]] ClientStatistics statistics() const;

 private:
  static constexpr std::size_t kGates = 8192;

  struct Job {
    explicit Job(Cluster& cluster) : call(cluster) {}
    OperationRunner call;
    Task<> task;
    Operation* operation = nullptr;
    const RunOptions* errand = nullptr;
    Callback done;
    std::uint64_t hash = 0;
    Time deadline{};
    bool writes = false;
  };
  /// The open operations on the keys that hash here. Reads run together, and a write alone.
  struct Gate {
    std::uint16_t readers = 0;
    std::uint16_t queued : 14 = 0;
    std::uint16_t writing : 1 = 0;
    std::uint16_t shut : 1 = 0;  ///< While the queue is being gone through.
  };

  Gate& gate_of(const Job& job) { return gates_[job.hash % kGates]; }
  [[nodiscard]] bool admit(Job& job);
  void admit_queued();
  std::size_t reap();
  void wait(Duration timeout);
  Task<> hand_back();
  Task<> leave_when_idle();

  Context context_;
  Cluster cluster_;
  std::vector<std::unique_ptr<Job>> jobs_;
  std::vector<Job*> spare_;
  std::vector<Job*> running_;
  std::vector<Job*> queued_;
  Queue<Job*> ended_;  ///< Their callbacks have yet to run.
  std::vector<Gate> gates_;
  std::size_t open_ = 0;
  Time tick_at_{};
  Time poll_at_{};
  bool leaving_ = false;
  bool has_left_ = false;
};

}  // namespace nessie::internal
