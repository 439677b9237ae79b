#include "transport/shm/pipe.h"

#include <algorithm>

#include "base/queue.h"
#include "memory/mapping.h"

namespace rocketnet::internal {
namespace {

constexpr std::size_t kHeaderBytes = sizeof(std::uint64_t);
/// Small enough that the reader can work on one chunk while the writer fills the next.
constexpr std::size_t kMaxChunkBytes = kPipeBytes / 4;
constexpr unsigned kLengthBits = 16;
constexpr std::uint64_t kLengthMask = (1U << kLengthBits) - 1;
static_assert(kMaxChunkBytes <= kLengthMask);

/// Never 0, which is what fresh memory holds.
std::uint64_t stamp_of(std::uint64_t position) {
  return (position / kCacheLine) << (kLengthBits + 1) | 1U << kLengthBits;
}

std::atomic_ref<std::uint64_t> header_at(PipeMemory& memory, std::uint64_t position) {
  return word_at(memory.data.data() + position % kPipeBytes);
}

/// Whether the other side had gone to sleep. It sets `flag` and then looks for our last store, and
/// we made that store and now look at `flag`, so the two cannot miss each other.
bool claim(std::atomic<std::uint32_t>& flag) { return flag.load() != 0 && flag.exchange(0) != 0; }

}  // namespace

std::size_t PipeWriter::room() {
  // One line stays free, so that the word after the newest chunk is always ours to clear.
  const std::size_t usable = kPipeBytes - kCacheLine - reserve_;
  if (position_ - consumed_ + kMaxChunkBytes > usable) {
    const std::uint64_t claimed = memory_->consumed.load() / kCacheLine * kCacheLine;
    consumed_ = std::clamp(claimed, consumed_, position_);
  }
  return usable - (position_ - consumed_);
}

std::size_t PipeWriter::write(Bytes bytes) {
  std::size_t written = 0;
  while (written < bytes.size()) {
    const std::size_t offset = position_ % kPipeBytes;
    const std::size_t span = std::min({room(), kPipeBytes - offset, kMaxChunkBytes});
    if (span == 0) break;
    const std::size_t length = std::min(bytes.size() - written, span - kHeaderBytes);
    const std::uint64_t next = position_ + round_up(kHeaderBytes + length, kCacheLine);

    // An old payload could spell the next header. Looking first leaves that line in the reader's
    // cache.
    const auto following = header_at(*memory_, next);
    if ((following.load(std::memory_order_relaxed) & ~kLengthMask) == stamp_of(next)) {
      following.store(0, std::memory_order_relaxed);
    }
    put_bytes(memory_->data.data() + offset + kHeaderBytes, bytes.subspan(written, length));
    header_at(*memory_, position_).store(stamp_of(position_) | length, std::memory_order_release);
    position_ = next;
    written += length;
  }
  return written;
}

bool PipeWriter::claim_wakeup() {
  full_fence();
  return claim(memory_->reader_asleep);
}

bool PipeWriter::arm() {
  memory_->writer_asleep.store(1);
  return room() == 0;
}

bool PipeReader::ready() const {
  const std::uint64_t header = header_at(*memory_, position_).load(std::memory_order_acquire);
  return (header & ~kLengthMask) == stamp_of(position_);
}

Result<Bytes> PipeReader::read(MutableBytes scratch) {
  const std::size_t offset = position_ % kPipeBytes;
  const std::size_t length =
      header_at(*memory_, position_).load(std::memory_order_relaxed) & kLengthMask;
  if (length > scratch.size() || kHeaderBytes + length > kPipeBytes - offset) {
    return fail(Errc::kProtocol, "the peer has corrupted the connection's shared memory");
  }
  put_bytes(scratch.data(), {memory_->data.data() + offset + kHeaderBytes, length});
  position_ += round_up(kHeaderBytes + length, kCacheLine);
  return scratch.first(length);
}

bool PipeReader::release() {
  // The writer waits only on a full pipe, so room can go back in large pieces.
  if (position_ - released_ < kPipeBytes / 8) return false;
  released_ = position_;
  memory_->consumed.store(position_);
  return claim(memory_->writer_asleep);
}

bool PipeReader::arm() {
  memory_->reader_asleep.store(1, std::memory_order_relaxed);
  full_fence();
  return !ready();
}

void PipeReader::disarm() {
  if (memory_->reader_asleep.load(std::memory_order_relaxed) != 0) {
    memory_->reader_asleep.store(0, std::memory_order_relaxed);
  }
}

}  // namespace rocketnet::internal
