#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "storage/log.h"
#include "storage/snapshot_writer.h"

namespace rocketnet::storage {

/// The state in memory that a `Journal` keeps durable. The journal calls it only from `advance`.
///
/// A snapshot is fuzzy: the state changes between its slices, and a replay then applies all those
/// changes after it. So a record must set its part of the state outright, and not adjust it.
class SnapshotSource {
 public:
  SnapshotSource() = default;
  SnapshotSource(const SnapshotSource&) = delete;
  SnapshotSource& operator=(const SnapshotSource&) = delete;
  virtual ~SnapshotSource() = default;

  /// About how long a snapshot would be. It is asked often.
  [[nodiscard]] virtual std::uint64_t snapshot_bytes() const = 0;
  /// Starts a walk of the state, and returns about how many records it will give.
  virtual std::uint64_t begin_snapshot() = 0;
  /// Adds about `bytes` of whole records to `frame`, which show every change appended so far,
  /// acknowledged or not. Returns false once the walk has ended.
  virtual bool continue_snapshot(FrameBuffer& frame, std::size_t bytes) = 0;
};

struct JournalOptions {
  Content content{};
  LogOptions log{};
  /// Keeps no log. A record is acknowledged at once, and is durable after the next snapshot.
  bool snapshots_only = false;
  /// A snapshot is begun this long after the last, if anything has changed.
  std::optional<Duration> snapshot_interval{};
  /// One is also begun when the files are twice as long as it would be, and longer by this much.
  std::uint64_t min_garbage_bytes = 64 * kMiB;
  /// Without a log, records wait for their acknowledgement while they are this far ahead of a
  /// snapshot that is being written.
  std::size_t max_backlog_bytes = 16 * kMiB;
  std::size_t slice_bytes = 64 * kKiB;
  /// A snapshot is written at this rate, plus twice that at which records are appended.
  std::uint64_t snapshot_bytes_per_second = 32 * kMiB;
};

/// Keeps a state in memory durable, in a folder of its own: a log of its changes, and snapshots
/// that replace the log's older part. Only its worker's thread calls it, and once it is open no
/// call waits for the disk. Its owner bounds what is appended and not acknowledged.
class Journal {
 public:
  /// Makes an empty journal in a folder that has none. `id` is random. It blocks.
  [[nodiscard]] static Result<void> create(const Folder& folder, Content content, std::uint64_t id);
  /// Goes on from what `replay` has returned. It blocks, but needs no free room. `worker` and
  /// `source` must outlive it. Errors: those of `FileSystem`, kLimit (no thread).
  [[nodiscard]] static Result<std::unique_ptr<Journal>> open(Worker& worker, Folder folder,
                                                             const JournalState& state,
                                                             SnapshotSource& source,
                                                             const JournalOptions& options);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  /// Ends as a crash would. See `close`.
  ~Journal() = default;

  /// Fails while no more should be appended. Errors: kLimit (the disk is full, for now), kSystem (a
  /// write or a sync has failed, for good).
  [[nodiscard]] const Result<void>& status() const;
  /// Whether records are waiting that cannot be written for the reason that `status` gives.
  [[nodiscard]] bool stuck() const { return !options_.snapshots_only && log_.stuck(); }

  /// Adds a record of `bytes`, for the caller to fill before its next call. `sequence` numbers it,
  /// and must rise from 1. All that is appended between two calls of `advance` is one atomic run: a
  /// replay gives all of it in one payload, or none of it.
  [[nodiscard]] std::byte* append(std::size_t bytes, std::uint64_t sequence);
  /// Whether `append` stores anything now. If not, the caller may append 0 bytes and save the copy.
  [[nodiscard]] bool wants_bytes() const {
    return !options_.snapshots_only || phase_ == Phase::kWalking;
  }
  /// The records up to this are as safe as the options ask. Only `advance` raises it.
  [[nodiscard]] std::uint64_t acknowledged() const {
    return options_.snapshots_only ? acknowledged_ : log_.acknowledged();
  }
  /// The records up to this would survive a power failure.
  [[nodiscard]] std::uint64_t synced() const {
    return options_.snapshots_only ? saved_ : log_.synced();
  }
  /// No replay will end before this.
  [[nodiscard]] LogPosition synced_position() const { return log_.synced_position(); }
  /// Has the log synced now, whatever the interval.
  void request_sync() { log_.request_sync(); }

