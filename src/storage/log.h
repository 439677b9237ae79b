#pragma once

#include <cstdint>
#include <optional>

#include "storage/io_thread.h"
#include "storage/segment_writer.h"

namespace rocketnet::storage {

struct LogOptions {
  /// Without this, a record is acknowledged once it is durable. With it, that is done once the
  /// kernel has the record, and a sync follows within this time.
  std::optional<Duration> sync_interval{};
  std::uint64_t segment_bytes = 64 * kMiB;
  /// As `SegmentOptions`'s.
  std::uint64_t reserve_bytes = 2 * kMiB;
};

/// A segmented log with group commit. All that is appended while one frame is being written becomes
/// the next, and after a crash a frame is there whole or not at all. Only its worker's thread calls
/// it, and no call waits for the disk. Its owner bounds what is appended and not acknowledged.
///
/// While the disk is full, it keeps what it cannot write and tries again. Any other failure is
/// final: nothing more is written or acknowledged.
class Log {
 public:
  /// `worker` must outlive it. Throws `std::system_error` if it cannot start a thread.
  Log(Worker& worker, SegmentWriter writer, const LogOptions& options);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  /// Ends as a crash would. See `close`.
  ~Log() = default;

  /// Adds a record of `bytes`, for the caller to fill before its next call. `sequence` numbers it,
  /// and must not fall. All that is appended between two calls of `advance` is in one frame.
  [[nodiscard]] std::byte* append(std::size_t bytes, std::uint64_t sequence) {
    appended_ = sequence;
    quiet_turns_ = 0;
    return filling_.extend(bytes);
  }

  /// Takes note of the writes that have ended, and starts the next.
  void advance(Time now);
  /// When `advance` is due, though nothing wakes the worker.
  [[nodiscard]] Time next_deadline() const;

  // The sequence numbers up to which records have got so far.
  [[nodiscard]] std::uint64_t appended() const { return appended_; }
  [[nodiscard]] std::uint64_t acknowledged() const { return acknowledged_; }
  [[nodiscard]] std::uint64_t synced() const { return synced_; }
  /// About how much its segments have grown since it was opened.
  [[nodiscard]] std::uint64_t bytes_written() const { return bytes_written_; }
  /// No replay will end before this.
  [[nodiscard]] LogPosition synced_position() const { return synced_position_; }

  /// Fails while no more should be appended. Errors: kLimit (the disk is full), and final ones.
  [[nodiscard]] const Result<void>& status() const { return status_; }
  [[nodiscard]] bool failed() const { return !status_ && !is_disk_full(status_.error()); }
  /// Whether records are waiting that cannot be written for the reason that `status` gives.
  [[nodiscard]] bool stuck() const { return stuck_; }

  /// Has what is appended so far synced now, whatever the interval.
  void request_sync() { sync_through_ = appended_; }
  /// Has a new segment started soon. `rolling` holds until it has been.
  void request_roll() { roll_past_ = synced_position_.segment; }
  [[nodiscard]] bool rolling() const { return synced_position_.segment <= roll_past_; }

  /// Starts to write and sync all that it has, and to end the log. What follows may never be
  /// written.
  void close() { closing_ = true; }
  [[nodiscard]] bool closed() const { return closed_ || (closing_ && failed()); }

 private:
  /// What the writing thread is to do, in this order, and how far it got.
  struct Job {
    std::uint64_t sequence = 0;  ///< Of the last record in `writing_`.
    bool syncs = false;
    bool rolls = false;
    bool closes = false;
    bool is_synced = false;
    Result<void> outcome{};
  };

  void start_job(Time now);
  void run_job();
  void finish_job(Time now);
  void start_sync(Time now);
  void finish_sync(Time now);
  [[nodiscard]] bool wants_roll() const;
  [[nodiscard]] bool should_linger(Time now);
  void set_status(const Result<void>& outcome, Time now);

  const LogOptions options_;
  FrameBuffer filling_;
  std::uint64_t appended_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t synced_ = 0;
  std::uint64_t sync_through_ = 0;
  std::uint64_t bytes_written_ = 0;
  LogPosition written_position_;
  LogPosition synced_position_;
  std::uint64_t roll_past_ = 0;
  Result<void> status_;
  Time retry_at_{};  ///< The first job finds out whether there is room.
  bool stuck_ = false;
  bool closing_ = false;
  bool closed_ = false;
  Time filling_since_ = Time::max();
  unsigned quiet_turns_ = 0;  ///< Calls of `advance` since the last record.
  bool lingering_ = false;

  // These belong to `writer_thread_` while it is busy.
  SegmentWriter writer_;
  FrameBuffer writing_;
  Job job_;
  std::optional<std::uint64_t> mark_;  ///< An offset that `sync_thread_` has synced.

  // With an interval, syncs have a thread of their own, so that they hold up no write.
  Time sync_at_ = Time::max();
  std::uint64_t syncing_sequence_ = 0;
  LogPosition syncing_position_;
  Result<void> sync_outcome_;
  bool just_synced_ = false;  ///< No job has started since the last sync ended.

  IoThread writer_thread_;
  std::optional<IoThread> sync_thread_;
};

}  // namespace rocketnet::storage
