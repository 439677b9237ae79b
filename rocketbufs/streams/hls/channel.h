#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>

#include "streams/hls/index.h"
#include "streams/notes.h"

namespace rs::internal {

struct HotCopy;

/// A segment in an edge's ring.
struct Segment {
  explicit Segment(const RsChunk& where) : chunk(where) {}

  const RsChunk chunk;  ///< Without the index.

  // For `HotCache`.
  std::mutex mutex;
  unsigned requests = 0;
  std::shared_ptr<const HotCopy> copy;
};

/// A chunk that has arrived, with private copies of all but its segment.
struct Arrival {
  RsChunk segment{};
  Footer footer{};
  std::shared_ptr<const Index> index{};

  /// Errors: kProtocol (the stream is not HLS), kNotFound (the chunk was overwritten).
  [[nodiscard]] static Result<Arrival> read(const RsManager& manager, const RsChunk& chunk);
};

/// One HLS stream at an edge. Any thread may use it.
class Channel {
 public:
  /// What to serve: a segment, or else text.
  struct File {
    FileKind kind = FileKind::kSegment;
    Serial serial = 0;
    std::shared_ptr<Segment> segment{};
    std::string text{};
  };

  struct Summary {
    std::string playlist{};  ///< Where a player should start. Empty if there is none yet.
    std::uint64_t bits_per_second = 0;
    double lag_seconds = 0;
    std::size_t viewers = 0;
    bool has_ended = false;
    bool is_stalled = false;  ///< It has not ended, and its next segment is long overdue.
  };

  explicit Channel(const RsManager& manager) : manager_(manager) {}

  void add(Arrival arrival);
  /// Returns whether any of its rings is left.
  [[nodiscard]] bool end_ring(RsId ring);

  /// A playlist comes cut down to the segments that are here now.
  [[nodiscard]] std::optional<File> find(std::string_view name) const;
  /// `viewer` is a hash of who has asked for a playlist.
  void note_viewer(std::size_t viewer);
  [[nodiscard]] Summary summary();

 private:
  [[nodiscard]] bool yields_to(const Footer& other) const;
  [[nodiscard]] std::shared_ptr<Segment> intact(Serial serial) const;
  [[nodiscard]] std::optional<std::string> media_text(const IndexedFile& playlist) const;
  [[nodiscard]] std::optional<std::string> text_of(const IndexedFile& file) const;
  void forget_viewers(Clock::time_point now);

  const RsManager& manager_;
  mutable std::mutex mutex_;
  std::set<RsId> rings_;
  Footer footer_;
  std::shared_ptr<const Index> index_;
  std::map<Serial, std::shared_ptr<Segment>> segments_;
  double lag_seconds_ = 0;
  Clock::time_point last_arrival_{};
  std::unordered_map<std::size_t, Clock::time_point> viewers_;
  Clock::time_point viewers_counted_at_{};
};

}  // namespace rs::internal
