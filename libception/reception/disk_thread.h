#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "libception/reception.h"
#include "reception/schedule.h"

namespace libception {

/// The thread that reads from one device. Its methods are for one other thread, and never wait
/// for the disk.
class DiskThread {
 public:
  struct Event {
    enum class Kind { kStarted, kFinished };
    Kind kind;
    Fetch fetch;
    Duration took{};  ///< From start to finish.
  };

  /// The device reads `depth` windows at a time. `wake` is called on the new thread whenever
  /// there are events to take.
  DiskThread(const Options& options, std::size_t depth, std::function<void()> wake);
  DiskThread(const DiskThread&) = delete;
  DiskThread& operator=(const DiskThread&) = delete;
  /// Drops what is queued, and waits for the piece that is being read.
  ~DiskThread();

  /// `job.position` is where its volume starts. If not `ordered`, it starts as soon as it can.
  void add(Job job, bool ordered);
  void hurry(FetchId id);
  /// The window after this one is likely to be asked for before this one ends.
  void expect_sequel(FetchId id);
  /// False if it is too late: it will be started.
  [[nodiscard]] bool cancel(FetchId id);
  [[nodiscard]] std::vector<Event> take_events();

 private:
  struct Arrival {
    Job job;
    bool ordered;
  };
  struct Reading {
    Job job;
    std::uint64_t awaited;  ///< The offset up to which it is known to be done.
    Clock::time_point started;
  };
  using Lock = std::unique_lock<std::mutex>;

  void run();
  void admit(Lock& lock);
  [[nodiscard]] bool has_room() const;
  void start(Job job, Lock& lock);
  void await_piece(Lock& lock);
  void announce(const Event& event);

  const std::size_t depth_;
  const std::function<void()> wake_;
  std::deque<Reading> reading_;  ///< The thread's own.

  std::mutex mutex_;  ///< Guards what follows, and is never held during I/O.
  std::condition_variable work_;
  std::deque<Arrival> arrivals_;
  Schedule schedule_;
  std::vector<Event> events_;
  FetchId sequel_expected_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace libception
