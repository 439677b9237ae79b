#include "streams/hls/m3u8.h"

#include <fmt/core.h>

#include <algorithm>

namespace rs::internal {
namespace {

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);  // Windows editors add it.
}

/// Returns the NAME=VALUE pair, as a view into `tag` between its separators.
std::optional<std::string_view> find_attribute(std::string_view tag, std::string_view name) {
  for (std::size_t start = tag_name(tag).size() + 1; start < tag.size();) {
    std::size_t end = start;
    for (bool is_quoted = false; end < tag.size() && (is_quoted || tag[end] != ','); ++end) {
      if (tag[end] == '"') is_quoted = !is_quoted;
    }
    const std::string_view pair = tag.substr(start, end - start);
    const auto equals = pair.find('=');
    if (equals != std::string_view::npos && trim(pair.substr(0, equals)) == name) return pair;
    start = end + 1;
  }
  return std::nullopt;
}

}  // namespace

bool looks_like_playlist(std::string_view text) {
  constexpr std::size_t kEnough = 64;
  return trim(without_byte_order_mark(text.substr(0, kEnough))).starts_with("#EXTM3U");
}

Result<void> read_lines(std::string_view text,
                        const std::function<Result<void>(std::string_view)>& read) {
  if (!looks_like_playlist(text)) {
    return fail(Errc::kInvalidArgument, "a playlist must start with #EXTM3U");
  }
  const auto check_and_read = [&](std::string_view line) -> Result<void> {
    // A player would take a lone CR for the end of a line, and see names that were never checked.
    if (std::ranges::any_of(line, [](unsigned char c) { return c < ' ' && c != '\t'; })) {
      return fail(Errc::kInvalidArgument, "it has a control character; end lines with LF or CR LF");
    }
    if (line.starts_with("#EXTM3U") || (line.starts_with('#') && !line.starts_with("#EXT"))) {
      return {};
    }
    if (const auto uri = line.starts_with("#EXT-X-") ? attribute(line, "URI") : std::nullopt;
        uri && line[static_cast<std::size_t>(uri->data() - line.data()) - 1] != '"') {
      return fail(Errc::kInvalidArgument, "a URI attribute must be in double quotes");
    }
    if (tag_name(line) == "#EXT-X-DEFINE" || tag_name(line) == "#EXT-X-SKIP") {
      return fail(Errc::kInvalidArgument,
                  "variables and delta updates are not taken; upload the playlist written out");
    }
    return read(line);
  };
  text = without_byte_order_mark(text);
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (const auto done = check_and_read(trim(line)); !done) {
      return fail(done.error().within(fmt::format("line {} of the playlist", number)));
    }
  }
  return {};
}

std::optional<std::string_view> attribute(std::string_view tag, std::string_view name) {
  const auto pair = find_attribute(tag, name);
  if (!pair) return std::nullopt;
  std::string_view value = pair->substr(pair->find('=') + 1);
  if (!trim(value).empty()) value = trim(value);
  return value.starts_with('"') ? value.substr(1, value.find('"', 1) - 1) : value;
}

std::string with_attribute(std::string_view tag, std::string_view name, std::string_view value) {
  std::string text(tag);
  if (const auto old = attribute(tag, name)) {
    text.replace(static_cast<std::size_t>(old->data() - tag.data()), old->size(), value);
  }
  return text;
}

std::string without_attribute(std::string_view tag, std::string_view name) {
  std::string text(tag);
  if (const auto pair = find_attribute(tag, name)) {
    const auto start = static_cast<std::size_t>(pair->data() - tag.data());
    text.erase(tag[start - 1] == ',' ? start - 1 : start, pair->size() + 1);
  }
  return text;
}

}  // namespace rs::internal
