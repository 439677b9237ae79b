#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>

#include "streams/hls/edge_playlist.h"

namespace rs::internal {

/// A chunk that has arrived, with private copies of all but its segment's bytes.
struct ReceivedChunk {
  RsChunk chunk{};  ///< Trimmed to the segment, if it has one.
  ChunkFooter footer{};
  std::string name{};                          ///< The segment's name.
  std::shared_ptr<const StreamIndex> index{};  ///< Set if the chunk is an index.

  /// Parses a chunk. Errors: kProtocol (the stream is not HLS), kNotFound (it was overwritten).
  [[nodiscard]] static Result<ReceivedChunk> read(const RsManager& manager, const RsChunk& chunk);
};

/// One HLS stream at an edge, which several ingest nodes may offer. It is served from one of them,
/// for as long as that one works. Any thread may use it.
class EdgeStream {
 public:
  /// A file to serve: a segment, or else a playlist.
  struct File {
    std::shared_ptr<Segment> segment{};
    SharedText text{};
    std::uint64_t version = 0;  ///< The segment's serial, or a hash of the text.
    bool is_bound = false;      ///< The URL will never give other bytes.
    bool is_media_playlist = false;
  };

  struct Summary {
    std::string playlist{};  ///< Where a player should start. Empty if there is none yet.
    std::uint64_t bits_per_second = 0;
    double lag_seconds = 0;
    std::size_t viewers = 0;
    bool has_ended = false;
    bool is_stalled = false;  ///< It has not ended, and its next segment is overdue.
    bool is_offered = false;  ///< If not, the edge holds at most the last viewers' segments.
    bool is_held = false;     ///< If not, the edge only remembers the stream, in case it returns.
  };

  EdgeStream(const RsManager& manager, SegmentCache& cache) : files_(manager, cache) {}

  void add(ReceivedChunk received);
  /// Handles the end of a ring, whose memory must still be mapped.
  void end_ring(RsId ring);
  /// Drops what has expired. Returns whether anything is left that is worth remembering.
  [[nodiscard]] bool tick(Clock::time_point now);

  /// Finds a file. `version` is the request's `kVersionArgument`, if it has one.
  /// Errors: kNotFound; kLost (a finished playlist lacks segments).
  [[nodiscard]] Result<File> find(std::string_view name, std::string_view version);
  /// Counts a viewer, identified by a hash of the client that asked for a playlist.
  void record_viewer(std::size_t viewer);
  [[nodiscard]] Summary summary();

 private:
  /// The files that an encoder sends only once, by name.
  struct OneTimeFiles {
    struct Master {
      std::string text{};
      std::vector<std::string> renditions{};
    };
    std::map<std::string, std::string, std::less<>> attachments{};
    std::map<std::string, Master, std::less<>> masters{};
  };
  struct Source {
    std::uint64_t node = 0;
    std::set<RsId> rings{};
    std::optional<Clock::time_point> lost_at{};  ///< When its last ring ended.
    std::shared_ptr<const StreamIndex> index{};
    Serial index_serial = 0;
    StreamState state{};
    Clock::time_point advanced_at{};  ///< When it last listed a segment, by this node's clock.
    double transit_seconds = 0;
    /// The files from before its ingest node restarted, for an encoder that has carried on.
    OneTimeFiles inherited{};
  };

  [[nodiscard]] Source& source_of(const ChunkFooter& footer, Clock::time_point now);
  [[nodiscard]] static OneTimeFiles one_time_files(const Source& source);
  [[nodiscard]] bool is_watched() const;
  [[nodiscard]] const Source* usable_source(std::uint64_t id, Clock::time_point now) const;
  [[nodiscard]] bool can_play(const Source& source, const IndexedFile* playlist);
  [[nodiscard]] bool is_working(const Source& source, Clock::time_point now);
  void choose_source(Clock::time_point now);
  [[nodiscard]] std::optional<std::string_view> master_text(const Source& source,
                                                            std::string_view name);
  [[nodiscard]] std::string first_playlist(const Source& source);
  [[nodiscard]] Result<File> find_playlist(const Source& source, std::string_view name);
  [[nodiscard]] bool names_playlist(std::string_view name) const;
  void forget_viewers(Clock::time_point now);

  std::mutex mutex_;
  EdgeFiles files_;
  std::map<std::uint64_t, Source> sources_;
  std::uint64_t current_ = 0;
  std::uint64_t previous_ = 0;  ///< The source that serves playlists which the current one lacks.
  std::uint64_t revision_ = 0;
  std::map<std::string, EdgePlaylist, std::less<>> playlists_;  ///< Only those requested.
  Clock::time_point names_expired_at_{};

  std::unordered_map<std::size_t, Clock::time_point> viewers_;
  Clock::time_point viewers_counted_at_{};
};

}  // namespace rs::internal
