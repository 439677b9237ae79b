#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "rocketnet/result.h"

// The syntax that media and master playlists share: lines, and the attributes of tags.

namespace rs::internal {

/// Whether `text` starts as a playlist does.
[[nodiscard]] bool looks_like_playlist(std::string_view text);

/// Gives `read` each line, trimmed, but for comments and EXTM3U. Errors: kInvalidArgument, and
/// those of `read` with the line's number.
[[nodiscard]] rocketnet::Result<void> read_lines(
    std::string_view text, const std::function<rocketnet::Result<void>(std::string_view)>& read);

/// The part of a tag before its colon.
[[nodiscard]] inline std::string_view tag_name(std::string_view tag) {
  return tag.substr(0, tag.find(':'));
}

/// The value of an attribute, without its quotes, as a part of `tag`.
[[nodiscard]] std::optional<std::string_view> attribute(std::string_view tag,
                                                        std::string_view name);
/// These two return `tag` as it is if it lacks the attribute.
[[nodiscard]] std::string with_attribute(std::string_view tag, std::string_view name,
                                         std::string_view value);
[[nodiscard]] std::string without_attribute(std::string_view tag, std::string_view name);

}  // namespace rs::internal
