#pragma once

#include <list>

#include "rbmq/log/compaction.h"
#include "rbmq/log/log_context.h"
#include "rbmq/log/recovery.h"

namespace rbmq::internal::log {

/// The one kind of `PartitionLog`. Its state changes in memory first, on the worker, and the disk
/// follows. Its parts are in disk_log.cc (appending), disk_log_reads.cc, disk_log_cuts.cc
/// (truncating, resetting and raising the start) and disk_log_upkeep.cc (retention and compaction).
class DiskLog final : public PartitionLog,
                      public Flusher::Client,
                      public std::enable_shared_from_this<DiskLog> {
 public:
  [[nodiscard]] static std::shared_ptr<DiskLog> create(LogContext& context, PartitionKey key);
  [[nodiscard]] static std::shared_ptr<DiskLog> restore(LogContext& context, RecoveredLog log);
  DiskLog(LogContext& context, std::unique_ptr<LogState> state);
  ~DiskLog() override;

  [[nodiscard]] Offset start_offset() const override { return state_->start; }
  [[nodiscard]] Offset end_offset() const override { return state_->end; }
  [[nodiscard]] Offset safe_offset() const override { return safe_; }
  [[nodiscard]] std::uint64_t size_bytes() const override;
  [[nodiscard]] Outcome<void> status() const override;
  [[nodiscard]] const std::optional<Damage>& damage() const override { return state_->damage; }
  [[nodiscard]] Signal& changed() override { return changed_; }
  [[nodiscard]] Outcome<Appended> append(Bytes batch, Epoch epoch) override;
  [[nodiscard]] Outcome<void> append_replicated(Bytes batches) override;
  void set_committed(Offset offset) override;
  [[nodiscard]] Offset committed() const override { return state_->committed; }
  [[nodiscard]] std::optional<Slice> try_read(Offset from, Offset limit,
                                              std::size_t max_bytes) override;
  [[nodiscard]] Pending read(Offset from, Offset limit, std::size_t max_bytes,
                             std::function<void(Outcome<Slice>)> done) override;
  [[nodiscard]] Pending find_time(Millis time, Offset limit,
                                  std::function<void(Found)> done) override;
  [[nodiscard]] Epoch last_epoch() const override { return state_->last_epoch(); }
  [[nodiscard]] EpochEnd end_of_epoch(Epoch epoch) const override;
  [[nodiscard]] Pending truncate(Offset offset, Done done) override;
  [[nodiscard]] Pending reset(Offset offset, Done done) override;
  [[nodiscard]] Pending advance_start(Offset offset, Done done) override;
  void configure(const TopicConfig& config) override;

  // For the store.

  [[nodiscard]] std::size_t segment_count() const { return state_->segments.size(); }
  /// Runs its callbacks and its signal. The caller keeps it alive meanwhile.
  void attend();
  void store_status_changed();
  /// Applies retention, and asks for compaction if that is due.
  void keep_up();
  /// The cleaner is free for it.
  void start_compaction();
  void add_to(Checkpoint& checkpoint);
  void index_was_filed(const Checkpoint::FiledIndex& filed);
  /// Voids all that it has on the disk. Nothing is called back afterwards.
  void remove();

 private:
  struct Read {
    Offset from = 0;
    Offset limit = 0;
    std::size_t max_bytes = 0;
    Completion<Outcome<Slice>> done{};
    std::optional<Outcome<Slice>> result{};
  };
  struct Loaded;

  struct Cut {
    enum class Kind : std::uint8_t { kTruncate, kReset, kAdvanceStart };

    Kind kind = Kind::kTruncate;
    Offset offset = 0;
    Completion<Outcome<void>> done{};
  };

  /// The first batch that the start has not passed. It is void once the start has moved, or the
  /// first segment has been replaced.
  struct Front {
    Serial segment = 0;
    Offset start = -1;
    std::uint64_t position = 0;
    Millis max_time = -1;
    // These two are 0 where they are not known.
    Offset end_offset = 0;
    std::uint64_t bytes = 0;
  };

  /// Wraps a member function so that it is not called once the log is gone.
  template <class Function>
  [[nodiscard]] auto guarded(Function function) {
    return [self = weak_from_this(), function = std::move(function)](auto&&... results) mutable {
      const std::shared_ptr<DiskLog> log = self.lock();
      if (log && !log->is_removed_) function(std::forward<decltype(results)>(results)...);
    };
  }

  // disk_log.cc
  [[nodiscard]] Flusher::Work take_work() override;
  void written(const SegmentFile& file, const Place& end) override;
  void durable(const SegmentFile& file, const Place& end) override;
  [[nodiscard]] Outcome<void> check_times(const BatchHeader& header, Bytes batch, Millis now);
  /// The chunk at the log's end, with room for this much.
  [[nodiscard]] std::shared_ptr<Chunk> tail_with_room(std::size_t bytes);
  /// Adds the batch at the front of the tail's room.
  void add_batch(const std::shared_ptr<Chunk>& tail, const BatchHeader& header, Millis now);
  void remember(const std::shared_ptr<Chunk>& chunk);
  void enlist();
  void request_image();
  void raise_safe(Offset offset);
  void note_change();
  void request_attention();
  void note_flaw(const Flaw& flaw);

  // disk_log_reads.cc
  [[nodiscard]] std::shared_ptr<Chunk> find_chunk(Offset offset) const;
  /// Gives a result to each read that can have one, and starts to load for the first of the rest.
  void serve_reads();
  void load(Offset from, std::size_t bytes, bool is_ahead);
  void finish_load(Offset from, bool is_ahead, const Result<Loaded>& loaded);
  void keep_index(const SegmentView& view, bool was_rebuilt);
  void search(Millis time, Offset limit, const Completion<Found>& done);

  // disk_log_cuts.cc
  [[nodiscard]] Pending add_cut(Cut::Kind kind, Offset offset, Done done);
  void start_cut();
  void finish_cut(const Outcome<void>& result);
  void start_truncation(Offset offset);
  void cut_at(Offset offset, const SegmentReader::Stop& stop);
  void start_generation(Offset offset);
  void raise_start(Offset offset);
  void set_marker();
  /// Makes void whatever jobs have found out about its segments.
  void note_new_layout();

  // disk_log_upkeep.cc
  [[nodiscard]] Offset settled() const { return std::min(state_->committed, safe_); }
  [[nodiscard]] std::optional<Front> front() const;
  void keep_up_within(Millis delay);
  void keep_up_soon();
  void drop_expired_segments(Millis now);
  void trim_first_segment(Millis now);
  void seek_front(Millis cutoff, std::uint64_t position);
  /// Empty if only more records can make it due.
  [[nodiscard]] std::optional<Millis> compaction_time(Millis now);
  [[nodiscard]] std::shared_ptr<CompactionPlan> plan_compaction(Millis now);
  void compact_group(const CompactionStep& step, std::size_t group);
  void replace_segments(Segment compacted);
  void finish_compaction(const CompactionPlan& plan, const Result<Compacted>& compacted);

  LogContext& context_;
  std::unique_ptr<LogState> state_;
  TopicConfig config_;
  Signal changed_;
  Offset written_ = 0;
  Offset safe_ = 0;
  std::uint64_t segment_bytes_ = 0;
  std::optional<FileName> marker_;
  std::uint64_t layout_ = 0;  ///< Counts `note_new_layout`.

  std::vector<Extent> extents_;  ///< For the next round.
  std::weak_ptr<Chunk> tail_;
  std::vector<std::weak_ptr<Chunk>> chunks_;  ///< The latest last.
  std::list<Read> reads_;
  std::list<Cut> cuts_;  ///< The first is under way.
  std::vector<std::function<void()>> callbacks_;

  Front front_;
  Time upkeep_at_ = Time::max();
  std::optional<Millis> dirty_since_;
  Millis compaction_paused_until_ = 0;
  std::shared_ptr<CompactionPlan> compaction_;

  bool is_open_ = false;
  bool is_removed_ = false;
  bool is_on_disk_ = false;
  bool is_enlisted_ = false;
  bool needs_image_ = false;
  bool has_changed_ = false;
  bool wants_attention_ = false;
  bool is_loading_ = false;
  bool cut_awaits_writes_ = false;
  bool is_upkeep_soon_ = false;
  bool is_seeking_front_ = false;
  bool waits_for_cleaner_ = false;
  bool compaction_is_unfinished_ = false;
};

}  // namespace rbmq::internal::log
