#include "durability/disk_sink.h"

#include <algorithm>

#include "format/reserved_key.h"

namespace nessie::internal {

storage::JournalOptions journal_options_of(const NodeOptions& options) {
  storage::JournalOptions journal{.content = kRecordContent,
                                  .snapshots_only = options.sync == SyncMode::kSnapshot,
                                  .snapshot_interval = options.snapshot_interval};
  if (options.sync == SyncMode::kInterval) journal.log.sync_interval = options.sync_interval;
  if (journal.snapshots_only && !journal.snapshot_interval) {
    journal.snapshot_interval = std::chrono::minutes(1);
  }
  // These two are the node's, and each thread has its part.
  journal.min_garbage_bytes /= options.threads;
  journal.snapshot_bytes_per_second /= options.threads;
  return journal;
}

Result<std::unique_ptr<DiskSink>> DiskSink::open(rocketnet::Worker& worker,
                                                 const storage::Folder& folder,
                                                 const storage::JournalState& state,
                                                 HashIndex& index, MutationLog& log,
                                                 const storage::JournalOptions& options) {
  std::unique_ptr<DiskSink> sink(new DiskSink(index, log, options.log.sync_interval.has_value()));
  auto journal = storage::Journal::open(worker, folder, state, *sink, options);
  if (!journal) return fail(journal.error());
  sink->journal_ = std::move(*journal);
  log.add_sink(*sink, 0);
  return sink;
}

Result<void> DiskSink::admits(unsigned /*depth*/) const {
  if (stopping_) return fail(Errc::kPeerLost, "unavailable: the key's node is stopping");
  return journal_->status();
}

KeyRecord DiskSink::record_of(const Item& item) const {
  const Bytes key = index_.key(item.place);
  if (item.state != Item::State::kLive) return KeyRecord::erasure(text_of(key));
  return KeyRecord::of(index_.header(item.place), key, index_.value(item.place));
}

std::size_t DiskSink::append(const LogRecord& change) {
  const KeyRecord record = record_of(index_.item(change.id));
  if (journal_->wants_bytes()) {
    encode_record(record, journal_->append(record.encoded_bytes(), change.sequence));
  } else {
    std::ignore = journal_->append(0, change.sequence);
  }
  appended_ = change.sequence;
  in_run_ = change.continued;
  needs_sync_ = needs_sync_ || (syncs_late_ && is_reserved(record.key));
  return record.encoded_bytes();
}

void DiskSink::advance(Time now) {
  if (in_run_) return;  // The journal would end its atomic run here.
  if (std::exchange(needs_sync_, false)) {
    awaiting_sync_.push({advanced_, appended_});
    journal_->request_sync();
  }
  advanced_ = appended_;
  journal_->advance(now);

  while (!awaiting_sync_.empty() && awaiting_sync_.front().last <= journal_->synced()) {
    awaiting_sync_.pop();
  }
  acknowledged_ = journal_->acknowledged();
  if (!awaiting_sync_.empty())
    acknowledged_ = std::min(acknowledged_, awaiting_sync_.front().after);

  if (journal_->stuck() && std::exchange(refused_, appended_) != appended_) {
    // This code tells the writers that the outcome is not known.
    log_.refuse_pending({Errc::kTimeout, "the write may or may not take effect: " +
                                             std::string(journal_->status().error().message())});
  }
}

std::uint64_t DiskSink::snapshot_bytes() const {
  return index_.entry_bytes() - index_.all_keys() * (sizeof(EntryHeader) - sizeof(RecordHeader));
}

// A key keeps its id for as long as it exists, and one that is given an id later is in the log.
std::uint64_t DiskSink::begin_snapshot() {
  cursor_ = 0;
  walk_end_ = index_.id_limit();
  return index_.all_keys();
}

bool DiskSink::continue_snapshot(storage::FrameBuffer& frame, std::size_t bytes) {
  constexpr ItemId kAhead = 8;
  const ItemId end = std::min(walk_end_, index_.id_limit());
  const std::size_t full = frame.payload_bytes() + bytes;
  // Free ids cost time too.
  for (std::size_t visits = bytes / 8 + 1;
       cursor_ < end && visits > 0 && frame.payload_bytes() < full; ++cursor_, --visits) {
    const Item& soon = index_.item(std::min(cursor_ + kAhead, end - 1));
    if (soon.state == Item::State::kLive) __builtin_prefetch(&index_.header(soon.place));
    const Item& item = index_.item(cursor_);
    if (item.state != Item::State::kLive) continue;
    const KeyRecord record = record_of(item);
    encode_record(record, frame.extend(record.encoded_bytes()));
  }
  return cursor_ < end;
}

}  // namespace nessie::internal
