#pragma once

#include <deque>
#include <string>

#include "streams/hls/entry_queue.h"

namespace rs::internal {

/// One media playlist as an ingest node offers it to edges, made from the encoder's.
///
/// It only gains whole segments and loses its oldest, so a player carries on whatever the encoder
/// does. A segment that has left it is kept for its own duration and that of the longest playlist,
/// as RFC 8216 asks in section 6.2.2. One thread at a time may use it.
class IngestPlaylist {
 public:
  /// `least_kept` is how many segments it keeps, even if they have expired.
  IngestPlaylist(Serial serial, std::size_t least_kept)
      : serial_(serial), least_kept_(least_kept) {}

  /// Takes the encoder's playlist, for `advance` to act on.
  void accept(Playlist playlist, std::string text, PlaylistLocation location,
              Clock::time_point now);
  /// Lists what has arrived, and drops what has expired. Returns whether viewers see a change.
  bool advance(UploadStore& store, Clock::time_point now);
  /// Hides every segment, until the encoder names new ones.
  void withdraw(Clock::time_point now);
  /// Drops the hidden segments before they expire.
  void drop_hidden();

  /// Appends the playlist to an index, if it `is_offered`.
  void append_to(std::string& index, std::string_view name) const;
  /// Returns a warning for the operator, or an empty string.
  [[nodiscard]] std::string warning(const UploadStore& store, Clock::time_point now) const;

  /// Whether viewers get an answer: the playlist, or why it is incomplete.
  [[nodiscard]] bool is_offered() const;
  [[nodiscard]] bool is_withdrawn() const { return is_withdrawn_; }
  [[nodiscard]] bool is_waiting() const { return queue_.is_waiting(); }
  [[nodiscard]] bool has_ended() const { return queue_.has_ended(); }
  /// Whether the encoder's playlist promises more.
  [[nodiscard]] bool is_live() const { return !queue_.header().has_ended; }
  [[nodiscard]] bool holds_segments() const { return !items_.empty(); }
  /// Returns the encoder's own playlist.
  [[nodiscard]] const std::string& uploaded_text() const { return queue_.text(); }
  [[nodiscard]] Serial serial() const { return serial_; }
  /// Returns when it last gained a segment.
  [[nodiscard]] Clock::time_point advanced_at() const { return advanced_at_; }
  [[nodiscard]] std::size_t expected_segments() const;
  [[nodiscard]] std::uint64_t target_seconds() const { return queue_.header().target_seconds; }
  [[nodiscard]] double longest_seconds() const { return longest_seconds_; }
  [[nodiscard]] double bits_per_second() const;

 private:
  struct Item : ReadyEntry {
    Clock::time_point expires_at{};  ///< Set once it is hidden.
  };

  [[nodiscard]] bool is_incomplete() const;
  [[nodiscard]] std::size_t shown() const { return items_.size() - hidden_; }
  void list(ReadyEntry ready, Clock::time_point now);
  bool replace_placeholders(UploadStore& store);
  void drop_lost(const UploadStore& store, Clock::time_point now);
  void hide_first(std::size_t count, Clock::time_point now);

  const Serial serial_;
  const std::size_t least_kept_;
  EntryQueue queue_;

  std::deque<Item> items_;
  std::size_t hidden_ = 0;  ///< The number of leading items that have left the playlist.
  std::optional<std::uint64_t> sequence_;  ///< The number of the first item that is shown.
  std::uint64_t discontinuity_sequence_ = 0;
  /// The last item's keys and init segment. They are sent only once, so they outlast segments.
  std::vector<SharedUpload> attachments_;
  std::size_t window_limit_ = kMaxPlaylistEntries;
  double longest_seconds_ = 0;
  Clock::time_point advanced_at_{};
  bool shows_whole_run_ = true;
  bool has_lost_segments_ = false;  ///< Whether this run lost segments for lack of room.
  bool showed_end_ = false;
  bool is_withdrawn_ = false;
};

}  // namespace rs::internal
