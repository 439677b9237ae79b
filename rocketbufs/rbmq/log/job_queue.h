#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "rbmq/common/types.h"
#include "storage/io_thread.h"

namespace rbmq::internal::log {

/// Runs jobs that block on a few threads, starting them in order. Only the worker's thread calls
/// it. Destroying it waits for the jobs that are running, and drops the rest.
class JobQueue {
 public:
  /// Throws `std::system_error`.
  JobQueue(Worker& worker, const char* name, std::size_t threads = 1);

  [[nodiscard]] bool idle() const { return open_ == 0; }

  /// Calls `work` on a thread, and then `done` with its result in a later `poll`. Both are
  /// destroyed on the worker's thread.
  template <class Work, class Done>
  void add(Work work, Done done) {
    auto result = std::make_shared<std::optional<std::invoke_result_t<Work&>>>();
    enqueue({[result, work = std::move(work)]() mutable { result->emplace(work()); },
             [result, done = std::move(done)]() mutable { done(std::move(**result)); }});
  }

  /// Returns how many jobs have ended.
  std::size_t poll();
  /// When `poll` is due, though nothing wakes the worker.
  [[nodiscard]] Time due() const;

 private:
  struct Job {
    std::function<void()> work;
    std::function<void()> done;
  };
  struct Lane {
    Lane(Worker& worker, const char* name) : thread(worker, name) {}

    Job job;
    rocketnet::storage::IoThread thread;
  };

  void enqueue(Job job);
  void start_waiting();

  std::size_t open_ = 0;
  std::deque<Job> waiting_;
  std::vector<std::unique_ptr<Lane>> lanes_;
};

}  // namespace rbmq::internal::log
