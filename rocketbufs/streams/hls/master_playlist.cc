#include "streams/hls/master_playlist.h"

#include <algorithm>
#include <set>

#include "streams/hls/m3u8.h"

namespace rs::internal {
namespace {

using LineKind = MasterLine::Kind;

LineKind kind_of_tag(std::string_view tag) {
  const std::string_view name = tag_name(tag);
  if (name == "#EXT-X-STREAM-INF") return LineKind::kVariant;
  if (name == "#EXT-X-MEDIA") return LineKind::kRendition;
  if (name == "#EXT-X-I-FRAME-STREAM-INF" || name == "#EXT-X-IMAGE-STREAM-INF") {
    return LineKind::kTrickPlay;
  }
  return name == "#EXT-X-SESSION-KEY" || name == "#EXT-X-SESSION-DATA" ? LineKind::kSession
                                                                       : LineKind::kOther;
}

/// Returns the groups of a type that had renditions, and have lost them all.
std::set<std::string> emptied_groups(const MasterPlaylist& master, std::string_view type) {
  std::set<std::string> groups;
  for (const bool is_omitted : {true, false}) {
    for (const MasterLine& line : master) {
      if (line.kind != LineKind::kRendition || line.is_omitted != is_omitted ||
          attribute(line.tag, "TYPE") != type) {
        continue;
      }
      const std::string group(attribute(line.tag, "GROUP-ID").value_or(""));
      is_omitted ? void(groups.insert(group)) : void(groups.erase(group));
    }
  }
  return groups;
}

/// Removes references to emptied groups. A variant that lost sound or picture yields to any other.
void drop_emptied_groups(MasterPlaylist& master, std::string_view type) {
  const std::set<std::string> emptied = emptied_groups(master, type);
  if (emptied.empty()) return;
  const auto is_affected = [&](const MasterLine& line) {
    const auto group = attribute(line.tag, type);
    return group && emptied.contains(std::string(*group));
  };
  const bool has_better =
      type != "SUBTITLES" && std::ranges::any_of(master, [&](const auto& line) {
        return line.kind == LineKind::kVariant && !line.is_omitted && !is_affected(line);
      });
  for (MasterLine& line : master) {
    if (!is_affected(line)) continue;
    line.tag = without_attribute(line.tag, type);
    line.is_omitted |= has_better;
  }
}

}  // namespace

bool is_master_playlist(std::string_view text) {
  for (auto at = text.find('#'); at != std::string_view::npos; at = text.find('#', at)) {
    const std::string_view line = text.substr(at, text.find('\n', at) - at);
    if (tag_name(line) == "#EXTINF") return false;
    if (kind_of_tag(line) != LineKind::kOther) return true;
    at += line.size();
  }
  return false;
}

rocketnet::Result<MasterPlaylist> parse_master(std::string_view text) {
  MasterPlaylist master;
  std::optional<std::size_t> awaits_uri;
  const auto read = read_lines(text, [&](std::string_view line) -> rocketnet::Result<void> {
    const LineKind kind = kind_of_tag(line);
    if (!line.empty() && !line.starts_with('#')) {
      if (!awaits_uri) {
        return fail(Errc::kInvalidArgument, "a variant needs EXT-X-STREAM-INF before it");
      }
      master[*awaits_uri].uri = line;
      awaits_uri.reset();
    } else if (kind == LineKind::kOther || kind == LineKind::kVariant) {
      if (kind == LineKind::kVariant) awaits_uri = master.size();
      master.push_back({kind, std::string(line)});
    } else {
      master.push_back({kind, with_attribute(line, "URI", ""),
                        std::string(attribute(line, "URI").value_or(""))});
    }
    return {};
  });
  if (!read) return fail(read.error());
  const auto lacks_uri = [](const MasterLine& line) {
    return line.kind == LineKind::kVariant && line.uri.empty();
  };
  if (std::ranges::any_of(master, lacks_uri)) {
    return fail(Errc::kInvalidArgument, "EXT-X-STREAM-INF needs a URI on the line after it");
  }
  return master;
}

std::string write_master(MasterPlaylist master) {
  for (const char* type : {"AUDIO", "VIDEO", "SUBTITLES"}) drop_emptied_groups(master, type);
  const auto has = [&](LineKind kind, bool is_omitted) {
    return std::ranges::any_of(master, [&](const MasterLine& line) {
      return line.kind == kind && line.is_omitted == is_omitted;
    });
  };
  if (!has(LineKind::kVariant, false) &&
      (has(LineKind::kVariant, true) ||
       (!has(LineKind::kRendition, false) && !has(LineKind::kTrickPlay, false)))) {
    return {};
  }
  std::string text = "#EXTM3U\n";
  for (const MasterLine& line : master) {
    if (line.is_omitted) continue;
    if (line.kind == LineKind::kVariant) {
      text.append(line.tag).append("\n").append(line.uri);
    } else {
      text += line.kind == LineKind::kOther ? line.tag : with_attribute(line.tag, "URI", line.uri);
    }
    text += '\n';
  }
  return text;
}

}  // namespace rs::internal
