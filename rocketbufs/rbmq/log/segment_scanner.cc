#include "rbmq/log/segment_scanner.h"

#include <algorithm>

namespace rbmq::internal::log {

std::size_t read_what_is_there(storage::File& file, std::uint64_t position, MutableBytes into) {
  constexpr std::uint64_t kPageBytes = 4 * kKiB;
  if (const Result<std::size_t> whole = file.read(position, into)) return *whole;
  for (std::size_t done = 0; done < into.size();) {
    const std::uint64_t at = position + done;
    const MutableBytes page =
        into.subspan(done, std::min(into.size() - done, kPageBytes - at % kPageBytes));
    const Result<std::size_t> count = file.read(at, page);
    if (count && *count < page.size()) return done + *count;
    if (!count) std::ranges::fill(page, std::byte{0});
    done += page.size();
  }
  return into.size();
}

SegmentScanner::SegmentScanner(storage::File* file, std::uint64_t limit) : file_(file) {
  if (file != nullptr) size_ = std::min(file->size().value_or(0), limit);
}

Bytes SegmentScanner::window(std::uint64_t position, std::size_t count) {
  // Small enough that the bytes are still in the processor's cache when they are checked.
  constexpr std::size_t kReadBytes = 256 * kKiB;
  if (position >= size_) return {};
  count = std::min(count, size_ - position);
  if (position < buffer_position_ || position + count > buffer_position_ + buffered_) {
    const std::size_t wanted = std::min(count + kReadBytes, size_ - position);
    if (buffer_.size() < wanted) buffer_.resize(wanted);
    buffer_position_ = position;
    buffered_ = read_what_is_there(*file_, position, MutableBytes(buffer_).first(wanted));
  }
  const Bytes rest = Bytes(buffer_).first(buffered_).subspan(position - buffer_position_);
  return rest.first(std::min(count, rest.size()));
}

std::optional<BatchHeader> SegmentScanner::batch_at(std::uint64_t position) {
  const auto header = read_batch_header(window(position, kBatchHeaderBytes));
  if (!header || header->bytes > kMaxBatchBytes || header->bytes > size_ - position) return {};
  const Bytes batch = window(position, header->bytes);
  if (batch.size() < header->bytes || !checksum_matches(batch)) return {};
  return header;
}

std::optional<Place> SegmentScanner::resume(const Place& flaw, const Place& end) {
  // A record may be full of what looks like headers, and each costs a checksum.
  constexpr int kMaxCandidates = 1024;
  int candidates = 0;
  const std::uint64_t last = std::min(size_, end.position);
  for (std::uint64_t position = flaw.position + kBatchHeaderBytes;
       position + kBatchHeaderBytes <= last && candidates < kMaxCandidates; ++position) {
    const auto header = read_batch_header(window(position, kBatchHeaderBytes));
    if (!header || header->base_offset <= flaw.offset || header->end_offset() > end.offset ||
        position + header->bytes > last) {
      continue;
    }
    ++candidates;
    if (!batch_at(position)) continue;
    // Only what follows can vouch for its base offset, and show that it is not inside a record.
    const std::uint64_t after = position + header->bytes;
    const auto next = read_batch_header(window(after, kBatchHeaderBytes));
    const bool goes_on = after == last ? last < end.position || header->end_offset() == end.offset
                                       : next && next->base_offset == header->end_offset();
    if (goes_on) return Place{header->base_offset, position, flaw.max_time, flaw.gaps};
  }
  return {};
}

}  // namespace rbmq::internal::log
