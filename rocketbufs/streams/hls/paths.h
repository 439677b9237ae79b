#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rocketnet/result.h"

// The canonical names of streams and files, in which every byte but letters, digits and ._-~+=,@ is
// percent-encoded. So a name has one spelling, and needs no further escaping in a URL, a playlist,
// JSON, HTML or a log.

namespace rs::internal {

/// The query argument that selects one upload of a name, by its serial in hex. It must not be one
/// that encoders use themselves, as they do "v".
inline constexpr const char* kVersionArgument = "upload";

/// The limit on a requested path, with its escapes.
inline constexpr std::size_t kMaxPathBytes = 2048;

/// The two parts of "/STREAM/FILE". The file may lie in folders.
struct StreamPath {
  std::string_view stream;
  std::string_view file;
};

[[nodiscard]] std::string percent_encode(std::string_view name);
/// Undoes escapes. A `%` that starts no escape stands for itself, as encoders intend.
[[nodiscard]] std::string percent_decode(std::string_view text);

/// Returns the canonical names of `path`, joined by single slashes, with `.` and `..` applied.
/// Fails if it has a zero byte, or if a `..` would remove one of the first `fixed_names`.
[[nodiscard]] std::optional<std::string> normalize_path(std::string_view path,
                                                        std::size_t fixed_names);

/// Splits a request's path. The result points into `path`, or into `storage` if `path` was not
/// canonical. The file may be empty. Errors: kInvalidArgument.
[[nodiscard]] rocketnet::Result<StreamPath> split_path(std::string_view path, std::string& storage);

inline constexpr const char* kPlaylistType = "application/vnd.apple.mpegurl";

[[nodiscard]] bool has_playlist_name(std::string_view file);
[[nodiscard]] const char* content_type_of(std::string_view file);

}  // namespace rs::internal
