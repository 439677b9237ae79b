#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "streams/hls/upload_store.h"

namespace rs::internal {

/// A playlist entry whose files have arrived. Its URIs are those for viewers.
struct ReadyEntry {
  PlaylistEntry entry{};
  /// The file for each of its URIs, or null for one that is served from elsewhere.
  std::vector<SharedUpload> files{};
  std::uint64_t bytes = 0;
  bool starts_run = false;  ///< Whether it is the first since the encoder restarted.
};

/// The reader of an encoder's successive uploads of one media playlist. It yields each new entry
/// once, in order, when its files have arrived.
///
/// Encoders await no replies, so their playlists and segments arrive in any order. One may name a
/// file that never comes, or start again from 0 with the same names. Each break is marked as a
/// discontinuity. One thread at a time may use it.
class EntryQueue {
 public:
  /// Takes an upload of the playlist, for `take_ready` to act on.
  void accept(Playlist playlist, std::string text, PlaylistLocation location,
              Clock::time_point now);
  [[nodiscard]] std::vector<ReadyEntry> take_ready(UploadStore& store, Clock::time_point now);
  /// Stops waiting for all the files that have been named.
  void clear();

  /// The uploaded text and the header of the latest playlist that had something new.
  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] const PlaylistHeader& header() const { return header_; }
  /// Returns the most entries that one playlist has had.
  [[nodiscard]] std::size_t window() const { return window_; }
  /// Whether the run's first playlist was already finished. It is then of no use in part, and so
  /// no entry is skipped.
  [[nodiscard]] bool is_recording() const { return is_recording_; }
  /// Whether a recording is too long, or lacks a file that is no longer awaited.
  [[nodiscard]] bool is_incomplete() const { return is_incomplete_; }
  /// Whether the encoder has ended, and no entry is still awaited.
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  [[nodiscard]] bool is_waiting() const { return pending_playlist_ || !waiting_.empty(); }
  /// Returns the name of a file that the encoder listed long ago and has not sent, if any.
  [[nodiscard]] std::string overdue(const UploadStore& store, Clock::time_point now) const;

 private:
  struct PendingEntry {
    PlaylistEntry entry{};
    ResolvedUri segment{};
    Clock::time_point named_at{};
  };
  struct PendingPlaylist {
    Playlist playlist{};
    std::string text{};
    Clock::time_point arrived_at{};
  };
  /// An entry of the latest playlist that has a byte range.
  struct NamedRange {
    std::string uri{};
    SubRange range{};
    std::uint64_t number = 0;
  };
  /// The point at which the encoder last restarted. An upload between its two sides is either one
  /// that the old run left unlisted, or one of the new run's that was taken out of order.
  struct RestartPoint {
    std::uint64_t old_until = 0;        ///< The old run left nothing unlisted below this number.
    std::uint64_t old_start_order = 0;  ///< The start order of its last listed upload.
    std::uint64_t new_start_order = 0;  ///< That of the upload that showed the restart.

    [[nodiscard]] bool is_old(std::uint64_t number, std::uint64_t start_order) const {
      return number < old_until ? start_order <= old_start_order : start_order < new_start_order;
    }
  };

  /// Numbers that a playlist passed over. The playlists that it overtook may still name them.
  struct Jump {
    std::uint64_t from = 0;
    std::uint64_t until = 0;
    Clock::time_point at{};
  };

  [[nodiscard]] Duration grace() const;
  void note_jump(std::uint64_t from, std::uint64_t until);
  [[nodiscard]] bool has_just_jumped() const;
  void renumber_ranges(Playlist& playlist) const;
  void detect_restart(const Playlist& playlist, const UploadStore& store);
  void restart(std::uint64_t number, std::uint64_t start_order);
  void apply_pending_playlist(const UploadStore& store, Clock::time_point now);
  [[nodiscard]] bool is_awaited(const PendingEntry& item, const UploadStore& store,
                                Clock::time_point now) const;
  [[nodiscard]] bool is_external(const PendingEntry& item, const UploadStore& store,
                                 Clock::time_point now) const;
  [[nodiscard]] std::optional<ReadyEntry> try_ready(const PendingEntry& item, UploadStore& store,
                                                    Clock::time_point now);
  [[nodiscard]] bool attach(const PendingEntry& item, bool is_uploaded, UploadStore& store,
                            Clock::time_point now, ReadyEntry& ready) const;
  void record_taken(ReadyEntry& ready);

  PlaylistLocation location_;
  PlaylistHeader header_;
  std::string text_;
  std::size_t window_ = 0;
  std::optional<PendingPlaylist> pending_playlist_;
  std::deque<PendingEntry> waiting_;
  std::vector<NamedRange> named_ranges_;
  std::uint64_t named_until_ = 0;  ///< The encoder has named every number below this.
  std::optional<std::uint64_t> next_number_;
  std::deque<std::uint64_t> skipped_;  ///< The last few numbers that were given up.
  RestartPoint restart_point_;
  Jump jump_;
  std::uint64_t last_start_order_ = 0;
  std::optional<Clock::time_point> run_started_at_;
  std::string base_host_;  ///< The other host, if any, under which uploaded segments are named.
  bool has_taken_any_ = false;
  bool has_restarted_ = false;
  bool starts_run_ = false;
  bool interrupts_live_run_ = false;
  bool is_recording_ = false;
  bool is_incomplete_ = false;
  bool was_trimmed_ = false;
  bool has_ended_ = false;
};

}  // namespace rs::internal
