#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "streams/hls/segment.h"
#include "streams/hls/web_server.h"

namespace rs::internal {

/// Copies of popular segments, for `sendfile`, and of the segments of lost sources.
///
/// The ring itself cannot be sent that way: the kernel would read its pages long after any check. A
/// copy is validated once, when it is made, and never changes. Any thread may use the cache, which
/// must outlive the segments and the replies that it has touched.
class SegmentCache {
 public:
  SegmentCache(const RsManager& manager, std::size_t budget) : manager_(manager), budget_(budget) {}

  /// Gives `reply` a body from a copy, and returns true, if the segment has one or is popular.
  [[nodiscard]] bool serve(const std::shared_ptr<Segment>& shared, std::size_t offset,
                           std::size_t bytes, int socket, Reply& reply);
  /// Saves a segment whose ring is about to end. Returns false if there is no room for it.
  [[nodiscard]] bool save(Segment& segment);
  /// Disconnects clients that are still reading a segment that has left the ring, so that its copy
  /// is freed too. Returns how many.
  std::size_t disconnect_slow_readers();
  [[nodiscard]] std::size_t used_bytes() const { return budget_.used(); }

 private:
  struct Transfer {
    std::shared_ptr<const CachedSegment> copy;
    RsChunk chunk;
    std::weak_ptr<Segment> segment;
    int socket;  ///< Negative once it has been shut down.
  };

  [[nodiscard]] std::shared_ptr<const CachedSegment> make_copy(const RsChunk& chunk);

  const RsManager& manager_;
  ByteBudget budget_;
  std::mutex mutex_;
  std::list<Transfer> transfers_;
};

}  // namespace rs::internal
