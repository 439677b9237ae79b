#pragma once

#include <cstdint>
#include <memory>

#include "nessie/node.h"
#include "protocol/record.h"
#include "shard/mutation_log.h"
#include "storage/journal.h"

namespace nessie::internal {

/// The options of a journal of records, as a node's settings give them.
[[nodiscard]] storage::JournalOptions journal_options_of(const NodeOptions& options);

/// Keeps an owned shard on disk: it writes each change to a journal, and walks the index for the
/// journal's snapshots. It belongs to the worker's thread.
class DiskSink final : public LogSink, private storage::SnapshotSource {
 public:
  /// Subscribes to `log`, which must have had no change. `index` holds what `state` was read from.
  /// They and `worker` must outlive it. It blocks. Errors: those of `storage::Journal::open`.
  [[nodiscard]] static Result<std::unique_ptr<DiskSink>> open(
      rocketnet::Worker& worker, const storage::Folder& folder, const storage::JournalState& state,
      HashIndex& index, MutationLog& log, const storage::JournalOptions& options);

  /// Call it after every poll of the worker, before the log commits.
  void advance(Time now);
  /// When `advance` is due, though nothing wakes the worker.
  [[nodiscard]] Time next_deadline() const {
    return appended_ != advanced_ ? Time() : journal_->next_deadline();
  }

  /// From now on it admits no change.
  void stop_admitting() { stopping_ = true; }
  [[nodiscard]] storage::Journal& journal() const { return *journal_; }

  [[nodiscard]] Result<void> admits(unsigned depth) const override;
  std::size_t append(const LogRecord& change) override;
  [[nodiscard]] std::uint64_t acknowledged(unsigned /*depth*/) const override {
    return acknowledged_;
  }
  /// A change that cannot be stored is never acknowledged, so that no reader sees it.
  [[nodiscard]] Result<void> check_stored(unsigned /*depth*/) const override { return {}; }
  void on_commit(std::uint64_t /*sequence*/) override {}

 private:
  /// The changes after `after`, up to `last`.
  struct Run {
    std::uint64_t after = 0;
    std::uint64_t last = 0;
  };

  DiskSink(HashIndex& index, MutationLog& log, bool syncs_late)
      : index_(index), log_(log), syncs_late_(syncs_late) {}

  [[nodiscard]] KeyRecord record_of(const Item& item) const;

  [[nodiscard]] std::uint64_t snapshot_bytes() const override;
  std::uint64_t begin_snapshot() override;
  bool continue_snapshot(storage::FrameBuffer& frame, std::size_t bytes) override;

  HashIndex& index_;
  MutationLog& log_;
  const bool syncs_late_;
  bool stopping_ = false;
  bool in_run_ = false;
  std::uint64_t appended_ = 0;
  std::uint64_t advanced_ = 0;  ///< The last change before the last `advance`.
  std::uint64_t acknowledged_ = 0;
  std::uint64_t refused_ = 0;  ///< The last change whose writer was told that it is stuck.

  // A commit across shards is atomic only if each shard's part outlasts a power failure. So the
  // records of transactions wait for a sync, even where other changes do not.
  bool needs_sync_ = false;  ///< One has been appended since the last `advance`.
  Queue<Run> awaiting_sync_;

  ItemId cursor_ = 0;
  ItemId walk_end_ = 0;
  std::unique_ptr<storage::Journal> journal_;
};

}  // namespace nessie::internal
