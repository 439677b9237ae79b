#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "libception/reception.h"
#include "reception/disk_scheduler.h"

namespace libception {

/// The thread that reads from one device. Its methods are for one other thread, and never wait
/// for the disk. Destroying it drops what is queued, and waits for the piece that is being read.
class DiskThread {
 public:
  struct Event {
    enum class Kind { kStarted, kFinished };
    Kind kind;
    Fetch fetch;
    Duration took{};  ///< The time from start to finish.
  };

  /// `depth` is how many windows the device reads at a time. `wake` is called on the new thread
  /// whenever there are events to take.
  DiskThread(const Options& options, std::size_t depth, std::function<void()> wake);

  /// Queues a job, whose `position` is its volume's start. If not `ordered`, it starts when it can.
  void add(DiskJob job, bool ordered);
  void promote(FetchId id);
  /// Hints that the window after this one is likely to be requested before this one ends.
  void expect_contiguous(FetchId id);
  /// Cancels a queued fetch. Returns false if it is too late, and the fetch will start.
  [[nodiscard]] bool cancel(FetchId id);
  [[nodiscard]] std::vector<Event> take_events();

 private:
  struct IncomingJob {
    DiskJob job;
    bool ordered;
  };
  struct ActiveRead {
    DiskJob job;
    std::uint64_t awaited;  ///< The offset up to which the read is known to be done.
    Clock::time_point started;
  };
  using Lock = std::unique_lock<std::mutex>;

  void run(const std::stop_token& stop);
  void admit(Lock& lock);
  [[nodiscard]] bool has_room() const;
  void start(DiskJob job, Lock& lock);
  void await_piece(Lock& lock);
  void push_event(const Event& event);

  const std::size_t depth_;
  const std::function<void()> wake_;
  std::deque<ActiveRead> reading_;  ///< Only the disk thread uses it.

  std::mutex mutex_;  ///< Guards what follows, and is never held during I/O.
  std::condition_variable work_;
  std::deque<IncomingJob> incoming_;
  DiskScheduler scheduler_;
  std::vector<Event> events_;
  FetchId contiguous_expected_ = 0;
  std::jthread thread_;  ///< Last, so that it ends first.
};

}  // namespace libception
