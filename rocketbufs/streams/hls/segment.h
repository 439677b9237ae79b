#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "streams/hls/stream_index.h"
#include "streams/protocol.h"

namespace rs::internal {

struct CachedSegment;

/// A segment, init segment or key at an edge. Its bytes are in a ring, or saved outside any.
struct Segment {
  Segment(const RsChunk& where, std::string file) : chunk(where), name(std::move(file)) {}

  [[nodiscard]] bool is_intact(const RsManager& manager) const {
    return is_saved || manager.is_valid(chunk);
  }
  /// Reads the bytes, as `RsManager::use_chunk` does.
  [[nodiscard]] bool use(const RsManager& manager, const std::function<void(Bytes)>& reader) {
    if (!is_saved && manager.use_chunk(chunk, reader)) return true;
    if (is_saved) reader(rocketnet::bytes_of(*saved_));
    return is_saved;
  }
  /// Stores a copy of the bytes. Call it at most once, and from one thread.
  void save(std::shared_ptr<const std::string> bytes) {
    saved_ = std::move(bytes);
    is_saved = true;
  }

  const RsChunk chunk;  ///< Without its name and footer. Just a size if it was never in a ring.
  const std::string name;
  std::atomic<bool> is_saved = false;

  // These belong to `SegmentCache`.
  std::mutex mutex;
  unsigned requests = 0;
  std::shared_ptr<const CachedSegment> copy;

 private:
  std::shared_ptr<const std::string> saved_;
};

}  // namespace rs::internal
