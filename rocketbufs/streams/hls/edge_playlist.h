#pragma once

#include <deque>
#include <optional>
#include <span>

#include "streams/hls/edge_files.h"
#include "streams/hls/playlist.h"
#include "streams/hls/reply_texts.h"

namespace rs::internal {

/// One media playlist as an edge's viewers get it, across every change of source.
///
/// It names only segments that are here, and its numbers only rise. It takes them from its first
/// source, so that edges agree. A later source that has the same segments follows on unnoticed, and
/// any other after a discontinuity. One thread at a time may use it.
class EdgePlaylist {
 public:
  struct Text {
    SharedText text{};  ///< Null if there is nothing to play.
    std::size_t hash = 0;
    bool is_incomplete = false;  ///< It is finished, but some of its segments are not here.
  };

  /// `offered` is the playlist in the index of a source. It is read again only if `revision` has
  /// changed, which must happen whenever that index or the files do.
  [[nodiscard]] Text serve(const IndexedFile& offered, const Index& index, std::uint64_t revision,
                           EdgeFiles& files);

 private:
  struct Item {
    Entry entry{};  ///< With the URIs that viewers get.
    Serial segment = 0;
    Serial playlist = 0;  ///< The source's, and the entry's number there.
    std::uint64_t source_number = 0;
  };
  /// A source's playlist. The entries from `first` up to `last` can be played here.
  struct Offer {
    Serial serial = 0;
    Playlist playlist{};
    std::vector<std::span<const Serial>> needs{};
    std::size_t first = 0;
    std::size_t last = 0;
  };

  [[nodiscard]] static std::optional<Offer> read(const IndexedFile& offered, const Index& index,
                                                 EdgeFiles& files);
  void update(Offer& offer, EdgeFiles& files);
  void switch_to(Offer& offer, EdgeFiles& files);
  [[nodiscard]] bool follow_on(const Offer& offer, EdgeFiles& files);
  [[nodiscard]] bool skip_missing(const Offer& offer, const EdgeFiles& files);
  void append(Offer& offer, std::size_t index, EdgeFiles& files);
  void drop_first(std::size_t count);

  std::optional<std::pair<Serial, std::uint64_t>> read_at_;  ///< Which playlist, and its revision.
  Text text_;
  bool is_incomplete_ = false;

  PlaylistHeader header_;
  std::deque<Item> items_;
  std::size_t window_ = 0;  ///< The most items that it has while some are an earlier source's.
  Clock::time_point last_arrived_at_{};

  Serial source_playlist_ = 0;
  bool owes_discontinuity_ = false;
  std::uint64_t next_source_number_ = 0;
  std::uint64_t source_discontinuities_ = 0;  ///< Before that number.
};

}  // namespace rs::internal
