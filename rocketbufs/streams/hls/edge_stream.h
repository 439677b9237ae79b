#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>

#include "streams/hls/edge_playlist.h"

namespace rs::internal {

/// A chunk that has arrived, with private copies of all but its segment.
struct Arrival {
  RsChunk chunk{};  ///< Cut down to the segment, if it has one.
  Footer footer{};
  std::string name{};                    ///< Of the segment.
  std::shared_ptr<const Index> index{};  ///< If it has none.

  /// Errors: kProtocol (the stream is not HLS), kNotFound (the chunk was overwritten).
  [[nodiscard]] static Result<Arrival> read(const RsManager& manager, const RsChunk& chunk);
};

/// One HLS stream at an edge, which several ingest nodes may offer. It is served from one of them,
/// for as long as that one works. Any thread may use it.
class EdgeStream {
 public:
  /// What to serve: a segment, or else a playlist.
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
    bool is_offered =
        false;  ///< If not, the edge only holds segments for the last viewers, or nothing.
    bool is_held = false;  ///< If not, it only remembers the stream, in case that returns.
  };

  EdgeStream(const RsManager& manager, HotCache& cache) : files_(manager, cache) {}

  void add(Arrival arrival);
  /// The ring's memory must still be there.
  void end_ring(RsId ring);
  /// Lets go of what is old. Returns whether anything is left that is worth remembering.
  [[nodiscard]] bool tick(Clock::time_point now);

  /// `version` is the request's `kVersionArgument`, if it has one.
  /// Errors: kNotFound; kLost (a finished playlist lacks segments).
  [[nodiscard]] Result<File> find(std::string_view name, std::string_view version);
  /// `viewer` is a hash of who has asked for a playlist.
  void note_viewer(std::size_t viewer);
  [[nodiscard]] Summary summary();

 private:
  /// What an encoder sends only once, by name.
  struct SentOnce {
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
    std::optional<Clock::time_point> lost_at{};  ///< When the last of those ended.
    std::shared_ptr<const Index> index{};
    Serial index_serial = 0;
    StreamState state{};
    Clock::time_point advanced_at{};  ///< When it last listed a segment, by this node's clock.
    double transit_seconds = 0;
    /// From before its ingest node restarted, for an encoder that has carried on.
    SentOnce inherited{};
  };

  [[nodiscard]] Source& source_of(const Footer& footer, Clock::time_point now);
  [[nodiscard]] static SentOnce sent_once(const Source& source);
  [[nodiscard]] bool is_watched() const;
  [[nodiscard]] const Source* offering(std::uint64_t id, Clock::time_point now) const;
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
  std::uint64_t previous_ = 0;  ///< It serves the playlists that the current one does not have yet.
  std::uint64_t revision_ = 0;
  std::map<std::string, EdgePlaylist, std::less<>>
      playlists_;  ///< Those that viewers have asked for.
  Clock::time_point names_expired_at_{};

  std::unordered_map<std::size_t, Clock::time_point> viewers_;
  Clock::time_point viewers_counted_at_{};
};

}  // namespace rs::internal
