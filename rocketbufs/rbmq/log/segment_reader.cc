#include "rbmq/log/segment_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "rbmq/log/segment_scanner.h"

namespace rbmq::internal::log {

Result<SegmentReader> SegmentReader::open(const Medium& medium, SegmentView view) {
  SegmentReader reader(medium, std::move(view));
  const auto file = medium.files.open(*reader.view_.file);
  if (!file && file.error().code() != Errc::kSystem) return fail(file.error());
  reader.file_ = file.value_or(nullptr);
  if (reader.view_.index) return reader;
  std::optional<Index> index = medium.files.read_index(*reader.view_.file);
  // A truncation leaves the file's later entries behind.
  const Place& end = reader.view_.end;
  while (index && !index->empty() && index->back().offset >= end.offset) index->pop_back();
  if (index && (index->empty() || index->back().position <= end.position)) {
    reader.view_.index = std::make_shared<Index>(std::move(*index));
  } else {
    reader.rebuild_index();
  }
  return reader;
}

void SegmentReader::rebuild_index() {
  const Place& end = view_.end;
  const bool has_gaps = end.gaps != 0;
  SegmentScanner scanner(file_.get(), end.position);
  Index index;
  Place place{.offset = view_.file->id.base};
  while (place.position < end.position) {
    const auto batch = scanner.batch_at(place.position);
    if (batch && batch->end_offset() <= end.offset &&
        (has_gaps ? batch->base_offset >= place.offset : batch->base_offset == place.offset)) {
      if (place.position >=
          (index.empty() ? 0 : index.back().position) + medium_->sizes.block_bytes)
        index.push_back(place);
      place = place.after(*batch);
      continue;
    }
    const auto next = has_gaps ? std::nullopt : scanner.resume(place, end);
    if (!next) break;
    index.push_back(place = *next);
  }
  // Only the segment's end can vouch for its gaps. If it does not, the whole is one damaged block.
  const bool is_trusted = !has_gaps || place.gaps == end.gaps;
  view_.index = std::make_shared<Index>(is_trusted ? std::move(index) : Index());
  has_rebuilt_index_ = is_trusted && file_ != nullptr;
}

Place SegmentReader::last_block(const std::function<bool(const Place&)>& is_early) const {
  const auto next = std::ranges::partition_point(*view_.index, [&](const Place& place) {
    return place.offset < view_.end.offset && is_early(place);
  });
  return next == view_.index->begin() ? Place{.offset = view_.file->id.base} : *std::prev(next);
}

Place SegmentReader::block_of(Offset offset) const {
  return last_block([&](const Place& place) { return place.offset <= offset; });
}

const Place& SegmentReader::block_end(const Place& place) const {
  const auto next = std::ranges::upper_bound(*view_.index, place.offset, {}, &Place::offset);
  return next == view_.index->end() || next->offset >= view_.end.offset ? view_.end : *next;
}

SegmentReader::Run SegmentReader::read(const Place& from, std::size_t max_bytes) {
  const Place* last = &block_end(from);
  while (last != &view_.end && block_end(*last).position - from.position <= max_bytes)
    last = &block_end(*last);
  // Only damage makes a block longer than this.
  const std::size_t longest = std::max(max_bytes, kMaxBatchBytes + medium_->sizes.block_bytes);
  std::size_t bytes = std::min(last->position - from.position, longest);
  if (bytes > medium_->sizes.chunk_bytes)
    bytes = std::min(bytes, SegmentScanner(file_.get(), UINT64_MAX).size());
  Run run{from, from, medium_->pool.take(bytes, from.offset)};
  const std::size_t bytes_read =
      file_ ? read_what_is_there(*file_, from.position, run.chunk->room().first(bytes)) : 0;
  while (!run.flaw && run.to.offset < last->offset)
    verify_block(run, block_end(run.to), bytes_read);
  // Each chunk with a file holds a descriptor, and sending a small one from it gains nothing.
  if (run.chunk->size() >= medium_->sizes.chunk_bytes / 8) {
    run.chunk->file = file_;
    run.chunk->file_position = from.position;
  }
  return run;
}

void SegmentReader::verify_block(Run& run, const Place& end, std::size_t bytes_read) {
  Chunk& chunk = *run.chunk;
  const Place start = run.to;
  const std::size_t batches_before = chunk.ends.size();
  const bool has_gaps = start.gaps != end.gaps;
  const std::size_t available = std::min(bytes_read, end.position - run.from.position);
  Bytes rest = Bytes(chunk.room()).first(available - chunk.size());
  std::string_view what = "the batches do not end where they should";
  for (BatchHeader header; run.to.position < end.position; run.to = run.to.after(header)) {
    const std::optional<Bytes> batch = take_batch(rest, header);
    if (!batch || !checksum_matches(*batch)) {
      what = "a batch does not match its checksum";
      if (!batch && run.from.position + bytes_read < end.position) what = "it is cut short";
      break;
    }
    if (header.base_offset < run.to.offset || (!has_gaps && header.base_offset > run.to.offset) ||
        header.end_offset() > end.offset ||
        header.leader_epoch != epoch_at(view_.epochs, header.base_offset)) {
      what = "a batch has the wrong offset or epoch";
      break;
    }
    chunk.add(header);
  }
  if (run.to.position == end.position && run.to.offset == end.offset && run.to.gaps == end.gaps) {
    run.to = end;
    return;
  }
  const std::uint64_t position = run.to.position;
  std::optional<Place> next;
  if (has_gaps || run.to.offset == end.offset) {
    run.to = start;
    chunk.ends.resize(batches_before);
  } else {
    next = SegmentScanner(file_.get(), end.position).resume(run.to, end);
  }
  const std::string name = medium_->files.describe(*view_.file);
  const Place to = next.value_or(end);
  const std::string cause = file_ ? std::string(storage::damaged(name, position, what).message())
                                  : name + " is missing, or cannot be opened";
  run.flaw = {run.to, to,
              fmt::format("{}; unless a replica mends it, restore the file or delete the "
                          "partition's records before {}",
                          cause, to.offset)};
}

SegmentReader::Stop SegmentReader::walk(Place from, Offset wanted, const Visitor& visit) {
  // Most walks end within their first block.
  for (std::size_t bytes = 0; from.offset < view_.end.offset; bytes = medium_->sizes.chunk_bytes) {
    const Run run = read(from, bytes);
    Bytes rest = run.chunk->bytes();
    BatchHeader header;
    while (const std::optional<Bytes> batch = take_batch(rest, header)) {
      if (!visit(from, header, *batch)) return {from, header};
      from = from.after(header);
    }
    if (run.flaw && run.flaw->to.offset > wanted) return {run.to, {}, run.flaw};
    from = run.flaw ? run.flaw->to : run.to;
  }
  return {from};
}

}  // namespace rbmq::internal::log
