#include <algorithm>

#include "rbmq/log/disk_log.h"

namespace rbmq::internal::log {

Pending DiskLog::truncate(Offset offset, Done done) {
  return add_cut(Cut::Kind::kTruncate, offset, std::move(done));
}

Pending DiskLog::reset(Offset offset, Done done) {
  return add_cut(Cut::Kind::kReset, offset, std::move(done));
}

Pending DiskLog::advance_start(Offset offset, Done done) {
  return add_cut(Cut::Kind::kAdvanceStart, offset, std::move(done));
}

Pending DiskLog::add_cut(Cut::Kind kind, Offset offset, Done done) {
  cuts_.push_back({kind, std::clamp<Offset>(offset, 0, INT64_MAX / 2)});
  Pending pending = cuts_.back().done.bind(std::move(done));
  if (cuts_.size() == 1) start_cut();
  return pending;
}

void DiskLog::start_cut() {
  if (context_.flusher.has_failed()) return finish_cut(status());
  const Cut& cut = cuts_.front();
  if (cut.kind == Cut::Kind::kAdvanceStart) {
    raise_start(std::min(cut.offset, state_->committed));
  } else if (cut.kind == Cut::Kind::kReset || cut.offset < state_->start) {
    start_generation(cut.offset);
  } else {
    return start_truncation(cut.offset);
  }
  context_.janitor.then(guarded([this] { finish_cut({}); }));
}

void DiskLog::finish_cut(const Outcome<void>& result) {
  // A failure of the disk may have ended it already.
  if (cuts_.empty()) return;
  cut_awaits_writes_ = false;
  callbacks_.emplace_back([done = cuts_.front().done, result]() mutable { done(result); });
  request_attention();
  cuts_.pop_front();
  if (!cuts_.empty()) return start_cut();
  if (!state_->segments.empty()) keep_up_soon();
}

void DiskLog::start_truncation(Offset offset) {
  if (offset >= state_->end) {
    if (!state_->damage || state_->damage->offset < offset) return finish_cut({});
    return cut_at(offset, {{.offset = state_->end}});
  }
  cut_awaits_writes_ = written_ < state_->end;
  if (cut_awaits_writes_) return;
  if (compaction_) compaction_->is_cancelled = true;
  context_.was_used = true;
  context_.readers.add(
      [&medium = context_.medium, view = state_->view_of(*state_->segment_at(offset)), offset] {
        return SegmentReader::open(medium, view).map([&](SegmentReader reader) {
          const Place from = reader.block_of(offset);
          if (from.offset == offset) return SegmentReader::Stop{from};
          return reader.walk(from, from.offset, [&](const Place&, const auto& header, Bytes) {
            return header.end_offset() <= offset;
          });
        });
      },
      guarded([this, offset, layout = layout_](const Result<SegmentReader::Stop>& stop) {
        if (cuts_.empty()) return;
        if (layout != layout_ || written_ < state_->end) return start_cut();
        if (stop) return cut_at(offset, *stop);
        finish_cut(refuse(Code::kStorageError, std::string(stop.error().message())));
      }));
}

void DiskLog::cut_at(Offset offset, const SegmentReader::Stop& stop) {
  std::vector<SegmentFilePtr> dropped;
  if (stop.place.offset < state_->end) {
    dropped = state_->cut(state_->segment_at(offset), stop.place);

    written_ = state_->end;
    safe_ = std::min(safe_, state_->end);
    note_new_layout();
    // A reader may still be sending from the file. Then the next start shortens it.
    const bool is_shared = std::ranges::any_of(chunks_, [](const std::weak_ptr<Chunk>& known) {
      const std::shared_ptr<Chunk> chunk = known.lock();
      return chunk && chunk->file;
    });
    if (!is_shared && !state_->segments.empty()) {
      const Segment& last = state_->segments.back();
      context_.flusher.commit_then([&janitor = context_.janitor, file = last.file, end = last.end] {
        janitor.shorten(file, end);
      });
    }
    tail_.reset();
    chunks_.clear();
  }
  if (state_->damage && state_->damage->offset >= state_->end) state_->damage.reset();
  // Damage on the way has cost records that should have stayed.
  if (stop.flaw && state_->end < offset && !state_->damage)
    state_->damage = {state_->end, stop.flaw->message};
  request_image();
  note_change();
  context_.flusher.commit_then([&janitor = context_.janitor, dropped] { janitor.remove(dropped); });
  context_.flusher.commit_then(guarded([this] {
    if (!context_.flusher.has_failed()) raise_safe(state_->end);
    finish_cut({});
  }));
}

void DiskLog::start_generation(Offset offset) {
  std::vector<SegmentFilePtr> dropped;
  for (const Segment& segment : state_->segments) dropped.push_back(segment.file);
  for (const Extent& extent : std::exchange(extents_, {}))
    context_.flusher.forget(extent.bytes.size());
  const LogId id{state_->id.topic, state_->id.index, context_.next_serial()};
  state_ = std::make_unique<LogState>(id, context_.producers);
  state_->start = state_->end = state_->committed = written_ = safe_ = offset;
  needs_image_ = false;
  dirty_since_.reset();
  note_new_layout();
  tail_.reset();
  chunks_.clear();
  if (is_on_disk_ || offset > 0) set_marker();
  context_.janitor.remove(dropped);
  note_change();
}

void DiskLog::remove() {
  context_.upkeep.erase({upkeep_at_, state_->id.key()});
  start_generation(0);
  is_removed_ = true;
  is_on_disk_ = false;
  reads_.clear();
  cuts_.clear();
  cut_awaits_writes_ = has_changed_ = false;
}

void DiskLog::raise_start(Offset offset) {
  if (offset <= state_->start) return;
  const std::vector<SegmentFilePtr> dropped = state_->raise_start(offset);
  set_marker();
  note_change();
  if (dropped.empty()) return;
  note_new_layout();
  // Until an image has them, only those files tell of their producers and epochs.
  request_image();
  context_.janitor.remove_after_commit(dropped);
}

void DiskLog::set_marker() {
  const FileName marker = FileName::start_marker(state_->id, state_->start);
  context_.janitor.set_marker(marker, std::exchange(marker_, marker));
  is_on_disk_ = true;
}

void DiskLog::note_new_layout() {
  ++layout_;
  if (compaction_) compaction_->is_cancelled = true;
  // A deleted file keeps its room on the disk while it is open.
  for (const std::weak_ptr<Chunk>& known : chunks_) {
    if (const auto chunk = known.lock(); chunk && chunk->file) context_.cache.remove(chunk);
  }
  segment_bytes_ = 0;
  for (const Segment& segment : state_->segments) segment_bytes_ += segment.end.position;
}

}  // namespace rbmq::internal::log
