#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/result.h"

// A parser and writer of RFC 8216 master playlists, sufficient to leave renditions out of one.

namespace rs::internal {

struct MasterLine {
  enum class Kind {
    kOther,
    kVariant,    ///< EXT-X-STREAM-INF, with the URI on the line after it.
    kTrickPlay,  ///< EXT-X-I-FRAME-STREAM-INF, or the like for images.
    kRendition,  ///< EXT-X-MEDIA.
    kSession,    ///< EXT-X-SESSION-KEY or EXT-X-SESSION-DATA, whose URI is not a playlist's.
  };

  Kind kind = Kind::kOther;
  std::string tag{};  ///< The tag, with its URI emptied.
  std::string uri{};  ///< Empty if it has none.
  bool is_omitted = false;
};

using MasterPlaylist = std::vector<MasterLine>;

[[nodiscard]] bool is_master_playlist(std::string_view text);
/// Parses a master playlist. Errors: kInvalidArgument.
[[nodiscard]] rocketnet::Result<MasterPlaylist> parse_master(std::string_view text);

/// Writes a master playlist without its omitted lines, or references to groups that are then empty.
/// Returns an empty string if nothing is left to play.
[[nodiscard]] std::string write_master(MasterPlaylist master);

}  // namespace rs::internal
