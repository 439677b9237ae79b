#include <fmt/core.h>

#include <algorithm>

#include "rbmq/log/disk_log.h"
#include "rbmq/log/time_search.h"

namespace rbmq::internal::log {

struct DiskLog::Loaded {
  SegmentView view{};
  bool has_rebuilt_index = false;
  std::shared_ptr<Chunk> chunk{};  ///< Null if the batch is damaged.
  std::vector<Flaw> flaws{};
};

std::shared_ptr<Chunk> DiskLog::find_chunk(Offset offset) const {
  for (std::size_t i = chunks_.size(); i-- > 0;) {
    if (std::shared_ptr<Chunk> chunk = chunks_[i].lock(); chunk && chunk->holds(offset))
      return chunk;
  }
  return nullptr;
}

std::optional<Slice> DiskLog::try_read(Offset from, Offset limit, std::size_t max_bytes) {
  if (from < state_->start || from > state_->end) return {};
  limit = std::min(limit, state_->end);
  if (from >= limit) return Slice{.end_offset = from};
  const std::shared_ptr<Chunk> chunk = find_chunk(from);
  if (!chunk) return {};
  context_.was_used = true;
  context_.cache.note_use(*chunk);
  Slice slice = slice_of(chunk, from, limit, max_bytes);
  const Offset next = chunk->end_offset();
  if (chunk->wants_read_ahead && slice.end_offset - chunk->begin > next - slice.end_offset &&
      !is_loading_ && next < limit && context_.cache.may_read_ahead()) {
    chunk->wants_read_ahead = false;
    if (!find_chunk(next)) load(next, std::max(max_bytes, chunk->size()), true);
  }
  return slice;
}

Pending DiskLog::read(Offset from, Offset limit, std::size_t max_bytes,
                      std::function<void(Outcome<Slice>)> done) {
  reads_.push_back({from, limit, max_bytes});
  request_attention();
  return reads_.back().done.bind(std::move(done));
}

void DiskLog::serve_reads() {
  for (auto read = reads_.begin(); read != reads_.end();) {
    if (read->from < state_->start || read->from > state_->end) {
      read->result = refuse(Code::kOffsetOutOfRange,
                            fmt::format("offset {} is not in the log, which goes from {} to {}",
                                        read->from, state_->start, state_->end));
    } else if (!read->result && read->done.wanted()) {
      if (auto slice = try_read(read->from, read->limit, read->max_bytes)) {
        read->result = std::move(*slice);
      } else {
        if (!is_loading_) load(read->from, read->max_bytes, false);
        ++read;
        continue;
      }
    }
    if (read->result) {
      // An earlier callback may truncate the log, but these bytes were in it after the call.
      callbacks_.emplace_back(
          [ended = std::move(*read)]() mutable { ended.done(std::move(*ended.result)); });
    }
    read = reads_.erase(read);
  }
}

void DiskLog::load(Offset from, std::size_t bytes, bool is_ahead) {
  is_loading_ = context_.was_used = true;
  context_.readers.add(
      [&medium = context_.medium, view = state_->view_of(*state_->segment_at(from)), from,
       bytes = std::min(bytes, context_.sizes.chunk_bytes)] {
        return SegmentReader::open(medium, view).map([&](SegmentReader reader) {
          Loaded loaded{reader.view(), reader.has_rebuilt_index()};
          for (Place place = reader.block_of(from);
               place.offset <= from && from < view.end.offset;) {
            SegmentReader::Run run = reader.read(place, bytes);
            if (run.to.offset > from) loaded.chunk = std::move(run.chunk);
            if (run.flaw) loaded.flaws.push_back(*run.flaw);
            place = run.flaw ? run.flaw->to : run.to;
          }
          return loaded;
        });
      },
      guarded([this, from, is_ahead, layout = layout_](const Result<Loaded>& loaded) {
        is_loading_ = false;
        if (layout == layout_) finish_load(from, is_ahead, loaded);
        // At once, since the cache may soon drop the chunk.
        serve_reads();
        request_attention();
      }));
}

void DiskLog::finish_load(Offset from, bool is_ahead, const Result<Loaded>& loaded) {
  Refusal refusal{Code::kStorageError, "the batch has not reached the disk"};
  if (loaded) {
    keep_index(loaded->view, loaded->has_rebuilt_index);
    for (const Flaw& flaw : loaded->flaws) {
      note_flaw(flaw);
      refusal = {Code::kCorruptMessage, flaw.message};
    }
  } else {
    refusal.message = loaded.error().message();
  }
  if (loaded && loaded->chunk) {
    context_.read_bytes += loaded->chunk->size();
    loaded->chunk->wants_read_ahead = true;
    loaded->chunk->is_unused = is_ahead;
    return remember(loaded->chunk);
  }
  for (Read& read : reads_) {
    if (read.from == from) read.result = refuse(refusal);
  }
}

void DiskLog::keep_index(const SegmentView& view, bool was_rebuilt) {
  constexpr std::size_t kCachedIndexes = 32;
  Segment* const segment = state_->find(*view.file);
  if (segment == nullptr || !segment->has_index_file || !segment->cached_index.expired()) return;
  if (was_rebuilt) {
    segment->has_index_file = false;
    segment->index = std::make_shared<Index>(*view.index);
    return context_.flusher.checkpoint_within(std::chrono::seconds(5));
  }
  segment->cached_index = view.index;
  context_.indexes.push_back(view.index);
  if (context_.indexes.size() > kCachedIndexes) context_.indexes.pop_front();
}

Pending DiskLog::find_time(Millis time, Offset limit, std::function<void(Found)> done) {
  Completion<Found> completion;
  Pending pending = completion.bind(std::move(done));
  search(time, limit, completion);
  return pending;
}

void DiskLog::search(Millis time, Offset limit, const Completion<Found>& done) {
  limit = std::min(limit, safe_);
  std::vector<SegmentView> views;
  for (const Segment& segment : state_->segments) {
    if (segment.base() < limit && segment.written.max_time >= time)
      views.push_back(state_->view_of(segment));
  }
  context_.was_used = true;
  context_.readers.add(
      [&medium = context_.medium, views = std::move(views), time, start = state_->start, limit] {
        return search_time(medium, views, time, start, limit);
      },
      guarded([this, time, limit, done, layout = layout_](const Result<TimeSearchResult>& result) {
        const bool is_stale = result && (result->found ? result->found->offset < state_->start ||
                                                             result->found->offset >= state_->end
                                                       : result->flaw && layout != layout_);
        if (is_stale) return search(time, limit, done);
        Found found = result ? Found(result->found)
                             : refuse(Code::kStorageError, std::string(result.error().message()));
        if (result && result->flaw) {
          note_flaw(*result->flaw);
          found = refuse(Code::kCorruptMessage, result->flaw->message);
        }
        callbacks_.emplace_back([completion = done, found]() mutable { completion(found); });
        request_attention();
      }));
}

}  // namespace rbmq::internal::log
