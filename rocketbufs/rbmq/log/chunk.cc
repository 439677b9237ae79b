#include "rbmq/log/chunk.h"

#include <algorithm>
#include <bit>

namespace rbmq::internal::log {
namespace {

constexpr std::size_t kSmallestChunkBytes = 512;
// The allocator itself reuses smaller ones, and larger ones are rare.
constexpr std::size_t kSmallestPooledBytes = 64 * kKiB;
constexpr std::size_t kLargestPooledBytes = 4 * kMiB;

}  // namespace

Slice slice_of(std::shared_ptr<const Chunk> chunk, Offset from, Offset limit,
               std::size_t max_bytes) {
  const std::vector<Chunk::BatchEnd>& ends = chunk->ends;
  const auto first = std::ranges::upper_bound(ends, from, {}, &Chunk::BatchEnd::offset);
  const std::size_t start = first == ends.begin() ? 0 : std::prev(first)->position;
  if (first->offset > limit) {
    const Offset base = read_batch_header(chunk->bytes().subspan(start))->base_offset;
    return {.end_offset = std::clamp(base, from, limit)};
  }
  const auto last = std::prev(std::partition_point(first + 1, ends.end(), [&](const auto& end) {
    return end.offset <= limit && end.position - start <= max_bytes;
  }));
  Slice slice{.bytes = chunk->bytes().subspan(start, last->position - start),
              .end_offset = last->offset};
  if (chunk->file) {
    slice.descriptor = chunk->file->descriptor();
    slice.file_offset = chunk->file_position + start;
  }
  slice.owner = std::move(chunk);
  return slice;
}

struct ChunkPool::Spares {
  void put(std::unique_ptr<Chunk> chunk) {
    chunk->file.reset();
    chunk->ends.clear();
    chunk->is_cached = chunk->wants_read_ahead = chunk->is_unused = false;
    const std::lock_guard lock(mutex);
    bytes += chunk->capacity;
    chunks.push_back(std::move(chunk));
    for (; bytes > max_bytes; chunks.pop_front()) bytes -= chunks.front()->capacity;
  }

  std::unique_ptr<Chunk> take(std::size_t capacity) {
    const std::lock_guard lock(mutex);
    const auto found = std::find_if(chunks.rbegin(), chunks.rend(),
                                    [&](const auto& chunk) { return chunk->capacity == capacity; });
    if (found == chunks.rend()) return nullptr;
    std::unique_ptr<Chunk> chunk = std::move(*found);
    chunks.erase(std::next(found).base());
    bytes -= capacity;
    return chunk;
  }

  std::mutex mutex;
  std::deque<std::unique_ptr<Chunk>> chunks;
  std::size_t bytes = 0;
  std::size_t max_bytes = 0;
};

ChunkPool::ChunkPool(std::size_t max_spare_bytes) : spares_(std::make_shared<Spares>()) {
  spares_->max_bytes = max_spare_bytes;
}

std::shared_ptr<Chunk> ChunkPool::take(std::size_t bytes, Offset begin) {
  if (bytes <= kLargestPooledBytes) bytes = std::bit_ceil(std::max(bytes, kSmallestChunkBytes));
  const bool is_pooled = bytes >= kSmallestPooledBytes && bytes <= kLargestPooledBytes;
  std::unique_ptr<Chunk> chunk = is_pooled ? spares_->take(bytes) : nullptr;
  if (!chunk) {
    chunk = std::make_unique<Chunk>();
    chunk->memory = std::make_unique_for_overwrite<std::byte[]>(bytes);
    chunk->capacity = bytes;
  }
  chunk->begin = begin;
  if (!is_pooled) return chunk;
  return {chunk.release(), [spares = std::weak_ptr(spares_)](Chunk* used) {
            std::unique_ptr<Chunk> owned(used);
            if (const auto pool = spares.lock()) pool->put(std::move(owned));
          }};
}

void ChunkPool::free_spares() {
  const std::lock_guard lock(spares_->mutex);
  spares_->chunks.clear();
  spares_->bytes = 0;
}

void ChunkCache::add(std::shared_ptr<Chunk> chunk) {
  while (!chunks_.empty() && bytes_ + chunk->capacity > max_bytes_) drop(chunks_.begin());
  bytes_ += chunk->capacity;
  if (chunk->is_unused) unused_bytes_ += chunk->capacity;
  chunk->is_cached = true;
  chunks_.push_back(std::move(chunk));
}

void ChunkCache::note_use(Chunk& chunk) {
  if (std::exchange(chunk.is_unused, false)) unused_bytes_ -= chunk.capacity;
}

void ChunkCache::clear() {
  while (!chunks_.empty()) drop(chunks_.begin());
}

void ChunkCache::remove(const std::shared_ptr<Chunk>& chunk) {
  if (chunk->is_cached) drop(std::ranges::find(chunks_, chunk));
}

void ChunkCache::drop(std::deque<std::shared_ptr<Chunk>>::iterator chunk) {
  note_use(**chunk);
  (*chunk)->is_cached = false;
  bytes_ -= (*chunk)->capacity;
  chunks_.erase(chunk);
}

}  // namespace rbmq::internal::log
