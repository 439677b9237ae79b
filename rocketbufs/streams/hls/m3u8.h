#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"
#include "rocketnet/result.h"

// The syntax that media and master playlists share: lines, and the attributes of tags.

namespace rs::internal {

using rocketnet::Errc;
using rocketnet::fail;
using rocketnet::Result;
using rocketnet::internal::trim;

/// Whether `text` starts as a playlist does.
[[nodiscard]] bool looks_like_playlist(std::string_view text);

/// Passes each trimmed line to `read`, except comments and EXTM3U.
/// Errors: kInvalidArgument, and those of `read` with the line's number.
[[nodiscard]] rocketnet::Result<void> read_lines(
    std::string_view text, const std::function<rocketnet::Result<void>(std::string_view)>& read);

/// Returns the part of a tag before its colon.
[[nodiscard]] inline std::string_view tag_name(std::string_view tag) {
  return tag.substr(0, tag.find(':'));
}

/// Returns the value of an attribute, without its quotes, as a view into `tag`.
[[nodiscard]] std::optional<std::string_view> attribute(std::string_view tag,
                                                        std::string_view name);
/// These two change or remove an attribute. They return `tag` unchanged if it lacks the attribute.
[[nodiscard]] std::string with_attribute(std::string_view tag, std::string_view name,
                                         std::string_view value);
[[nodiscard]] std::string without_attribute(std::string_view tag, std::string_view name);

}  // namespace rs::internal