  /// Why the last snapshot failed, if it did.
  [[nodiscard]] const Result<void>& snapshot_status() const { return snapshot_status_; }
  /// Has a snapshot begun as soon as none is being written, and written at full speed. It is how a
  /// change of the state that no record describes becomes durable.
  void request_snapshot() { requested_ = true; }
  /// Has the present snapshot, if there is one, written at full speed and retried if it fails.
  void hurry_snapshot() { hurried_ = true; }
  /// Holds from `request_snapshot` until that snapshot is durable, and during any other.
  [[nodiscard]] bool snapshot_pending() const { return requested_ || phase_ != Phase::kIdle; }

  /// Call it after every poll of the worker.
  void advance(Time now);
  /// When `advance` is due, though nothing wakes the worker.
  [[nodiscard]] Time next_deadline() const;

  /// Starts to make all that was appended durable, and to end. What is appended later may never be
  /// acknowledged.
  void close() {
    if (!std::exchange(closing_, true)) acknowledged_ = appended_;
  }
  [[nodiscard]] bool closed() const { return log_.closed() && phase_ == Phase::kIdle; }
  /// Once it has closed. Errors: kLost (records were acknowledged that are not durable).
  [[nodiscard]] Result<void> close_outcome() const;

 private:
  /// Of a snapshot.
  enum class Phase : std::uint8_t {
    kIdle,
    kRolling,
    kWalking,
    kAwaitingLog,
    kPublishing,
    kDiscarding,
  };

  Journal(Worker& worker, Folder folder, const JournalState& state, SegmentWriter writer,
          SnapshotSource& source, const JournalOptions& options);

  [[nodiscard]] bool has_unsaved_changes() const { return saved_ < appended_; }
  [[nodiscard]] Time snapshot_due() const;
  [[nodiscard]] Time slice_due() const;
  void advance_snapshot(Time now);
  void begin_walk(Time now);
  void walk(Time now);
  void finish_job(Time now);
  void abandon_snapshot(const Result<void>& why, Time now);

  const Folder folder_;
  const std::uint64_t id_;
  SnapshotSource& source_;
  const JournalOptions options_;
  Log log_;
  std::uint64_t appended_ = 0;
  std::uint64_t acknowledged_ = 0;  ///< Without a log.
  std::uint64_t saved_ = 0;         ///< The last record that the latest snapshot is sure to show.
  /// How long the files were when the log had written `log_bytes_counted_`, leaving out those that
  /// the latest snapshot replaces.
  std::uint64_t file_bytes_;
  std::uint64_t log_bytes_counted_ = 0;
  std::uint64_t first_segment_;  ///< Of those files.
  /// How much longer the latest snapshot was than its source had said.
  std::uint64_t underestimate_ = 0;
  bool closing_ = false;

  Phase phase_ = Phase::kIdle;
  bool requested_ = false;
  bool hurried_ = false;      ///< The present snapshot was requested.
  bool last_chance_ = false;  ///< It was begun after `close`.
  Result<void> snapshot_status_;
  Time last_snapshot_at_;
  Time retry_at_{};
  Duration retry_after_{};
  Time began_at_{};
  std::uint64_t number_ = 0;
  std::uint64_t log_bytes_at_begin_ = 0;
  std::uint64_t walked_bytes_ = 0;
  std::uint64_t bytes_since_begin_ = 0;  ///< Appended during the present snapshot.
  std::uint64_t began_after_ = 0;        ///< The last record before the walk.
  std::uint64_t ended_after_ = 0;        ///< The last record before its end.
  FrameBuffer filling_;
  FrameBuffer ignored_;  ///< Takes the records that go to no file.

  // These belong to `thread_` while it is busy.
  std::optional<SnapshotWriter> writer_;
  FrameBuffer writing_;
  Result<void> outcome_;
  IoThread thread_;
};

}  // namespace rocketnet::storage
