#include "streams/hls/paths.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

#include "base/text.h"
#include "rocketbufs/streams.h"

namespace rs::internal {
namespace {

bool is_plain(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
         std::string_view("._-~+=,@").find(c) != std::string_view::npos;
}

/// Whether a path is already canonical. Nearly every one is, and then needs no copy.
bool is_plain_path(std::string_view path) {
  char before = '/';
  for (const char c : path) {
    if (before == '/' ? c == '.' || !is_plain(c) : c != '/' && !is_plain(c)) return false;
    before = c;
  }
  return before != '/';
}

}  // namespace

std::string percent_encode(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string text;
  for (const char c : name) {
    const auto byte = static_cast<unsigned char>(c);
    if (is_plain(c)) {
      text += c;
    } else {
      text += {'%', kDigits[byte >> 4], kDigits[byte & 15]};
    }
  }
  return text;
}

std::string percent_decode(std::string_view text) {
  std::string name;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char* const digits = text.data() + i + 1;
    unsigned char byte = 0;
    const bool is_escape = text[i] == '%' && i + 2 < text.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    name += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 2;
  }
  return name;
}

std::optional<std::string> normalize_path(std::string_view path, std::size_t fixed_names) {
  if (is_plain_path(path)) return std::string(path);
  // Escapes are undone first, so that none can hide a slash or a dot.
  const std::string decoded = percent_decode(path);
  if (decoded.find('\0') != std::string::npos) return std::nullopt;
  std::vector<std::string_view> names;
  for (std::string_view rest = decoded; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find('/'));
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
    if (name == "..") {
      if (names.size() <= fixed_names) return std::nullopt;
      names.pop_back();
    } else if (!name.empty() && name != ".") {
      names.push_back(name);
    }
  }
  std::string joined;
  for (const std::string_view name : names) {
    joined.append(joined.empty() ? "" : "/").append(percent_encode(name));
  }
  return joined;
}

Result<StreamPath> split_path(std::string_view path, std::string& storage) {
  using rocketnet::fail;
  if (path.size() > kMaxPathBytes) {
    return fail(Errc::kInvalidArgument, "the path is longer than 2,048 bytes; shorten the names");
  }
  std::string_view names = path.starts_with('/') ? path.substr(1) : "";
  if (!is_plain_path(names)) names = storage = normalize_path(names, 1).value_or("");
  if (names.empty()) {
    return fail(Errc::kInvalidArgument,
                "use a path such as /STREAM/index.m3u8, with no %00, and no .. that leaves the "
                "stream");
  }
  const std::string_view stream = names.substr(0, names.find('/'));
  if (stream.size() > kMaxNameBytes && percent_decode(stream).size() > kMaxNameBytes) {
    return fail(Errc::kInvalidArgument, "the stream's name is longer than 200 bytes; shorten it");
  }
  return StreamPath{stream, names.substr(std::min(names.size(), stream.size() + 1))};
}

const char* content_type_of(std::string_view file) {
  static constexpr std::array<std::pair<std::string_view, const char*>, 19> kTypes{{
      {".m3u8", kPlaylistType},      {".m3u", kPlaylistType},
      {".ts", "video/mp2t"},         {".m4s", "video/iso.segment"},
      {".mp4", "video/mp4"},         {".m4v", "video/mp4"},
      {".cmfv", "video/mp4"},        {".m4a", "audio/mp4"},
      {".cmfa", "audio/mp4"},        {".aac", "audio/aac"},
      {".ac3", "audio/ac3"},         {".ec3", "audio/eac3"},
      {".webm", "video/webm"},       {".mpd", "application/dash+xml"},
      {".json", "application/json"}, {".jpg", "image/jpeg"},
      {".mp3", "audio/mpeg"},        {".vtt", "text/vtt"},
      {".webvtt", "text/vtt"},
  }};
  const std::string ending =
      rocketnet::internal::folded(file.substr(std::min(file.size(), file.rfind('.'))));
  const auto known = std::ranges::find(kTypes, ending, [](const auto& type) { return type.first; });
  return known == kTypes.end() ? "application/octet-stream" : known->second;
}

bool has_playlist_name(std::string_view file) {
  return std::string_view(content_type_of(file)) == kPlaylistType;
}

}  // namespace rs::internal
