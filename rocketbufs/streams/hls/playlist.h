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

/// The limit on a playlist's entries. Of a longer one, the last are kept.
inline constexpr std::size_t kMaxPlaylistEntries = 4096;

/// A part of a file, as EXT-X-BYTERANGE gives it.
struct SubRange {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  [[nodiscard]] std::uint64_t end() const { return offset + bytes; }
  bool operator==(const SubRange&) const = default;
};

/// An EXT-X-KEY whose method is not NONE.
struct EncryptionKey {
  std::string tag{};  ///< The tag, with its URI emptied.
  std::string uri{};
  std::string format{};

  bool operator==(const EncryptionKey&) const = default;
};

/// An EXT-X-MAP.
struct InitSection {
  std::string uri{};
  std::optional<SubRange> range{};
  /// The keys in force at the tag, which may not be the segment's.
  std::vector<EncryptionKey> keys{};

  bool operator==(const InitSection&) const = default;
};

enum class UriRole { kSegment, kInitSection, kKey };

struct PlaylistEntry {
  std::string uri{};
  std::optional<SubRange> range{};
  std::string tags{};  ///< Its other lines, such as EXTINF. Here and below, each ends in a newline.
  std::vector<EncryptionKey> keys{};
  std::optional<InitSection> init{};
  /// Its sequence number in the playlist that it was read from. A key with no IV uses this as one.
  std::uint64_t number = 0;
  double seconds = 0;
  /// Its time since 1970, from its own EXT-X-PROGRAM-DATE-TIME or counted on from an earlier one.
  std::optional<double> date_seconds{};
  bool has_date_tag = false;
  bool discontinuity = false;
  bool is_gap = false;  ///< It has EXT-X-GAP, and so no file.

  /// Calls `visit(UriRole, std::string&)` for each URI, the segment's first.
  template <class Visit>
  void for_each_uri(Visit visit) {
    visit(UriRole::kSegment, uri);
    for (EncryptionKey& key : keys) visit(UriRole::kKey, key.uri);
    if (!init) return;
    visit(UriRole::kInitSection, init->uri);
    for (EncryptionKey& key : init->keys) visit(UriRole::kKey, key.uri);
  }
};

enum class PlaylistType { kLive, kEvent, kVod };

/// The tags that describe a media playlist as a whole.
struct PlaylistHeader {
  std::uint64_t version = 0;  ///< 0 if the playlist gives none.
  std::string tags{};         ///< The header tags that have no field here.
  std::string date_ranges{};  ///< EXT-X-DATERANGE tags, whose position does not matter.
  PlaylistType type = PlaylistType::kLive;
  std::uint64_t target_seconds = 0;
  std::uint64_t sequence = 0;  ///< The first entry's number.
  std::uint64_t discontinuity_sequence = 0;
  bool has_only_iframes = false;
  bool has_ended = false;
};

struct Playlist {
  PlaylistHeader header{};
  std::vector<PlaylistEntry> entries{};
  bool was_trimmed = false;  ///< It had more than `kMaxPlaylistEntries`.

  /// Returns the number after the last entry's.
  [[nodiscard]] std::uint64_t end() const { return header.sequence + entries.size(); }
};

/// Parses a media playlist. Low-latency parts and hints are dropped, as whole segments follow them.
/// Errors: kInvalidArgument.
[[nodiscard]] rocketnet::Result<Playlist> parse_playlist(std::string_view text);

/// Whether `later` may follow `earlier`. No tag ends an EXT-X-MAP, so it cannot be dropped.
[[nodiscard]] inline bool can_follow(const PlaylistEntry& earlier, const PlaylistEntry& later) {
  return later.init || !earlier.init;
}

[[nodiscard]] std::string write_playlist(const PlaylistHeader& header,
                                         const std::vector<const PlaylistEntry*>& entries);

}  // namespace rs::internal
