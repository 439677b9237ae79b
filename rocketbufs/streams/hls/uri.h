#pragma once

#include <string>
#include <string_view>
#include <vector>

// What the URIs in an encoder's playlist mean, and how they are written for viewers.

namespace rs::internal {

/// Where a playlist was uploaded.
struct PlaylistLocation {
  std::string stream{};
  std::string file{};
  std::string host{};  ///< The request's Host header.
  std::string port{};  ///< That the ingest node listens on.
};

/// A URI, read against its playlist's location.
struct Reference {
  /// The files of the stream that it may mean, the likeliest first. There are several if it has a
  /// base URL in front, since that hides where the file's own name begins.
  std::vector<std::string> files{};
  /// What viewers get if it is not one of those. It has no password, and names no ingest node.
  std::string public_uri{};
  bool is_inside = false;   ///< Its path lies in the stream, and so `files` has one name.
  bool is_foreign = false;  ///< It names another host, such as a CDN or a key server.
};

[[nodiscard]] Reference resolve(const PlaylistLocation& playlist, std::string_view uri);

/// The URI by which the playlist `from` names `file`, in the same stream.
[[nodiscard]] std::string relative_uri(std::string_view from, std::string_view file);

/// `tag` with the `public_uri` of each URL that it has in quotes.
[[nodiscard]] std::string with_public_urls(const PlaylistLocation& playlist, std::string_view tag);

/// The host and port of a URL. Empty for any other URI.
[[nodiscard]] std::string_view host_of(std::string_view uri);

}  // namespace rs::internal
