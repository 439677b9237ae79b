#include "streams/hls/uri.h"

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "streams/hls/paths.h"

namespace rs::internal {
namespace {

struct Url {
  std::string_view scheme;  ///< Includes the two slashes.
  std::string_view host;    ///< Includes the port.
  std::string_view rest;
  bool has_user;
};

/// Splits a URL. A colon alone makes none, since encoders put the time of day in names.
std::optional<Url> split_url(std::string_view uri) {
  const auto slashes = uri.find_first_of("/?#");
  if (slashes == std::string_view::npos || uri.substr(slashes, 2) != "//" ||
      (slashes > 0 && uri[slashes - 1] != ':')) {
    return std::nullopt;
  }
  const std::string_view after = uri.substr(slashes + 2);
  const std::string_view authority = after.substr(0, after.find_first_of("/?#"));
  const std::size_t host_start = authority.rfind('@') + 1;
  return Url{uri.substr(0, slashes + 2), authority.substr(host_start),
             after.substr(authority.size()), host_start > 0};
}

std::string without_default_port(std::string_view host) {
  if (host.ends_with(":80") || host.ends_with(":443")) host = host.substr(0, host.rfind(':'));
  return rocketnet::internal::folded(host);
}

std::string_view folder_of(std::string_view file) { return file.substr(0, file.rfind('/') + 1); }

std::string_view without_query(std::string_view uri) {
  return uri.substr(0, uri.find_first_of("?#"));
}

/// Whether a URL names this node, which may have several names. So one that leads into the stream
/// counts too, if it has a password or the node's own port.
bool names_ingest_node(const PlaylistLocation& playlist, const Url& url, bool is_inside) {
  const std::string host = without_default_port(url.host);
  return host == without_default_port(playlist.host) ||
         (is_inside && (url.has_user || host.ends_with(":" + playlist.port)));
}

void add_files_of_absolute_path(const PlaylistLocation& playlist, const std::string& path,
                                ResolvedUri& reference) {
  constexpr std::size_t kMaxFolders = 8;
  const std::string root = playlist.stream + "/";
  if (path.starts_with(root)) {
    reference.is_inside = true;
    return reference.files.push_back(path.substr(root.size()));
  }
  std::size_t slash = path.size();
  for (std::size_t folders = 0; folders <= kMaxFolders && slash != std::string::npos && slash > 0;
       ++folders) {
    slash = path.rfind('/', slash - 1);
    const std::string ending = path.substr(slash + 1);
    const std::string_view folder = folder_of(playlist.file);
    // A bare name at the stream's root may well be another rendition's.
    if (!folder.empty() && (folders > 0 || path.ends_with(root + ending))) {
      reference.files.push_back(ending);
    }
    reference.files.push_back(std::string(folder) + ending);
  }
  std::ranges::reverse(reference.files);
}

}  // namespace

ResolvedUri resolve(const PlaylistLocation& playlist, std::string_view uri) {
  ResolvedUri reference;
  const auto url = split_url(uri);
  if (!url && (uri.starts_with("data:") || uri.starts_with("urn:") || uri.starts_with("skd:"))) {
    return {.public_uri = std::string(uri), .is_foreign = true};
  }
  const std::string_view path = without_query(url ? url->rest : uri);
  if (url || path.starts_with('/')) {
    add_files_of_absolute_path(playlist, normalize_path(path, 0).value_or(""), reference);
  } else {
    const std::string root = playlist.stream + "/";
    const auto whole =
        normalize_path(std::string(root).append(folder_of(playlist.file)).append(path), 0);
    reference.is_inside = whole && whole->starts_with(root);
    if (reference.is_inside) reference.files.push_back(whole->substr(root.size()));
  }

  reference.is_foreign = url && !names_ingest_node(playlist, *url, reference.is_inside);
  if (reference.is_foreign) {
    reference.public_uri.append(url->scheme).append(url->host).append(url->rest);
  } else if (reference.is_inside) {
    reference.public_uri = relative_uri(playlist.file, reference.files.front());
    if (!url) reference.public_uri += uri.substr(path.size());  // A key server may need it.
  } else {
    reference.public_uri = url ? "/" + normalize_path(path, 0).value_or("") : std::string(uri);
  }
  return reference;
}

std::string relative_uri(std::string_view from, std::string_view file) {
  std::string uri;
  std::string_view folder = folder_of(from);
  for (; !file.starts_with(folder); folder = folder_of(folder.substr(0, folder.size() - 1))) {
    uri += "../";
  }
  return uri.append(file.substr(folder.size()));
}

std::string with_public_urls(const PlaylistLocation& playlist, std::string_view tag) {
  std::string text;
  while (true) {
    const auto opening = tag.find('"');
    if (opening == std::string_view::npos) return text.append(tag);
    text.append(tag.substr(0, opening + 1));
    tag.remove_prefix(opening + 1);
    const std::string_view value = tag.substr(0, tag.find_first_of("\"\n"));
    text.append(split_url(value) ? resolve(playlist, value).public_uri : std::string(value));
    text.append(tag.substr(value.size(), 1));
    tag.remove_prefix(std::min(tag.size(), value.size() + 1));
  }
}

std::string_view host_of(std::string_view uri) {
  const auto url = split_url(uri);
  return url ? url->host : "";
}

}  // namespace rs::internal
