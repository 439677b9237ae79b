#pragma once

#include <deque>
#include <optional>
#include <span>

#include "streams/hls/edge_files.h"
#include "streams/hls/playlist.h"
#include "streams/hls/web_server.h"

namespace rs::internal {

/// One media playlist as an edge serves it, across every change of source.
///
/// It lists only segments that are here, and its sequence numbers only rise. They come from its
/// first source, so that edges agree. A later source with the same segments continues seamlessly,
/// and any other after a discontinuity. One thread at a time may use it.
class EdgePlaylist {
 public:
  struct RenderedText {
    SharedText text{};  ///< Null if there is nothing to play.
    std::size_t hash = 0;
    bool is_incomplete = false;  ///< It is finished, but some of its segments are not here.
  };

  /// Returns the text to serve. `offered` is the playlist in a source's index. It is parsed again
  /// only if `revision` has changed, which must happen whenever that index or the files do.
  [[nodiscard]] RenderedText serve(const IndexedFile& offered, const StreamIndex& index,
                                   std::uint64_t revision, EdgeFiles& files);

 private:
  struct Item {
    PlaylistEntry entry{};  ///< It has the URIs that viewers get.
    Serial segment = 0;
    /// The source's playlist, in which the entry has the next field's number.
    Serial playlist = 0;
    std::uint64_t source_number = 0;
  };
  /// A source's playlist. The entries from `first` up to `last` can be played here.
  struct SourcePlaylist {
    Serial serial = 0;
    Playlist playlist{};
    std::vector<std::span<const Serial>> needs{};
    std::size_t first = 0;
    std::size_t last = 0;
  };

  [[nodiscard]] static std::optional<SourcePlaylist> read(const IndexedFile& offered,
                                                          const StreamIndex& index,
                                                          EdgeFiles& files);
  void update(SourcePlaylist& source, EdgeFiles& files);
  void switch_to(SourcePlaylist& source, EdgeFiles& files);
  [[nodiscard]] bool find_continuation(const SourcePlaylist& source, EdgeFiles& files);
  [[nodiscard]] bool skip_missing(const SourcePlaylist& source, const EdgeFiles& files);
  void append(SourcePlaylist& source, std::size_t index, EdgeFiles& files);
  void drop_first(std::size_t count);

  /// The playlist and revision last parsed.
  std::optional<std::pair<Serial, std::uint64_t>> read_at_;
  RenderedText text_;
  bool is_incomplete_ = false;

  PlaylistHeader header_;
  std::deque<Item> items_;
  std::size_t window_ = 0;  ///< The limit on items while some are an earlier source's.
  Clock::time_point last_arrived_at_{};

  Serial source_playlist_ = 0;
  bool owes_discontinuity_ = false;
  std::uint64_t next_source_number_ = 0;
  std::uint64_t source_discontinuities_ = 0;  ///< The count before that number.
};

}  // namespace rs::internal
