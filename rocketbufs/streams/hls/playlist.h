#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/result.h"

// The media playlists of RFC 8216. Each entry holds all that the tags before it say of its segment,
// so that any run of entries, from any playlists, can be written out with the same meaning.

namespace rs::internal {

/// Of a longer playlist, the last entries are kept.
inline constexpr std::size_t kMaxPlaylistEntries = 4096;

/// A part of a file, as EXT-X-BYTERANGE gives it.
struct SubRange {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  [[nodiscard]] std::uint64_t end() const { return offset + bytes; }
  bool operator==(const SubRange&) const = default;
};

/// An EXT-X-KEY whose method is not NONE.
struct Key {
  std::string tag{};  ///< With an empty URI.
  std::string uri{};
  std::string format{};

  bool operator==(const Key&) const = default;
};

/// An EXT-X-MAP.
struct InitSection {
  std::string uri{};
  std::optional<SubRange> range{};
  std::vector<Key> keys{};  ///< Those in force at the tag, which may not be the segment's.

  bool operator==(const InitSection&) const = default;
};

enum class UriRole { kSegment, kInitSection, kKey };

struct Entry {
  std::string uri{};
  std::optional<SubRange> range{};
  std::string tags{};  ///< Its other lines, such as EXTINF. Here and below, each ends in a newline.
  std::vector<Key> keys{};
  std::optional<InitSection> init{};
  /// In the playlist that it was read from. A key with no IV takes this for one.
  std::uint64_t number = 0;
  double seconds = 0;
  /// Since 1970, from its own EXT-X-PROGRAM-DATE-TIME or counted on from an earlier one.
  std::optional<double> date_seconds{};
  bool has_date_tag = false;
  bool discontinuity = false;
  bool is_gap = false;  ///< It has EXT-X-GAP, and so no file.

  /// Calls `visit(UriRole, std::string&)` for each URI, the segment's first.
  template <class Visit>
  void for_each_uri(Visit visit) {
    visit(UriRole::kSegment, uri);
    for (Key& key : keys) visit(UriRole::kKey, key.uri);
    if (!init) return;
    visit(UriRole::kInitSection, init->uri);
    for (Key& key : init->keys) visit(UriRole::kKey, key.uri);
  }
};

enum class PlaylistType { kLive, kEvent, kVod };

/// What a media playlist says of itself.
struct PlaylistHeader {
  std::uint64_t version = 0;  ///< 0 if it gives none.
  std::string tags{};         ///< Those about the whole that have no field here.
  std::string date_ranges{};  ///< They are placed by their dates, and not by where they stand.
  PlaylistType type = PlaylistType::kLive;
  std::uint64_t target_seconds = 0;
  std::uint64_t sequence = 0;  ///< The first entry's number.
  std::uint64_t discontinuity_sequence = 0;
  bool has_only_iframes = false;
  bool has_ended = false;
};

struct Playlist {
  PlaylistHeader header{};
  std::vector<Entry> entries{};
  bool was_trimmed = false;  ///< It had more than `kMaxPlaylistEntries`.

  /// The number after the last entry's.
  [[nodiscard]] std::uint64_t end() const { return header.sequence + entries.size(); }
};

/// Low-latency parts and hints are left out, as the whole segments follow them.
/// Errors: kInvalidArgument.
[[nodiscard]] rocketnet::Result<Playlist> parse_playlist(std::string_view text);

/// No tag ends an EXT-X-MAP, so an entry that has none cannot follow one that has.
[[nodiscard]] inline bool can_follow(const Entry& earlier, const Entry& later) {
  return later.init || !earlier.init;
}

[[nodiscard]] std::string write_playlist(const PlaylistHeader& header,
                                         const std::vector<const Entry*>& entries);

}  // namespace rs::internal
