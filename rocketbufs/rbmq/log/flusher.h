#pragma once

#include <deque>
#include <functional>
#include <map>
#include <unordered_map>

#include "rbmq/log/job_queue.h"
#include "rbmq/log/journal.h"
#include "rbmq/log/spare_room.h"

namespace rbmq::internal::log {

/// Takes what the logs have appended to the disk, in two stages that overlap: a *round* writes all
/// that is waiting to the segments' files, and a commit makes all the rounds so far durable. It
/// also starts the checkpoints. It belongs to the worker.
class Flusher {
 public:
  /// What a log hands over.
  struct Work {
    std::vector<Extent> extents{};
    Offset committed = 0;
    PartitionKey key{};
    std::string image{};  ///< Unless it is empty, it covers exactly the extents so far.
    bool is_urgent = false;
  };

  /// A log. Its calls come within `poll`, and must not call anybody back.
  class Client {
   public:
    virtual ~Client() = default;
    [[nodiscard]] virtual Work take_work() = 0;
    virtual void written(const SegmentFile& file, const Place& end) = 0;
    virtual void durable(const SegmentFile& file, const Place& end) = 0;
  };

  struct Hooks {
    /// Fills in the images and the indexes.
    std::function<void(Checkpoint&)> capture;
    std::function<void(const Checkpoint&)> checkpointed;
    std::function<void()> status_changed;
  };

  /// Throws `std::system_error`.
  Flusher(Worker& worker, SegmentFiles& files, std::optional<Duration> sync_interval,
          const StoreSizes& sizes, Hooks hooks);

  /// Goes on with a recovered journal, and commits `run` at once, which blocks.
  [[nodiscard]] Result<void> start(std::unique_ptr<Journal> journal, const RunRecord& run,
                                   const std::vector<SegmentFilePtr>& unsynced);

  [[nodiscard]] bool defers_syncs() const { return sync_interval_.has_value(); }
  [[nodiscard]] const RunRecord& run() const { return run_; }
  /// Fails with kLimit while the disk is full, and otherwise for good.
  [[nodiscard]] const Result<void>& status() const { return status_; }
  [[nodiscard]] bool has_failed() const { return !status_ && !is_full(); }
  [[nodiscard]] bool is_full() const { return !status_ && storage::is_disk_full(status_.error()); }
  [[nodiscard]] bool has_room() const;

  /// Its `take_work` is called once, for the next round.
  void enlist(std::weak_ptr<Client> client) { enlisted_.push_back(std::move(client)); }
  /// Counts bytes that a client will hand over.
  void expect(std::size_t bytes) { waiting_bytes_ += bytes; }
  /// Takes back bytes that it will not.
  void forget(std::size_t bytes) { waiting_bytes_ -= bytes; }
  /// Commits the next round at once, and then calls `done`, unless the disk has failed.
  void commit_then(std::function<void()> done) { waiters_.push_back(std::move(done)); }
  void set_run(const RunRecord& run);
  /// Asks for a checkpoint within about this time.
  void checkpoint_within(Duration time);
  /// Takes the error of another user of the disk.
  void report(const Error& error);
  /// As `LogStore::close`.
  [[nodiscard]] Result<void> close();

  std::size_t poll();
  /// When `poll` is due, though nothing wakes the worker.
  [[nodiscard]] Time due() const;
  void add_metrics(rocketnet::Metrics& metrics) const;

 private:
  struct Round {
    struct Share {
      std::weak_ptr<Client> client;
      Work work;
    };

    std::vector<Share> shares;
    std::size_t bytes = 0;
    std::vector<std::function<void()>> waiters;
    std::optional<RunRecord> run;
    std::unique_ptr<Checkpoint> checkpoint;
  };

  /// The rounds that one commit will cover.
  struct Batch {
    Commit commit;
    std::vector<std::weak_ptr<Client>> clients;  ///< One for each growth.
    std::unordered_map<Serial, std::size_t> growth_of;
    std::vector<std::function<void()>> waiters;
    std::unique_ptr<Checkpoint> checkpoint;
    Time due = Time::max();
  };

  [[nodiscard]] bool is_stopped() const { return !status_ && !is_retrying_; }
  [[nodiscard]] bool may_start_round() const;
  [[nodiscard]] bool is_checkpoint_due() const;
  [[nodiscard]] Time commit_due() const;
  void start_round();
  void write_round();
  [[nodiscard]] bool writes_at_once(const Round& round) const;
  [[nodiscard]] Result<void> write_extents(const Round& round) const;
  void finish_round(const Result<void>& written);
  void add_to_batch(Round& round);
  void add_to_batch(Batch& batch, const Round::Share& share, Extent extent);
  void start_commit();
  void finish_commit(const Result<Journal::Committed>& committed);
  void start_checkpoint(std::shared_ptr<Checkpoint> checkpoint);
  void finish_checkpoint(const Checkpoint& checkpoint, const Result<std::uint64_t>& bytes);
  void release_spare();
  void retry();

  Worker& worker_;
  SegmentFiles& files_;
  const std::optional<Duration> sync_interval_;
  const StoreSizes sizes_;
  const Hooks hooks_;
  SpareRoom spare_;
  bool holds_spare_ = false;
  std::unique_ptr<Journal> journal_;
  RunRecord run_;
  bool run_has_changed_ = false;

  std::vector<std::weak_ptr<Client>> enlisted_;
  std::vector<std::function<void()>> waiters_;
  std::optional<Round> round_;  ///< It is being written, or waits for room on the disk.
  std::deque<Batch> batches_;   ///< The first may be under way.
  std::size_t waiting_bytes_ = 0;
  std::size_t copied_bytes_ = 0;      ///< Held in memory for the journal.
  std::uint64_t unsynced_bytes_ = 0;  ///< In `batches_`.
  Time may_block_from_{};

  std::map<Serial, SegmentFilePtr> unsynced_files_;
  bool is_checkpointing_ = false;
  Time checkpoint_at_ = Time::max();
  Duration checkpoint_pause_{};
  std::uint64_t journal_growth_ = 0;
  std::uint64_t log_growth_ = 0;
  std::uint64_t snapshot_bytes_ = 0;

  Result<void> status_;
  Time retry_at_ = Time::max();
  bool is_retrying_ = false;
  bool is_closing_ = false;
  unsigned refusals_while_closing_ = 0;
  bool wants_last_checkpoint_ = false;

  std::uint64_t appended_bytes_ = 0;
  std::uint64_t journaled_bytes_ = 0;
  std::uint64_t commits_ = 0;
  std::uint64_t checkpoints_ = 0;
  Duration commit_time_{};

  // The threads end before what their jobs use.
  JobQueue writer_;
  JobQueue committer_;
  JobQueue checkpointer_;
};

}  // namespace rbmq::internal::log
