#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/result.h"

// The master playlists of RFC 8216, as far as it takes to leave renditions out of one.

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
  std::string tag{};  ///< With an empty URI.
  std::string uri{};  ///< Empty if it has none.
  bool is_omitted = false;
};

using MasterPlaylist = std::vector<MasterLine>;

[[nodiscard]] bool is_master_playlist(std::string_view text);
/// Errors: kInvalidArgument.
[[nodiscard]] rocketnet::Result<MasterPlaylist> parse_master(std::string_view text);

/// Leaves out the lines that are omitted, and whatever refers to a group that is then empty.
/// Empty if nothing is left to play.
[[nodiscard]] std::string write_master(MasterPlaylist master);

}  // namespace rs::internal
