#pragma once

#include <sys/types.h>

#include <compare>
#include <list>
#include <map>
#include <optional>
#include <unordered_map>

#include "libception/control.h"
#include "reception/fetch.h"
#include "reception/residency.h"
#include "common/system.h"

namespace libception {

/// A file as one user reads it. Users share no streams, so that none can learn of another's.
struct FileKey {
  uid_t user = 0;
  dev_t device = 0;
  std::uint64_t inode = 0;

  auto operator<=>(const FileKey&) const = default;
};

/// A read that a program is about to make.
struct Demand {
  FileKey file;
  std::uint64_t file_size = 0;
  Range range;            ///< Within the file, and not empty.
  std::uint64_t run = 0;  ///< As in Request.
};

struct Plan {
  Range granted;                 ///< The program need not call again about these bytes.
  std::optional<Fetch> fetch{};  ///< To be queued.
  FetchId wait_for = 0;          ///< The program is to wait until this has started.
  FetchId keeps_pace_with = 0;   ///< The program reads this one as fast as it arrives.
  std::uint64_t horizon = 0;     ///< The end of all that is cached or planned for the stream.
};

/// Memory for data that is fetched and not yet read, shared by all devices.
struct Budget {
  std::uint64_t limit = 0;
  std::uint64_t unread = 0;
  std::uint64_t holders = 0;  ///< Streams that have some.
};

/// Recognises the streams among one device's reads, and decides what to fetch for them.
/// It does no I/O and reads no clock.
class Planner {
 public:
  static constexpr std::size_t kMaxStreams = 65536;
  static constexpr std::size_t kMaxStreamsOfFile = 256;
  /// A viewer of a slow video calls once in 20 s.
  static constexpr Duration kAbandonedAfter = std::chrono::seconds(60);

  /// All three must outlive it. `options.mode` may change between calls.
  Planner(const Options& options, Budget& budget, Counters& counters);

  [[nodiscard]] Plan plan(const Demand& demand, Residency& cache, Clock::time_point now);

  // Each fetch of a plan is either started and then finished, or dropped.
  void started(const Fetch& fetch);
  void finished(FetchId id);
  void dropped(FetchId id);

  /// Gives up on the streams that have gone quiet.
  void expire(Clock::time_point now);

 private:
  struct Stream {
    FileKey file;
    std::uint64_t origin = 0;
    std::uint64_t position = 0;  ///< The end of what was last granted.
    std::uint64_t end = 0;       ///< Of what is cached, being read or queued.
    std::uint64_t unread = 0;    ///< Bytes that were fetched for it, beyond `position`.
    std::uint64_t last_window = 0;
    FetchId last_fetch = 0;
    std::optional<Fetch> queued{};  ///< It ends at `end`.
    int unfinished = 0;             ///< Fetches, with that one.
    FetchId reading = 0;            ///< The latest that is started and not finished.
    bool kept_pace = false;         ///< It got through its last window while that was being read.
    bool cold = false;              ///< The last look at the cache found nothing.
    Clock::time_point last_call{};
  };
  using Streams = std::list<Stream>;

  [[nodiscard]] Stream* find_stream(const Demand& demand, bool small);
  [[nodiscard]] Stream* open_stream(const Demand& demand);
  void retire(Streams::iterator stream);

  [[nodiscard]] Plan plan_alone(const Demand& demand, Residency& cache);
  [[nodiscard]] Plan plan_in_stream(Stream& stream, const Demand& demand, Residency& cache);
  void notice_eviction(Stream& stream, Range need, Residency& cache);
  void skip_cached(Stream& stream, const Demand& demand, Residency& cache);
  [[nodiscard]] Fetch extend(Stream& stream, const Demand& demand, Urgency urgency);
  [[nodiscard]] std::uint64_t window_for(const Stream& stream, const Demand& demand) const;

  void count_use(Stream& stream);
  void count_waste(Stream& stream);
  void set_unread(Stream& stream, std::uint64_t bytes);

  const Options& options_;
  Budget& budget_;
  Counters& counters_;
  Streams streams_;  ///< The one that called longest ago is first.
  std::multimap<FileKey, Streams::iterator> by_file_;
  std::unordered_map<FetchId, Stream*> by_fetch_;
  FetchId last_id_ = 0;
  std::uint64_t first_window_ = kUsualWindow;  ///< Falls while streams abandon theirs.
  std::uint64_t ceiling_;                      ///< Falls while windows are evicted unread.
  FetchId last_before_cut_ = 0;                ///< The latest fetch when it last fell.
};

}  // namespace libception
