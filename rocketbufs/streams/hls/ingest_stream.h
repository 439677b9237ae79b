#pragma once

#include <map>
#include <optional>
#include <string>

#include "streams/hls/ingest_playlist.h"
#include "streams/hls/master_playlist.h"

namespace rs::internal {

/// One HLS stream at its ingest node, which turns uploads into chunks for the edges. One thread at
/// a time may use it.
class IngestStream {
 public:
  enum class Phase {
    kActive,
    kWithdrawn,  ///< Its encoder is long silent. Segments stay for those who have a playlist.
    kDormant,    ///< It has no rings, but keeps what a returning encoder will not send again.
    kOver,
  };

  IngestStream(IngestContext& context, const std::string& name);

  /// Returns the store, for `open`, `close` and `oldest_buffered`.
  [[nodiscard]] UploadStore& store() { return store_; }
  void append(PartialUpload& upload, Bytes bytes);
  /// Publishes a complete upload, which came to `location`. After an error it may be tried again.
  /// Errors: kInvalidArgument, kTooLarge, kLimit, kNoMemory.
  [[nodiscard]] Result<void> commit(PartialUpload& upload, PlaylistLocation location);
  /// Removes a file, or every file at once if the name is empty. Errors: kNotFound.
  [[nodiscard]] Result<void> remove(std::string_view file);
  /// Returns a media playlist as the encoder last sent it, for an encoder that appends to it.
  [[nodiscard]] std::optional<std::string> uploaded_playlist(std::string_view file) const;

  /// Applies timeouts, and warns of files that never come.
  void tick();
  /// Ends the phase `kWithdrawn` early, to make room for a live stream.
  void release_if_withdrawn();

  [[nodiscard]] Phase phase() const;
  [[nodiscard]] bool is_stalled() const { return is_silent_ && !has_ended(); }
  /// Returns the bit rate, or 0 unless segments are coming.
  [[nodiscard]] double bits_per_second() const;
  /// Returns roughly how much memory it holds while it is dormant.
  [[nodiscard]] std::size_t dormant_bytes() const;

 private:
  struct MediaState {
    IngestPlaylist playlist;

    std::string warning{};  ///< The last warning that was logged.
  };
  struct MasterState {
    Serial serial = 0;
    MasterPlaylist lines{};
    std::vector<ResolvedUri> references{};  ///< One for each line.
    // The master playlist as edges get it, and the files that it needs.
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
  void record_progress(const IngestPlaylist& playlist, Clock::time_point now);
  void update_master(std::string_view name, MasterState& master, Clock::time_point now);
  [[nodiscard]] std::string build_index() const;
  [[nodiscard]] StreamState state(Clock::time_point now) const;

  [[nodiscard]] bool is_obsolete(const IngestPlaylist& playlist) const;
  [[nodiscard]] bool has_fallen_behind(const IngestPlaylist& playlist) const;
  [[nodiscard]] bool has_ended() const;
  [[nodiscard]] std::uint64_t target_seconds() const;
  [[nodiscard]] Duration longest_pause() const;

  const std::string name_;
  const IngestOptions& options_;
  UploadStore store_;
  std::map<std::string, MediaState, std::less<>> media_;
  std::map<std::string, MasterState, std::less<>> masters_;

  Clock::time_point last_upload_{};
  Clock::time_point advanced_at_{};       ///< When any playlist last gained a segment.
  Clock::time_point live_advanced_at_{};  ///< The same, for playlists that had not ended.
  Clock::time_point steady_since_{};      ///< When the first segment after the last stall came.
  std::uint64_t steady_since_us_ = 0;
  bool is_silent_ = false;
  bool is_withdrawn_ = false;
  bool has_changed_ = false;  ///< Whether anything changed since the last index was sent.
  bool has_warned_ = false;   ///< Whether the failure to send an index has been logged.
};

}  // namespace rs::internal
