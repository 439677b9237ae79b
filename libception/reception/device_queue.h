#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <thread>
#include <unordered_map>
#include <vector>

#include "reception/client_file.h"
#include "reception/disk_thread.h"
#include "reception/latency_window.h"
#include "reception/prefetch_planner.h"
#include "rocketnet/events.h"

namespace libception {

using CallerId = std::uint64_t;  ///< Never 0.

/// A read that a caller is about to make.
struct PendingRead {
  CallerId caller = 0;
  uid_t user = 0;
  std::shared_ptr<ClientFile> file;
  Range range;  ///< It is within the file, and not empty.
  std::uint64_t run = 0;
  std::uint64_t volume_start = 0;
  std::uint64_t piece = kSafeAdvice;
};

/// The state that all of a Reception's devices share.
struct DeviceContext {
  rocketnet::Worker& worker;
  Options options;
  PrefetchBudget budget;
  std::size_t files_per_user;  ///< The limit on one device's queued fetches for one user.
  std::function<void(CallerId, const Reply&)> answer;
};

/// The read queue of one disk, one array, or all storage whose disks are unknown. It passes the
/// planner's decisions to the disk thread, and belongs to the worker's thread.
class DeviceQueue {
 public:
  /// With no `disks`, nothing is serialized, and the cache is not probed, since that might block.
  DeviceQueue(DeviceContext& context, std::size_t disks);

  /// Handles a read. The caller gets exactly one reply, now or later, unless it leaves first.
  void serve(const PendingRead& pending_read);
  void caller_left(CallerId caller);

  /// Drops stale fetches and streams. Call it several times a second.
  void tick();

  /// Whether windows are waiting for the disk, or being read.
  [[nodiscard]] bool busy() const { return pending_windows_ > 0 && ordered(); }
  [[nodiscard]] Counters counters() const;

 private:
  struct Waiter {
    CallerId caller;
    Range granted;
    Clock::time_point since;
  };
  struct PendingFetch {
    uid_t user;
    Urgency urgency;
    Clock::time_point since;
    bool started = false;
    std::vector<Waiter> waiters{};
  };
  /// One call that reads more than a window, such as a file's copy, and so does not ask again.
  struct LongRead {
    PendingRead pending_read;  ///< Its range begins where the plans so far end.
    FetchId fetch;
    Clock::time_point last_progress;
  };

  [[nodiscard]] bool ordered() const {
    return has_known_disks_ && serializes(context_.options.mode);
  }
  [[nodiscard]] FetchPlan plan_and_queue(const PendingRead& pending_read);
  void handle_events();
  void cancel(FetchId id);
  void forget(FetchId id);
  void follow_long_reads();
  [[nodiscard]] bool follow(LongRead& read, Clock::time_point now);

  [[nodiscard]] bool on_own_thread() const { return std::this_thread::get_id() == thread_; }

  const std::thread::id thread_ = std::this_thread::get_id();
  DeviceContext& context_;
  const bool has_known_disks_;
  Counters counters_;
  PrefetchPlanner planner_;
  std::unordered_map<FetchId, PendingFetch> pending_;
  std::unordered_map<CallerId, FetchId> awaited_by_;
  std::map<uid_t, std::size_t> pending_of_;
  std::size_t pending_windows_ = 0;
  std::list<LongRead> long_reads_;
  LatencyWindow waits_;
  LatencyWindow reads_;
  rocketnet::Timer follow_timer_;
  Fd event_fd_;  ///< The disk thread signals it when it has events.
  rocketnet::Watch event_watch_;
  DiskThread disk_;
};

}  // namespace libception
