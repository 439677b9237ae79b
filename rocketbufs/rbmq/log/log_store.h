#pragma once

#include <compare>
#include <memory>
#include <optional>
#include <vector>

#include "rbmq/log/partition_log.h"
#include "rocketnet/metrics.h"
#include "storage/folder.h"

namespace rbmq::internal::log {

struct PartitionKey {
  TopicId topic = 0;
  PartitionIndex index = 0;
  friend auto operator<=>(const PartitionKey&, const PartitionKey&) = default;
};

/// The sizes that bound a store's memory and the work of its next start.
struct StoreSizes {
  std::size_t buffer_bytes = 8 * kMiB;   ///< Of appended batches that wait for the disk.
  std::size_t cache_bytes = 16 * kMiB;   ///< Of batches that were lately appended or read.
  std::size_t chunk_bytes = kMiB;        ///< The unit of that cache, and of a read from a file.
  std::size_t block_bytes = 128 * kKiB;  ///< Between two entries of an index.
  /// A commit syncs a segment that has gained this much, and copies less to the journal.
  std::size_t direct_bytes = 256 * kKiB;
  std::size_t reserve_bytes = 2 * kMiB;  ///< Allocated ahead of the journal's end.
  // A checkpoint follows once the journal, or all the logs, have grown by this much.
  std::uint64_t journal_bytes = 32 * kMiB;
  std::uint64_t checkpoint_bytes = 512 * kMiB;
  std::size_t key_map_bytes = 16 * kMiB;  ///< For one pass of compaction.
  std::size_t producers = 1 << 16;        ///< Summed over the logs, but for recent ones.

  /// So small that a few records take every path.
  [[nodiscard]] static StoreSizes tiny() {
    return {.buffer_bytes = 64 * kKiB,
            .cache_bytes = 16 * kKiB,
            .chunk_bytes = 4 * kKiB,
            .block_bytes = 512,
            .direct_bytes = 2 * kKiB,
            .reserve_bytes = 4 * kKiB,
            .journal_bytes = 16 * kKiB,
            .checkpoint_bytes = 64 * kKiB,
            .key_map_bytes = 4 * kKiB};
  }
};

struct StoreOptions {
  /// Without this, a record is safe once it is synced. With it, a record is safe once the kernel
  /// has it, and a sync follows within this time.
  std::optional<Duration> sync_interval{};
  /// Without these, a simulated worker's store has the `tiny` ones and any other the defaults.
  std::optional<StoreSizes> sizes{};
};

/// The partitions' logs in one folder, with the threads and the memory that they share. It belongs
/// to its worker, which drives it. Destroying it ends it as a crash would; see `close`.
class LogStore {
 public:
  /// Recovers every log in `folder`, which nothing else uses. It blocks. `worker` must outlive the
  /// store. Damage to a log is not an error here: see `PartitionLog::damage`.
  /// Errors: those of `FileSystem`, kUnsupported (a later format), kLimit (no thread).
  [[nodiscard]] static Result<std::unique_ptr<LogStore>> open(Worker& worker,
                                                              rocketnet::storage::Folder folder,
                                                              const StoreOptions& options);
  LogStore() = default;
  LogStore(const LogStore&) = delete;
  LogStore& operator=(const LogStore&) = delete;
  virtual ~LogStore() = default;

  /// The logs that were found or have been opened.
  [[nodiscard]] virtual std::vector<PartitionKey> keys() const = 0;
  /// Returns the log of `key`, which is empty if it is new. It lives until `remove`. Retention and
  /// compaction do not touch a log before this.
  [[nodiscard]] virtual PartitionLog& open_log(PartitionKey key, const TopicConfig& config) = 0;
  /// Destroys a log, and deletes its files soon. Its reads never end.
  virtual void remove(PartitionKey key) = 0;

  /// False while so much waits for the disk that nothing more should be appended.
  [[nodiscard]] virtual bool has_room() const = 0;
  /// Notified when `has_room` holds again.
  [[nodiscard]] virtual Signal& room() = 0;
  /// Fails while the disk is full, and for good once a write or a sync has failed.
  [[nodiscard]] virtual Result<void> status() const = 0;
  /// Whether the last run may have lost records that it had reported safe: it had a
  /// `sync_interval`, and the host has restarted since without a `close`; or its journal is
  /// damaged. It stays true in later runs too, until `forget_loss`.
  [[nodiscard]] virtual bool may_have_lost_records() const = 0;
  /// Says that the caller has durably acted on `may_have_lost_records`.
  virtual void forget_loss() = 0;

  /// Starts to sync all that was appended, and to record what makes the next start quick. Nothing
  /// may be appended afterwards. It is called until it gives another result than kWouldBlock.
  [[nodiscard]] virtual Result<void> close() = 0;
  virtual void add_metrics(rocketnet::Metrics& metrics) const = 0;
};

}  // namespace rbmq::internal::log
