#pragma once

#include <map>
#include <optional>
#include <string>

#include "streams/hls/master.h"
#include "streams/hls/timeline.h"

namespace rs::internal {

/// One HLS stream at its ingest node: it turns uploads into what edges are offered.
/// One thread at a time may use it.
class IngestStream {
 public:
  enum class Phase {
    kActive,
    kWithdrawn,  ///< Its encoder is long silent. Segments stay for those who have a playlist.
    kDormant,    ///< It has no rings, but keeps what a returning encoder will not send again.
    kOver,
  };

  IngestStream(IngestContext& context, const std::string& name);

  /// For `open`, `close` and `oldest_buffered`.
  [[nodiscard]] UploadStore& store() { return store_; }
  void append(PartialUpload& upload, Bytes bytes);
  /// Publishes the whole upload, which came to `location`. After an error it may be tried again.
  /// Errors: kInvalidArgument, kTooLarge, kLimit, kNoMemory.
  [[nodiscard]] Result<void> commit(PartialUpload& upload, PlaylistLocation location);
  /// With no name, removes every file at once. Errors: kNotFound.
  [[nodiscard]] Result<void> remove(std::string_view file);
  /// A media playlist as the encoder last sent it, for one that appends to it.
  [[nodiscard]] std::optional<std::string> uploaded_playlist(std::string_view file) const;

  /// Does what time alone brings about, and warns of what never comes.
  void tick();
  /// Ends the phase `kWithdrawn` early, to make room for a live stream.
  void release_if_withdrawn();

  [[nodiscard]] Phase phase() const;
  [[nodiscard]] bool is_stalled() const { return is_silent_ && !has_ended(); }
  /// 0 unless segments are coming.
  [[nodiscard]] double bits_per_second() const;
  /// Roughly what it holds while it is dormant.
  [[nodiscard]] std::size_t dormant_bytes() const;

 private:
  struct Media {
    Timeline timeline;

    std::string warning{};  ///< The last that was logged.
  };
  struct Master {
    Serial serial = 0;
    MasterPlaylist lines{};
    std::vector<Reference> references{};  ///< For each line.
    // As it is offered.
    std::string text{};
    std::vector<Serial> renditions{};
    std::vector<SharedUpload> attachments{};
  };

  [[nodiscard]] Result<void> accept_media(std::string_view text, PlaylistLocation location);
  [[nodiscard]] Result<void> accept_master(std::string_view text, const PlaylistLocation& location);
  [[nodiscard]] Result<void> make_room_for_playlist(const std::string& name);
  [[nodiscard]] Result<void> update(Clock::time_point now);
  void update_or_warn(Clock::time_point now);
  void advance(Clock::time_point now);
  void note_progress(const Timeline& timeline, Clock::time_point now);
  void update_master(std::string_view name, Master& master, Clock::time_point now);
  [[nodiscard]] std::string build_index() const;
  [[nodiscard]] StreamState state(Clock::time_point now) const;

  [[nodiscard]] bool is_obsolete(const Timeline& timeline) const;
  [[nodiscard]] bool has_fallen_behind(const Timeline& timeline) const;
  [[nodiscard]] bool has_ended() const;
  [[nodiscard]] std::uint64_t target_seconds() const;
  [[nodiscard]] Duration longest_pause() const;

  const std::string name_;
  const IngestOptions& options_;
  UploadStore store_;
  std::map<std::string, Media, std::less<>> media_;
  std::map<std::string, Master, std::less<>> masters_;

  Clock::time_point last_upload_{};
  Clock::time_point advanced_at_{};       ///< When any playlist last gained a segment.
  Clock::time_point live_advanced_at_{};  ///< The same, of those that had not ended.
  Clock::time_point steady_since_{};      ///< The first segment after the last stall.
  std::uint64_t steady_since_us_ = 0;
  bool is_silent_ = false;
  bool is_withdrawn_ = false;
  bool has_changed_ = false;  ///< Since the last index that was sent.
  bool has_warned_ = false;   ///< That an index cannot be sent.
};

}  // namespace rs::internal
