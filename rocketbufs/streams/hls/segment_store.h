#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "streams/hls/index.h"

namespace rs::internal {

/// The rings of one HLS stream at its ingest node, and which segments lie where in them.
///
/// A ring cannot grow, and nobody knows a stream's bit rate beforehand. So the first ring is sized
/// from the first segment. One that would overwrite a segment that is still wanted gets a larger
/// successor of the same name, and ends when its own segments have aged out.
class SegmentStore {
 public:
  SegmentStore(RsManager& manager, std::string name, std::size_t max_ring_bytes)
      : manager_(manager), name_(std::move(name)), max_ring_bytes_(max_ring_bytes) {}
  SegmentStore(const SegmentStore&) = delete;
  SegmentStore& operator=(const SegmentStore&) = delete;
  ~SegmentStore() { clear(); }

  /// From `least` to `most` bytes, if they overwrite nothing that is wanted.
  [[nodiscard]] std::optional<RsChunk> borrow_spare(std::size_t least, std::size_t most);
  /// Makes room for a chunk, in a stream that is to hold `segments` of them. If the ring cannot
  /// grow, the oldest segments go instead. Errors: kTooLarge, kNoMemory, kLimit.
  [[nodiscard]] Result<RsChunk> borrow(std::size_t bytes, std::size_t segments);
  void give_back(const RsChunk& chunk) { manager_.abandon_chunk(chunk); }
  /// Sends a borrowed chunk, which is wanted until `release`.
  [[nodiscard]] Result<void> send(const RsChunk& chunk, std::size_t bytes, Serial serial);
  void release(Serial serial) { places_.erase(serial); }
  /// Ends the earlier rings that hold nothing that is wanted.
  void tidy();
  /// Ends every ring.
  void clear();

  [[nodiscard]] bool has_rings() const { return !rings_.empty(); }
  [[nodiscard]] bool holds(Serial serial) const { return places_.contains(serial); }
  /// Of a chunk that it `holds`. Valid until the next call to `borrow`.
  [[nodiscard]] const char* data_of(Serial serial) const { return places_.at(serial).data; }
  /// How many wanted chunks have been given up, for lack of room.
  [[nodiscard]] std::uint64_t evictions() const { return evictions_; }
  /// Whether segments go because the ring is full, and not because they are old.
  [[nodiscard]] bool is_tight() const { return is_tight_; }
  [[nodiscard]] std::size_t largest_chunk() const;

 private:
  struct Place {
    RsId ring;
    std::uint64_t position;  ///< In all that has gone through any of the rings.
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
  std::map<Serial, Place> places_;
  std::uint64_t evictions_ = 0;
  bool is_tight_ = false;
};

}  // namespace rs::internal
