#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "rbmq/common/callbacks.h"
#include "rbmq/log/topic_config.h"

namespace rbmq::internal::log {

/// Whole batches that follow one another in a log, with their checksums verified. The first may
/// begin before the offset that was asked for.
struct Slice {
  Bytes bytes{};
  /// Keeps `bytes` alive and unchanged, whatever happens to the log. Any thread may drop it.
  std::shared_ptr<const void> owner{};
  /// Where to go on reading. After compaction it may have moved on though there are no bytes.
  Offset end_offset = 0;
  /// Unless it is -1, an open file that `owner` keeps, with the same bytes at `file_offset`.
  int descriptor = -1;
  std::uint64_t file_offset = 0;
};

/// The offsets that a batch was given.
struct Appended {
  Offset base_offset = 0;
  Offset end_offset = 0;
  Millis append_time = -1;  ///< Set if the topic stamps records with the broker's time.
};

struct TimedOffset {
  Offset offset = 0;
  Millis time = -1;
  Epoch epoch = -1;
};

/// The largest epoch up to the one that was asked for, and the offset at which the next begins.
struct EpochEnd {
  Epoch epoch = -1;
  Offset end_offset = -1;
};

/// One replica's log of one partition. It knows nothing of other replicas.
///
/// It belongs to its store's worker, and no call waits for the disk. Callbacks and signals run in
/// a later poll, never inside the call that caused them.
class PartitionLog {
 public:
  PartitionLog() = default;
  PartitionLog(const PartitionLog&) = delete;
  PartitionLog& operator=(const PartitionLog&) = delete;
  virtual ~PartitionLog() = default;

  [[nodiscard]] virtual Offset start_offset() const = 0;
  [[nodiscard]] virtual Offset end_offset() const = 0;
  /// The records before this are as safe as the broker's `--sync` asks.
  [[nodiscard]] virtual Offset safe_offset() const = 0;
  [[nodiscard]] virtual std::uint64_t size_bytes() const = 0;
  /// Fails while nothing can be appended: for now on a full disk, and for good after a failed write
  /// or sync. Errors: kStorageError.
  [[nodiscard]] virtual Outcome<void> status() const = 0;

  struct Damage {
    Offset offset = 0;    ///< The records from here on may be missing or wrong.
    std::string message;  ///< Names the file and the place in it.
  };
  /// The first damage that is known, found at the start or by a read. A log that has lost records
  /// that it had reported safe counts as damaged, as far as it can tell. `truncate` to its offset
  /// or before, or `reset`, clears it.
  [[nodiscard]] virtual const std::optional<Damage>& damage() const = 0;

  /// Notified when `start_offset`, `safe_offset`, `status` or `damage` has changed.
  [[nodiscard]] virtual Signal& changed() = 0;

  /// Copies a producer's batch, checks the copy, and gives it the next offsets. A batch that its
  /// idempotent producer has sent before is not added again, and has its first offsets returned.
  /// Errors: those of `RecordReader::check_produced` and `status`; kOutOfOrderSequenceNumber,
  /// kInvalidProducerEpoch, kInvalidTimestamp, kFencedLeaderEpoch (it is below `last_epoch`).
  [[nodiscard]] virtual Outcome<Appended> append(Bytes batch, Epoch epoch) = 0;
  /// Copies batches from the leader's log, and checks the copies. They start at `end_offset`, or
  /// later where compaction has left a gap. In a log that holds nothing, the first may also begin
  /// before `end_offset` and end after it. Errors: kCorruptMessage, and those of `status`.
  [[nodiscard]] virtual Outcome<void> append_replicated(Bytes batches) = 0;
  /// The records before `offset` will never be truncated. Retention and compaction touch no others.
  virtual void set_committed(Offset offset) = 0;
  /// The most that `set_committed` was given. After a restart it may be less.
  [[nodiscard]] virtual Offset committed() const = 0;

  /// The batches from `from` that end by `limit`: as many as fit in `max_bytes`, but at least one.
  /// It may give fewer. Empty if they are not in memory, and then `read` has them.
  [[nodiscard]] virtual std::optional<Slice> try_read(Offset from, Offset limit,
                                                      std::size_t max_bytes) = 0;
  /// The same, from wherever they are. Errors: kOffsetOutOfRange, kCorruptMessage, kStorageError.
  [[nodiscard]] virtual Pending read(Offset from, Offset limit, std::size_t max_bytes,
                                     std::function<void(Outcome<Slice>)> done) = 0;

  /// Stands for the latest time that any record has.
  static constexpr Millis kMaxTime = -3;
  using Found = Outcome<std::optional<TimedOffset>>;
  /// Finds the first record before `limit` whose time is not before `time`. It looks no further
  /// than `safe_offset`. Errors: as `read`.
  [[nodiscard]] virtual Pending find_time(Millis time, Offset limit,
                                          std::function<void(Found)> done) = 0;

  /// That of the last batch, even if retention has removed it, or -1.
  [[nodiscard]] virtual Epoch last_epoch() const = 0;
  /// If every batch has a later epoch, the epoch is -1 and the offset is that of the first.
  [[nodiscard]] virtual EpochEnd end_of_epoch(Epoch epoch) const = 0;

  // Each of these is durable once `done` has run. Nothing may be appended during the first two.
  using Done = std::function<void(Outcome<void>)>;

  /// Removes every batch that ends after `offset`, and forgets that its producer sent it.
  [[nodiscard]] virtual Pending truncate(Offset offset, Done done) = 0;
  /// Empties the log, so that it starts and ends at `offset`.
  [[nodiscard]] virtual Pending reset(Offset offset, Done done) = 0;
  /// Raises `start_offset`, but not past `committed`.
  [[nodiscard]] virtual Pending advance_start(Offset offset, Done done) = 0;

  virtual void configure(const TopicConfig& config) = 0;
};

}  // namespace rbmq::internal::log
