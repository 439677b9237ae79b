#include "rbmq/log/disk_log.h"

#include <fmt/core.h>

#include <algorithm>

#include "rocketnet/log.h"

namespace rbmq::internal::log {

std::shared_ptr<DiskLog> DiskLog::create(LogContext& context, PartitionKey key) {
  const LogId id{key.topic, key.index, context.next_serial()};
  return std::make_shared<DiskLog>(context, std::make_unique<LogState>(id, context.producers));
}

std::shared_ptr<DiskLog> DiskLog::restore(LogContext& context, RecoveredLog log) {
  auto self = std::make_shared<DiskLog>(context, std::move(log.state));
  self->is_on_disk_ = true;
  self->marker_ = log.marker;
  self->extents_ = std::move(log.unmarked);
  if (log.needs_image) self->request_image();
  return self;
}

DiskLog::DiskLog(LogContext& context, std::unique_ptr<LogState> state)
    : context_(context), state_(std::move(state)), written_(state_->end), safe_(state_->end) {
  note_new_layout();
}

DiskLog::~DiskLog() {
  if (compaction_) compaction_->is_cancelled = true;
}

std::uint64_t DiskLog::size_bytes() const {
  const std::optional<Front> first = front();
  return segment_bytes_ - (first ? first->position : 0);
}

Outcome<void> DiskLog::status() const {
  const Result<void>& store = context_.flusher.status();
  if (!store) return refuse(Code::kStorageError, std::string(store.error().message()));
  if (context_.is_closing) return refuse(Code::kStorageError, "the broker is stopping");
  return {};
}

EpochEnd DiskLog::end_of_epoch(Epoch epoch) const {
  const std::vector<EpochStart>& epochs = state_->epochs;
  const auto next = std::ranges::upper_bound(epochs, epoch, {}, &EpochStart::epoch);
  return {next == epochs.begin() ? -1 : static_cast<Epoch>(std::prev(next)->epoch),
          next == epochs.end() ? state_->end : next->offset};
}

void DiskLog::configure(const TopicConfig& config) {
  config_ = config;
  is_open_ = true;
  if (compaction_ && !config.compacts) compaction_->is_cancelled = true;
  if (!state_->segments.empty()) keep_up_within(0);
}

void DiskLog::set_committed(Offset offset) {
  offset = std::min(offset, state_->end);
  if (offset <= state_->committed) return;
  state_->committed = offset;
  keep_up_soon();
}

Outcome<Appended> DiskLog::append(Bytes batch, Epoch epoch) {
  if (const Outcome<void> usable = status(); !usable) return refuse(usable.error());
  if (epoch < last_epoch()) {
    return refuse(Code::kFencedLeaderEpoch,
                  fmt::format("the log has records of epoch {}, after {}", last_epoch(), epoch));
  }
  if (batch.size() > config_.max_batch_bytes) {
    return refuse(Code::kMessageTooLarge,
                  fmt::format("a batch of {} bytes is above the topic's limit of {}; raise its "
                              "max.message.bytes",
                              batch.size(), config_.max_batch_bytes));
  }
  const std::shared_ptr<Chunk> tail = tail_with_room(batch.size());
  const MutableBytes copy = tail->room().first(batch.size());
  rocketnet::internal::put_bytes(copy.data(), batch);
  Outcome<BatchHeader> header =
      context_.records.check_produced(copy, config_.max_batch_bytes, config_.compacts);
  if (!header) return refuse(header.error());
  const Outcome<const Producer::Batch*> earlier = state_->producers.check(*header);
  if (!earlier) return refuse(earlier.error());
  if (const Producer::Batch* const first = *earlier) {
    ++context_.duplicates;
    return Appended{first->base_offset, first->end_offset(),
                    config_.stamps_append_time ? first->max_time : -1};
  }
  const Millis now = time_of_day(context_.worker);
  if (config_.stamps_append_time) {
    header->attributes |= BatchHeader::kLogAppendTime;
    header->max_time = now;
    seal_batch(copy, *header);
  } else if (config_.max_time_before || config_.max_time_after) {
    if (const auto timely = check_times(*header, copy, now); !timely) return refuse(timely.error());
  }
  header->base_offset = state_->end;
  header->leader_epoch = epoch;
  place_batch(copy, header->base_offset, epoch);
  add_batch(tail, *header, now);
  return Appended{header->base_offset, state_->end, config_.stamps_append_time ? now : -1};
}

Outcome<void> DiskLog::check_times(const BatchHeader& header, Bytes batch, Millis now) {
  const Millis earliest = config_.max_time_before ? now - *config_.max_time_before : INT64_MIN;
  const Millis latest = config_.max_time_after ? now + *config_.max_time_after : INT64_MAX;
  Outcome<void> checked = context_.records.open(header, batch);
  for (StoredRecord record; checked && context_.records.next(record);) {
    const Millis time = record.time->time_since_epoch().count();
    if (time == -1 || (time >= earliest && time <= latest)) continue;
    checked = refuse(Code::kInvalidTimestamp,
                     fmt::format("a record's time, {}, is further from the broker's, {}, than the "
                                 "topic's message.timestamp.{}.max.ms allows",
                                 time, now, time < now ? "before" : "after"));
  }
  context_.records.trim();
  return checked;
}

Outcome<void> DiskLog::append_replicated(Bytes batches) {
  if (Outcome<void> usable = status(); !usable || batches.empty()) return usable;
  const std::shared_ptr<Chunk> tail = tail_with_room(batches.size());
  const MutableBytes copy = tail->room().first(batches.size());
  rocketnet::internal::put_bytes(copy.data(), batches);
  Offset end = state_->end;
  Epoch epoch = last_epoch();
  bool may_overlap = state_->segments.empty();
  BatchHeader header;
  for (Bytes rest = copy; !rest.empty(); may_overlap = false) {
    const std::optional<Bytes> batch = take_batch(rest, header);
    if (!batch || batch->size() > kMaxBatchBytes || !checksum_matches(*batch))
      return refuse(Code::kCorruptMessage, "a batch from the leader does not match its checksum");
    if (header.base_offset < (may_overlap ? 0 : end) || header.end_offset() <= end ||
        header.leader_epoch < epoch) {
      return refuse(
          Code::kCorruptMessage,
          fmt::format("a batch at offset {} of epoch {} cannot follow offset {} of epoch {}",
                      header.base_offset, header.leader_epoch, end, epoch));
    }
    end = header.end_offset();
    epoch = header.leader_epoch;
  }
  const Millis now = time_of_day(context_.worker);
  for (Bytes rest = copy; take_batch(rest, header);) add_batch(tail, header, now);
  return {};
}

std::shared_ptr<Chunk> DiskLog::tail_with_room(std::size_t bytes) {
  std::shared_ptr<Chunk> tail = tail_.lock();
  // Otherwise each of many busy logs would keep a large chunk alive.
  if (tail && !tail->is_cached) tail.reset();
  if (tail && tail->room().size() >= bytes) return tail;
  // A log earns large chunks by filling smaller ones before the cache drops them.
  const std::size_t earned =
      tail ? std::min(2 * (tail->size() + bytes), context_.sizes.chunk_bytes) : 0;
  tail = context_.pool.take(std::max(bytes, earned), state_->end);
  tail_ = tail;
  remember(tail);
  return tail;
}

void DiskLog::remember(const std::shared_ptr<Chunk>& chunk) {
  context_.cache.add(chunk);
  context_.was_used = true;
  std::erase_if(chunks_, [](const std::weak_ptr<Chunk>& known) { return known.expired(); });
  chunks_.push_back(chunk);
}

void DiskLog::add_batch(const std::shared_ptr<Chunk>& tail, const BatchHeader& header, Millis now) {
  LogState& state = *state_;
  // Recovery can check a gap or a new epoch only against an image.
  needs_image_ |= header.base_offset != state.end || state.epochs.empty() ||
                  header.leader_epoch != state.last_epoch();
  const Segment* last = state.segments.empty() ? nullptr : &state.segments.back();
  if (last == nullptr || last->is_sealed || now - last->opened_at >= config_.segment_ms ||
      last->end.position + header.bytes > config_.segment_bytes) {
    const SegmentId id{state.id, std::min(state.end, header.base_offset), context_.next_serial()};
    last = &state.add_segment(std::make_shared<SegmentFile>(id, false), now);
  }
  const Bytes bytes = tail->room().first(header.bytes);
  tail->add(header);
  state.note(header, now, context_.sizes.block_bytes);
  segment_bytes_ += header.bytes;
  if (!extents_.empty() && extents_.back().owner == tail && extents_.back().file == last->file) {
    Extent& extent = extents_.back();
    extent.bytes = {extent.bytes.data(), extent.bytes.size() + bytes.size()};
    extent.end = last->end;
  } else {
    extents_.push_back({last->file, tail, bytes, last->end});
  }
  is_on_disk_ = context_.was_used = true;
  context_.flusher.expect(header.bytes);
  enlist();
}

void DiskLog::enlist() {
  if (!std::exchange(is_enlisted_, true)) context_.flusher.enlist(weak_from_this());
}

void DiskLog::request_image() {
  needs_image_ = true;
  enlist();
}

Flusher::Work DiskLog::take_work() {
  is_enlisted_ = false;
  Flusher::Work work{std::exchange(extents_, {}), state_->committed, state_->id.key()};
  if (std::exchange(needs_image_, false)) work.image = state_->encode(context_.next_serial());
  work.is_urgent = config_.syncs_always;
  return work;
}

void DiskLog::written(const SegmentFile& file, const Place& end) {
  if (file.id.log.generation != state_->id.generation) return;
  Segment* const segment = state_->find(file);
  // What a start has found is written already, and may have been truncated since.
  if (segment != nullptr && end.offset <= segment->end.offset) segment->written = end;
  written_ = std::max(written_, std::min(end.offset, state_->end));
  if (context_.flusher.defers_syncs() && !config_.syncs_always) raise_safe(written_);
  if (cut_awaits_writes_ && written_ == state_->end) request_attention();
}

void DiskLog::durable(const SegmentFile& file, const Place& end) {
  if (file.id.log.generation == state_->id.generation)
    raise_safe(std::min(end.offset, state_->end));
}

void DiskLog::raise_safe(Offset offset) {
  if (offset <= safe_) return;
  if (safe_ < state_->committed) keep_up_soon();
  safe_ = offset;
  note_change();
}

void DiskLog::note_change() {
  has_changed_ = true;
  request_attention();
}

void DiskLog::request_attention() {
  if (!std::exchange(wants_attention_, true)) context_.attention.push_back(weak_from_this());
}

void DiskLog::attend() {
  wants_attention_ = false;
  if (cut_awaits_writes_ && written_ == state_->end) {
    cut_awaits_writes_ = false;
    start_cut();
  }
  if (!reads_.empty()) serve_reads();
  // Any of these may remove the log.
  if (std::exchange(has_changed_, false)) changed_.notify();
  for (const std::function<void()>& callback : std::exchange(callbacks_, {})) {
    if (!is_removed_) callback();
  }
}

void DiskLog::store_status_changed() {
  if (changed_.observed()) note_change();
  if (compaction_ && !status()) compaction_->is_cancelled = true;
  if (context_.flusher.has_failed() && !cuts_.empty()) finish_cut(status());
  if (!state_->segments.empty()) keep_up_soon();
}

void DiskLog::note_flaw(const Flaw& flaw) {
  const Offset offset = std::max(flaw.from.offset, state_->start);
  if (flaw.to.offset <= offset || (state_->damage && state_->damage->offset <= offset)) return;
  rocketnet::log(rocketnet::LogLevel::kError, flaw.message);
  state_->damage = {offset, flaw.message};
  // The file may be shorter than it should be, or gone.
  if (const auto segment = state_->segment_at(offset); segment != state_->segments.end())
    segment->is_sealed = true;
  request_image();
  context_.flusher.commit_then([] {});
  note_change();
}

void DiskLog::add_to(Checkpoint& checkpoint) {
  if (!is_on_disk_) return;
  checkpoint.images.push_back(state_->encode(context_.next_serial()));
  for (const Segment& segment : state_->segments) {
    if (segment.is_sealed && segment.index && segment.index->size() >= kMinFiledIndexEntries)
      checkpoint.indexes.push_back({segment.file, segment.index});
  }
}

void DiskLog::index_was_filed(const Checkpoint::FiledIndex& filed) {
  Segment* const segment = state_->find(*filed.file);
  if (segment == nullptr || segment->index != filed.index) return;
  segment->has_index_file = true;
  segment->index.reset();
}

}  // namespace rbmq::internal::log
