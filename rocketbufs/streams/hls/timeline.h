#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "streams/hls/index.h"
#include "streams/hls/playlist.h"
#include "streams/notes.h"

namespace rs::internal {

/// The latest whole upload of a name that is not a playlist's.
struct Upload {
  Serial serial = 0;
  std::uint64_t begun = 0;  ///< Its place in the order in which requests began.
  std::size_t bytes = 0;
  Clock::time_point came_at{};
  /// A copy of a small one, until it proves to be a segment.
  std::optional<std::string> copy{};
  bool replaced_another = false;
  bool is_attachment = false;
  bool was_listed = false;
};

/// What an encoder has uploaded, and is uploading.
struct Uploads {
  std::map<std::string, Upload, std::less<>> whole{};
  std::multimap<std::string, std::uint64_t, std::less<>> under_way{};  ///< With when each began.

  /// Null if there is none, or a newer one is under way.
  [[nodiscard]] const Upload* latest(std::string_view name) const;
};

/// One media playlist as viewers get it, made from the encoder's.
///
/// An encoder's playlist may arrive before its segments, name one that never arrives, or start
/// again from 0 with the same names. This one only ever gains whole segments and loses its oldest,
/// and it marks each break as a discontinuity, so a player carries on.
class Timeline {
 public:
  /// `least_kept` is how many segments it holds on to, if the encoder lists fewer.
  Timeline(std::string name, std::size_t least_kept)
      : name_(std::move(name)), least_kept_(least_kept) {}

  /// Takes the encoder's playlist, for `advance` to act on.
  void accept(Playlist playlist, Clock::time_point now);
  /// Lists what has arrived, and forgets what is gone. If the ring `is_tight`, the oldest segments
  /// are about to go, and are not shown. Returns whether viewers would see a change.
  bool advance(const Uploads& uploads, Clock::time_point now, bool is_tight);
  /// Lets go of every segment, until the encoder names new ones. Returns whether that is a change.
  bool retire();
  /// A file that the encoder named long ago and has not sent, or else nothing.
  [[nodiscard]] std::string_view overdue(const Uploads& uploads, Clock::time_point now) const;

  /// Adds the segments that it holds on to, and the init segments and keys that it names.
  void collect_needs(std::set<Serial>& segments, std::set<std::string>& attachments) const;
  /// Appends nothing while it is empty.
  void append_to(std::string& index, Serial serial) const;

  [[nodiscard]] bool is_empty() const { return shown_from_ == first_number_ + listed_.size(); }
  [[nodiscard]] bool is_waiting() const { return !waiting_.empty(); }
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  [[nodiscard]] std::size_t kept() const { return std::max(least_kept_, window_ + 2); }
  [[nodiscard]] std::uint64_t target_seconds() const { return target_seconds_; }
  [[nodiscard]] double bits_per_second() const;

 private:
  struct Item {
    Entry entry{};
    std::string file{};
    std::string map_file{};
    std::string key_file{};
    std::uint64_t number = 0;  ///< The encoder's.
    Clock::time_point named_at{};
    // Once it is listed.
    Serial serial = 0;
    Serial map_serial = 0;  ///< These two are 0 if there is none here.
    Serial key_serial = 0;
    std::size_t bytes = 0;
  };

  struct Proposal {
    Playlist playlist{};
    Clock::time_point came_at{};
  };

  /// Where the encoder last started again. An upload between its two sides is either one that the
  /// old run left unlisted, or one of the new run's that was taken out of order.
  struct Seam {
    std::uint64_t old_until = 0;  ///< The old run left nothing unlisted below this number.
    std::uint64_t old_begun = 0;  ///< Its last listed upload.
    std::uint64_t new_begun = 0;  ///< The upload that showed the restart.

    [[nodiscard]] bool is_old(std::uint64_t number, std::uint64_t begun) const {
      return number < old_until ? begun <= old_begun : begun < new_begun;
    }
  };

  [[nodiscard]] Duration grace() const;
  void consider_proposal(const Uploads& uploads, Clock::time_point now);
  void restart(std::uint64_t number, std::uint64_t begun);
  [[nodiscard]] const Upload* arrived(const Item& item, const Uploads& uploads) const;
  void list_arrivals(const Uploads& uploads, Clock::time_point now);
  void list(Item item, const Upload& upload, const Uploads& uploads);
  void forget(std::size_t count);

  const std::string name_;
  const std::size_t least_kept_;

  // The encoder's side.
  std::optional<Proposal> proposal_;
  std::deque<Item> waiting_;
  std::uint64_t named_until_ = 0;  ///< It has named every number below this.
  std::optional<std::uint64_t> next_number_;
  Seam seam_;
  std::uint64_t last_begun_ = 0;
  // The latest. These are sent only once, so they stay when no segment does.
  std::string map_file_;
  std::string key_file_;
  bool has_restarted_ = false;
  bool is_broken_ = false;  ///< The next segment does not follow on from the last.
  bool encoder_ended_ = false;

  // The viewers' side.
  std::string header_;
  std::uint64_t target_seconds_ = 0;
  std::size_t window_ = 0;
  std::deque<Item> listed_;
  std::uint64_t first_number_ = 0;
  std::uint64_t shown_from_ = 0;
  std::uint64_t discontinuities_ = 0;  ///< Before `first_number_`.
  bool has_ended_ = false;
};

}  // namespace rs::internal
