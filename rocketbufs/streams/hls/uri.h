#pragma once

#include <string>
#include <string_view>
#include <vector>

// The resolution of the URIs in an encoder's playlist, and their rewriting for viewers.

namespace rs::internal {

/// Where a playlist was uploaded.
struct PlaylistLocation {
  std::string stream{};
  std::string file{};
  std::string host{};  ///< The request's Host header.
  std::string port{};  ///< The port that the ingest node listens on.
};

/// A URI, resolved against its playlist's location.
struct ResolvedUri {
  /// The files of the stream that it may mean, the likeliest first. There are several if it has a
  /// base URL in front, since that hides where the file's own name begins.
  std::vector<std::string> files{};
  /// The URI for viewers if it is none of those. It has no password, and names no ingest node.
  std::string public_uri{};
  bool is_inside = false;   ///< Its path lies in the stream, and so `files` has one name.
  bool is_foreign = false;  ///< It names another host, such as a CDN or a key server.
};

[[nodiscard]] ResolvedUri resolve(const PlaylistLocation& playlist, std::string_view uri);

/// Returns the URI by which the playlist `from` names `file`, in the same stream.
[[nodiscard]] std::string relative_uri(std::string_view from, std::string_view file);

/// Returns `tag` with each quoted URL replaced by its `public_uri`.
[[nodiscard]] std::string with_public_urls(const PlaylistLocation& playlist, std::string_view tag);

/// Returns the host and port of a URL, or an empty string for any other URI.
[[nodiscard]] std::string_view host_of(std::string_view uri);

}  // namespace rs::internal
