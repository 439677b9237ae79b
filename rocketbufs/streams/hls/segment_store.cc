#include "streams/hls/segment_store.h"

#include <algorithm>

#include "streams/protocol.h"

namespace rs::internal {

void SegmentStore::clear() {
  for (const RsId ring : std::exchange(rings_, {})) (void)manager_.destroy_stream(ring);
  retained_.clear();
  ring_bytes_ = 0;
  is_full_ = false;
}

std::size_t SegmentStore::spare_bytes() const {
  for (const auto& [serial, location] : retained_) {
    if (location.ring == rings_.back()) return ring_bytes_ - (head_ - location.position);
  }
  return ring_bytes_;
}

std::size_t SegmentStore::largest_chunk() const {
  std::size_t largest = 0;
  for (const auto& [serial, location] : retained_) largest = std::max(largest, location.bytes);
  return largest;
}

std::optional<RsChunk> SegmentStore::borrow_spare(std::size_t least, std::size_t most) {
  const std::size_t spare = spare_bytes();
  if (spare == 0 || spare < least) return std::nullopt;
  const auto chunk = manager_.allocate_chunk(rings_.back(), std::min(spare, most));
  return chunk ? std::optional(*chunk) : std::nullopt;
}

Result<void> SegmentStore::grow(std::size_t bytes, std::size_t segments) {
  // A chunk in an earlier ring counts for its own size, and not for all that came after it.
  std::size_t needed = ring_bytes_ - spare_bytes() + bytes;
  for (const auto& [serial, location] : retained_)
    needed += location.ring == rings_.back() ? 0 : location.bytes;
  // The new chunk counts as a segment, and the index among the retained chunks does not.
  const std::size_t mean = needed / std::max<std::size_t>(retained_.size(), 1);
  // The ring grows by half each time, so that a rising bit rate takes few steps.
  std::size_t preferred =
      std::max({kSmallestRingBytes, needed + needed / 2, (segments + 2) * mean});
  if (preferred > kHugePageBytes) preferred = in_huge_pages(preferred);
  const std::size_t size = std::min(preferred, max_ring_bytes_);
  if (size <= ring_bytes_ || size < bytes) {
    return fail(Errc::kTooLarge, "it does not fit in a ring; raise max-ring");
  }
  return manager_.create_stream(name_, size).map([&](RsId ring) {
    rings_.push_back(ring);
    ring_bytes_ = size;
    is_full_ = false;
  });
}

Result<RsChunk> SegmentStore::borrow(std::size_t bytes, std::size_t segments) {
  if (bytes > spare_bytes()) {
    const auto grown = grow(bytes, segments);
    if (!grown && bytes > ring_bytes_) return fail(grown.error());
    is_full_ = !grown;
    for (; bytes > spare_bytes(); ++evictions_) retained_.erase(retained_.begin());
  }
  return manager_.allocate_chunk(rings_.back(), bytes);
}

Result<void> SegmentStore::send(const RsChunk& chunk, std::size_t bytes, Serial serial) {
  ROCKET_CHECK(retained_.empty() || serial > retained_.rbegin()->first);
  return manager_.disseminate_chunk(chunk, bytes).map([&] {
    retained_.emplace(
        serial, ChunkLocation{chunk.stream, head_, bytes, static_cast<const char*>(chunk.data)});
    head_ += bytes;
  });
}

void SegmentStore::destroy_unused_rings() {
  for (auto ring = rings_.begin(); rings_.end() - ring > 1;) {
    if (std::ranges::any_of(retained_,
                            [&](const auto& held) { return held.second.ring == *ring; })) {
      ++ring;
    } else {
      (void)manager_.destroy_stream(*ring);
      ring = rings_.erase(ring);
    }
  }
}

}  // namespace rs::internal
