#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/system.h"
#include "reception/fetch.h"

namespace libception {

class ClientFile;

struct DiskJob {
  Fetch fetch;
  uid_t user = 0;
  Clock::time_point arrived{};
  std::uint64_t position = 0;  ///< The offset of its first byte on the device.
  std::uint64_t piece = 0;     ///< How much to ask the kernel for at a time.
  std::shared_ptr<ClientFile> file{};
};

/// The I/O scheduler of one device, which picks the next job. It does no I/O and reads no clock.
///
/// Small reads go first, in batches, with pauses that hold them to their share of the time. Then
/// come the windows that somebody waits for, and then the early ones. Within each kind users take
/// turns, and a user's jobs are taken in one direction across the disk. But a window that is
/// contiguous with the last one goes before them all for a while, since it needs no seek.
class DiskScheduler {
 public:
  /// No job is overtaken by one of its kind and user that came more than `deadline` later.
  DiskScheduler(Duration deadline, std::size_t small_share_percent);

  void add(DiskJob job);
  /// Raises an early fetch that somebody now waits for. Does nothing if it was already taken.
  void promote(FetchId id, Clock::time_point now);
  /// Removes a job. Returns false if it was already taken.
  bool remove(FetchId id);
  [[nodiscard]] std::optional<DiskJob> take(Clock::time_point now);
  [[nodiscard]] bool empty() const { return jobs_.empty(); }
  /// Whether a job contiguous with the last would be taken, but there is none yet.
  [[nodiscard]] bool awaits_contiguous() const;
  /// Whether another small read would be taken next. It is meaningful only after a small read.
  [[nodiscard]] bool small_read_is_next() const;

 private:
  [[nodiscard]] std::size_t count(Urgency urgency) const;
  [[nodiscard]] bool run_may_go_on() const;
  [[nodiscard]] bool is_contiguous(const DiskJob& job) const;
  [[nodiscard]] Urgency next_kind(Clock::time_point now);
  [[nodiscard]] std::vector<DiskJob>::iterator choose(Urgency urgency);

  Duration deadline_;
  std::size_t small_share_percent_;
  std::vector<DiskJob> jobs_;              ///< A linear search is quick beside a seek.
  std::map<uid_t, std::uint64_t> served_;  ///< The cost so far of each user who has jobs.
  std::uint64_t turn_ = 0;                 ///< The cost of the user last served, before that job.
  std::uint64_t head_ = 0;
  std::uint64_t run_ = 0;  ///< Bytes of windows since the last seek.
  std::size_t batch_left_ = 0;
  Clock::time_point batch_began_{};
  Clock::time_point next_batch_{};
};

}  // namespace libception
