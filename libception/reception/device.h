#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "reception/disk_thread.h"
#include "reception/file.h"
#include "reception/latencies.h"
#include "reception/planner.h"
#include "rocketnet/events.h"

namespace libception {

using CallerId = std::uint64_t;  ///< Never 0.

/// A read that a caller is about to make.
struct PendingRead {
  CallerId caller = 0;
  uid_t user = 0;
  std::shared_ptr<File> file;
  Range range;  ///< Within the file, and not empty.
  std::uint64_t run = 0;
  std::uint64_t volume_start = 0;
  std::uint64_t piece = kSafeAdvice;
};

/// What all of a Reception's devices share.
struct DeviceContext {
  rocketnet::Worker& worker;
  Options options;
  Budget budget;
  std::size_t files_per_user;  ///< That one device may hold.
  std::function<void(CallerId, const Reply&)> answer;
};

/// One queue: a disk, an array, or all the storage that is not understood. It belongs to the
/// receptionist's thread, and joins the planner's decisions to the disk thread's work.
class Device {
 public:
  /// With no `disks`, nothing is serialized, and the cache is not probed, since that might block.
  Device(DeviceContext& premises, std::size_t disks);

  /// Answers the caller exactly once, now or later, unless told first that it has left.
  void serve(const PendingRead& visit);
  void caller_left(CallerId caller);

  /// Gives up on what has gone stale. To be called several times a second.
  void tidy();

  /// Whether windows are waiting for the disk, or being read.
  [[nodiscard]] bool busy() const { return windows_in_hand_ > 0 && ordered(); }
  [[nodiscard]] Counters counters() const;

 private:
  struct Waiter {
    CallerId caller;
    Range granted;
    Clock::time_point since;
  };
  struct Pending {
    uid_t user;
    Urgency urgency;
    Clock::time_point since;
    bool started = false;
    std::vector<Waiter> waiters{};
  };
  /// One call that reads more than a window, such as a whole file's copy, and so cannot call again.
  struct LongRead {
    PendingRead visit;  ///< Its range begins where the plans so far end.
    FetchId fetch;
    Clock::time_point last_progress;
  };

  [[nodiscard]] bool ordered() const { return understood_ && serializes(premises_.options.mode); }
  [[nodiscard]] Plan carry_out(const PendingRead& visit);
  void handle_events();
  void cancel(FetchId id);
  void forget(FetchId id);
  void follow_long_reads();
  [[nodiscard]] bool follow(LongRead& read, Clock::time_point now);

  DeviceContext& premises_;
  const bool understood_;
  Counters counters_;
  Planner planner_;
  std::unordered_map<FetchId, Pending> pending_;
  std::unordered_map<CallerId, FetchId> awaited_by_;
  std::map<uid_t, std::size_t> pending_of_;
  std::size_t windows_in_hand_ = 0;
  std::list<LongRead> long_reads_;
  Latencies waits_;
  Latencies reads_;
  rocketnet::Timer follow_timer_;
  Fd bell_;  ///< An eventfd that the disk thread rings.
  rocketnet::Watch bell_watch_;
  DiskThread disk_;
};

}  // namespace libception
