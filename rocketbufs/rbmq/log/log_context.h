#pragma once

#include <set>

#include "rbmq/log/janitor.h"
#include "rbmq/log/segment_reader.h"
#include "rbmq/records/record_reader.h"

namespace rbmq::internal::log {

class DiskLog;

/// What the logs of a store share. It outlives them, and the store drives it.
struct LogContext {
  /// Throws `std::system_error`.
  LogContext(Worker& owner, storage::Folder folder, std::optional<Duration> sync_interval,
             const StoreSizes& store_sizes, Flusher::Hooks hooks)
      : worker(owner),
        sizes(store_sizes),
        files(std::move(folder)),
        pool(sizes.buffer_bytes),
        medium{files, pool, sizes},
        cache(sizes.cache_bytes),
        producers(sizes.producers),
        flusher(worker, files, sync_interval, sizes, std::move(hooks)),
        janitor(worker, files, flusher),
        readers(worker, "rbmq-read", 2),
        cleaner(worker, "rbmq-compact") {}

  [[nodiscard]] Serial next_serial() { return ++last_serial; }

  Worker& worker;
  const StoreSizes sizes;
  SegmentFiles files;
  ChunkPool pool;
  const Medium medium;
  ChunkCache cache;
  /// The latest indexes that were read from files, which their segments hold only weakly.
  std::deque<std::shared_ptr<const Index>> indexes;
  ProducerRegistry producers;
  RecordReader records;
  Serial last_serial = 0;
  bool was_used = false;  ///< Since the store last looked whether it is idle.
  bool is_closing = false;

  /// The logs that have callbacks to run.
  std::vector<std::weak_ptr<DiskLog>> attention;
  /// When each log is next due for retention or compaction.
  std::set<std::pair<Time, PartitionKey>> upkeep;
  std::deque<std::weak_ptr<DiskLog>> waiting_for_cleaner;

  std::uint64_t read_bytes = 0;
  std::uint64_t duplicates = 0;
  std::uint64_t compactions = 0;

  Flusher flusher;
  Janitor janitor;
  JobQueue readers;
  JobQueue cleaner;
};

}  // namespace rbmq::internal::log
