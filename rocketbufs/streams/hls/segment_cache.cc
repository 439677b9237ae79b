#include "streams/hls/segment_cache.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

namespace rs::internal {
namespace {

using rocketnet::internal::Fd;

/// Making a copy costs about what it saves on two requests.
constexpr unsigned kRequestsBeforeCopy = 2;
/// Below this size, a copy is not worth a descriptor.
constexpr std::size_t kSmallestCopyBytes = 64 * kKiB;
/// A copy this large gets whole huge pages, while the cache is less than half full.
constexpr std::size_t kSmallestHugeCopyBytes = 384 * kKiB;

/// Asks for huge pages, since `sendfile` and the socket work page by page. It is only a hint, and
/// needs Linux 6.1 and free huge pages.
void prefer_huge_pages(const Fd& file, std::size_t bytes) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which glibc 2.36 lacks.
  for (std::size_t end = kHugePageBytes; end <= bytes; end += kHugePageBytes) {
    // A range that is all hole is not collapsed.
    if (::pwrite(file.get(), "", 1, static_cast<off_t>(end - 1)) != 1) return;
  }
  const std::size_t room = bytes + kHugePageBytes;
  void* const range = ::mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (range == MAP_FAILED) return;
  void* start = range;
  std::size_t rest = room;
  std::align(kHugePageBytes, bytes, start, rest);
  if (::mmap(start, bytes, PROT_READ, MAP_SHARED | MAP_FIXED, file.get(), 0) != MAP_FAILED) {
    ::madvise(start, bytes, kCollapse);
  }
  ::munmap(range, room);
}

}  // namespace

struct CachedSegment {
  ByteBudget::Charge charge;
  Fd file{};
};

/// Copies a chunk into a memfd. Returns null if there is no room, so the ring must serve it.
std::shared_ptr<const CachedSegment> SegmentCache::make_copy(const RsChunk& chunk) {
  const std::size_t rounded = in_huge_pages(chunk.size);
  const bool is_huge =
      chunk.size >= kSmallestHugeCopyBytes && budget_.used() + rounded <= budget_.limit() / 2;
  const auto copy = std::make_shared<CachedSegment>(CachedSegment{ByteBudget::Charge(budget_)});
  if (!copy->charge.try_resize(is_huge ? rounded : chunk.size)) return nullptr;
  copy->file = Fd(::memfd_create("rocket-segment", MFD_CLOEXEC));
  if (copy->file && is_huge) prefer_huge_pages(copy->file, rounded);
  ssize_t written = -1;
  const auto write = [&](Bytes bytes) {
    written = ::write(copy->file.get(), bytes.data(), bytes.size());
  };
  const bool whole =
      copy->file && manager_.use_chunk(chunk, write) && written == static_cast<ssize_t>(chunk.size);
  return whole ? copy : nullptr;
}

bool SegmentCache::save(Segment& segment) {
  if (const std::lock_guard lock(segment.mutex); true) segment.copy.reset();
  struct Saved {
    ByteBudget::Charge charge;
    std::string bytes{};
  };
  const auto saved = std::make_shared<Saved>(Saved{ByteBudget::Charge(budget_)});
  if (!saved->charge.try_resize(segment.chunk.size)) return false;
  const auto copy = [&](Bytes bytes) { saved->bytes = rocketnet::text_of(bytes); };
  if (!manager_.use_chunk(segment.chunk, copy)) return false;
  segment.save({saved, &saved->bytes});
  return true;
}

bool SegmentCache::serve(const std::shared_ptr<Segment>& shared, std::size_t offset,
                         std::size_t bytes, int socket, Reply& reply) {
  Segment& segment = *shared;
  if (bytes < kSmallestCopyBytes || segment.is_saved) return false;
  std::shared_ptr<const CachedSegment> copy;
  if (const std::lock_guard lock(segment.mutex); segment.requests < kRequestsBeforeCopy) {
    ++segment.requests;
  } else {
    if (!segment.copy) segment.copy = make_copy(segment.chunk);
    copy = segment.copy;
  }
  Fd file(copy ? ::fcntl(copy->file.get(), F_DUPFD_CLOEXEC, 0) : -1);
  if (!file) return false;

  reply.body = Reply::FileBody{std::move(file), offset, bytes};
  const auto transfer =
      (std::lock_guard(mutex_),
       transfers_.insert(transfers_.end(), {std::move(copy), segment.chunk, shared, socket}));
  reply.keep = std::shared_ptr<void>(nullptr, [this, transfer](void*) {
    std::list<Transfer> done;  // It is freed unlocked, since freeing the copy is slow.
    const std::lock_guard lock(mutex_);
    done.splice(done.end(), transfers_, transfer);
  });
  return true;
}

std::size_t SegmentCache::disconnect_slow_readers() {
  std::size_t cut = 0;
  const std::lock_guard lock(mutex_);
  for (Transfer& transfer : transfers_) {
    if (transfer.socket < 0 || manager_.is_valid(transfer.chunk)) continue;
    if (const auto segment = transfer.segment.lock(); segment && segment->is_saved) continue;
    ::shutdown(std::exchange(transfer.socket, -1), SHUT_RDWR);
    ++cut;
  }
  return cut;
}

}  // namespace rs::internal
