#pragma once

#include <sys/types.h>

#include <compare>
#include <list>
#include <map>
#include <optional>
#include <unordered_map>

#include "common/system.h"
#include "libception/control.h"
#include "reception/fetch.h"
#include "reception/residency.h"

namespace libception {

/// A file as one user reads it. Users share no streams, so that none can learn of another's.
struct FileKey {
  uid_t user = 0;
  dev_t device = 0;
  std::uint64_t inode = 0;

  auto operator<=>(const FileKey&) const = default;
};

/// A read that a program is about to make.
struct ReadDemand {
  FileKey file;
  std::uint64_t file_size = 0;
  Range range;            ///< It is within the file, and not empty.
  std::uint64_t run = 0;  ///< As in Request.
};

struct FetchPlan {
  Range granted;                 ///< The program need not call again about these bytes.
  std::optional<Fetch> fetch{};  ///< A fetch to queue.
  FetchId wait_for = 0;          ///< The program must wait until this fetch has started.
  FetchId keeps_pace_with = 0;   ///< The program reads this fetch as fast as it arrives.
  std::uint64_t horizon = 0;     ///< The end of all that is cached or planned for the stream.
};

/// The limit on data that is fetched and not yet read, shared by all devices.
struct PrefetchBudget {
  std::uint64_t limit = 0;
  std::uint64_t unread = 0;
  std::uint64_t holders = 0;  ///< The number of streams that have unread data.
};

/// Detects the sequential streams among one device's reads, and decides what to fetch for them. It
/// does no I/O and reads no clock.
class PrefetchPlanner {
 public:
  static constexpr std::size_t kMaxStreams = 65536;
  static constexpr std::size_t kMaxStreamsOfFile = 256;
  /// The silence after which a stream is dropped. A viewer of a slow video calls once in 20 s.
  static constexpr Duration kAbandonedAfter = std::chrono::seconds(60);

  /// All three arguments must outlive the planner. `options.mode` may change between calls.
  PrefetchPlanner(const Options& options, PrefetchBudget& budget, Counters& counters);

  [[nodiscard]] FetchPlan plan(const ReadDemand& demand, Residency& cache, Clock::time_point now);

  // These report a planned fetch as either started and then finished, or dropped.
  void started(const Fetch& fetch);
  void finished(FetchId id);
  void dropped(FetchId id);

  /// Drops the streams that have been silent for too long.
  void expire(Clock::time_point now);

 private:
  struct Stream {
    FileKey file;
    std::uint64_t origin = 0;
    std::uint64_t position = 0;  ///< The end of what was last granted.
    std::uint64_t end = 0;       ///< The end of what is cached, being read or queued.
    std::uint64_t unread = 0;    ///< Bytes that were fetched for it, beyond `position`.
    std::uint64_t last_window = 0;
    FetchId last_fetch = 0;
    std::optional<Fetch> queued{};  ///< A fetch that has not started. It ends at `end`.
    int unfinished = 0;             ///< Its unfinished fetches, including `queued`.
    FetchId reading = 0;            ///< The latest fetch that is started and not finished.
    bool kept_pace = false;         ///< It got through its last window while that was being read.
    bool cold = false;              ///< The last probe of the cache found nothing.
    Clock::time_point last_call{};
  };
  using Streams = std::list<Stream>;

  [[nodiscard]] Stream* find_stream(const ReadDemand& demand, bool small);
  [[nodiscard]] Stream* open_stream(const ReadDemand& demand);
  void retire(Streams::iterator stream);

  [[nodiscard]] FetchPlan plan_alone(const ReadDemand& demand, Residency& cache);
  [[nodiscard]] FetchPlan plan_in_stream(Stream& stream, const ReadDemand& demand,
                                         Residency& cache);
  void detect_eviction(Stream& stream, Range need, Residency& cache);
  void skip_cached(Stream& stream, const ReadDemand& demand, Residency& cache);
  [[nodiscard]] Fetch extend(Stream& stream, const ReadDemand& demand, Urgency urgency);
  [[nodiscard]] std::uint64_t window_for(const Stream& stream, const ReadDemand& demand) const;

  void count_use(Stream& stream);
  void count_waste(Stream& stream);
  void set_unread(Stream& stream, std::uint64_t bytes);

  const Options& options_;
  PrefetchBudget& budget_;
  Counters& counters_;
  Streams streams_;  ///< In least-recently-used order.
  std::multimap<FileKey, Streams::iterator> by_file_;
  std::unordered_map<FetchId, Stream*> by_fetch_;
  FetchId last_id_ = 0;
  /// It falls while streams abandon their first windows.
  std::uint64_t first_window_ = kUsualWindow;
  std::uint64_t ceiling_;        ///< The largest window. It falls while windows are evicted unread.
  FetchId last_before_cut_ = 0;  ///< The latest fetch when the ceiling last fell.
};

}  // namespace libception
