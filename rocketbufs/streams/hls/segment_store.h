#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "streams/hls/stream_index.h"

namespace rs::internal {

/// The rings of one HLS stream at its ingest node, and the location of each segment in them.
///
/// A ring cannot grow, and a stream's bit rate is not known beforehand. So the first ring is sized
/// from the first segment. A ring that would overwrite a retained segment gets a larger successor
/// of the same name, and ends when its own segments have aged out.
class SegmentStore {
 public:
  SegmentStore(RsManager& manager, std::string name, std::size_t max_ring_bytes)
      : manager_(manager), name_(std::move(name)), max_ring_bytes_(max_ring_bytes) {}
  SegmentStore(const SegmentStore&) = delete;
  SegmentStore& operator=(const SegmentStore&) = delete;
  ~SegmentStore() { clear(); }

  /// Borrows from `least` to `most` bytes, if that overwrites no retained chunk.
  [[nodiscard]] std::optional<RsChunk> borrow_spare(std::size_t least, std::size_t most);
  /// Borrows room for a chunk, in a stream that is to hold `segments` of them. If the ring cannot
  /// grow, the oldest segments are evicted. Errors: kTooLarge, kNoMemory, kLimit.
  [[nodiscard]] Result<RsChunk> borrow(std::size_t bytes, std::size_t segments);
  void abandon(const RsChunk& chunk) { manager_.abandon_chunk(chunk); }
  /// Sends a borrowed chunk, which is retained until `release`.
  [[nodiscard]] Result<void> send(const RsChunk& chunk, std::size_t bytes, Serial serial);
  void release(Serial serial) { retained_.erase(serial); }
  /// Destroys the earlier rings that hold no retained chunk.
  void destroy_unused_rings();
  /// Destroys every ring.
  void clear();

  [[nodiscard]] bool has_rings() const { return !rings_.empty(); }
  [[nodiscard]] bool holds(Serial serial) const { return retained_.contains(serial); }
  /// Returns the bytes of a chunk that it `holds`. They are valid until the next `borrow`.
  [[nodiscard]] const char* data_of(Serial serial) const { return retained_.at(serial).data; }
  /// Returns how many retained chunks have been evicted for lack of room.
  [[nodiscard]] std::uint64_t evictions() const { return evictions_; }
  /// Whether segments are leaving because the ring is full, and not because they are old.
  [[nodiscard]] bool is_full() const { return is_full_; }
  [[nodiscard]] std::size_t largest_chunk() const;

 private:
  struct ChunkLocation {
    RsId ring;
    std::uint64_t position;  ///< Its offset in all the bytes sent through these rings.
    std::size_t bytes;
    const char* data;
  };

  [[nodiscard]] std::size_t spare_bytes() const;
  [[nodiscard]] Result<void> grow(std::size_t bytes, std::size_t segments);

  RsManager& manager_;
  const std::string name_;
  const std::size_t max_ring_bytes_;
  std::vector<RsId> rings_;  ///< The last is written to.
  std::size_t ring_bytes_ = 0;
  std::uint64_t head_ = 0;
  std::map<Serial, ChunkLocation> retained_;
  std::uint64_t evictions_ = 0;
  bool is_full_ = false;
};

}  // namespace rs::internal
