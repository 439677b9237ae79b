#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rocketnet/result.h"

// Streams and files are known by their canonical names: every byte but letters, digits and
// ._-~+=,@ is percent-encoded. So a name has one spelling, and needs no further escaping in a URL,
// a playlist, JSON, HTML or a log.

namespace rs::internal {

/// The argument of a URI that says which upload of a name is meant, by its serial in hex. It must
/// not be one that encoders use themselves, as they do "v".
inline constexpr const char* kVersionArgument = "upload";

/// For a path as it is requested, with its escapes.
inline constexpr std::size_t kMaxPathBytes = 2048;

/// The two parts of "/STREAM/FILE". The file may lie in folders.
struct Path {
  std::string_view stream;
  std::string_view file;
};

[[nodiscard]] std::string percent_encode(std::string_view name);
/// A `%` that starts no escape stands for itself, as encoders mean it.
[[nodiscard]] std::string percent_decode(std::string_view text);

/// The canonical names of `path`, joined by single slashes, with `.` and `..` applied. Nothing if
/// it has a zero byte, or if a `..` would remove one of the first `fixed_names`.
[[nodiscard]] std::optional<std::string> normalize_path(std::string_view path,
                                                        std::size_t fixed_names);

/// The result points into `path`, or into `storage` if that was not canonical. The file may be
/// empty. Errors: kInvalidArgument.
[[nodiscard]] rocketnet::Result<Path> split_path(std::string_view path, std::string& storage);

inline constexpr const char* kPlaylistType = "application/vnd.apple.mpegurl";

[[nodiscard]] bool has_playlist_name(std::string_view file);
[[nodiscard]] const char* content_type_of(std::string_view file);

}  // namespace rs::internal
