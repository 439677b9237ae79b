// Reads media playlists. playlist_writer.cc writes them.

#include "streams/hls/playlist.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <ctime>

#include "streams/hls/m3u8.h"

namespace rs::internal {
namespace {

/// The limit on the header, and on one segment's tags. DRM systems put kilobytes in a key's URI.
constexpr std::size_t kMaxTagBytes = 16384;
/// The limit on all entries, each with its own copy of the keys in force.
constexpr std::size_t kMaxEntryBytes = 32 << 20;
constexpr std::uint64_t kMaxTargetSeconds = 86400;
/// The limit on numbers, which leaves room to count on without overflow.
constexpr std::uint64_t kMaxNumber = std::uint64_t{1} << 62;

constexpr std::array<std::string_view, 4> kHeaderTags{"#EXT-X-INDEPENDENT-SEGMENTS", "#EXT-X-START",
                                                      "#EXT-X-ALLOW-CACHE", "#EXT-X-I-FRAMES-ONLY"};
constexpr std::array<std::string_view, 7> kLowLatencyTags{"#EXT-X-PART",
                                                          "#EXT-X-PART-INF",
                                                          "#EXT-X-PRELOAD-HINT",
                                                          "#EXT-X-SERVER-CONTROL",
                                                          "#EXT-X-PREFETCH",
                                                          "#EXT-X-RENDITION-REPORT",
                                                          "#EXT-X-PREFETCH-DISCONTINUITY"};

template <class Number>
Result<void> read_number(std::string_view text, Number most, Number& number) {
  text = trim(text);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && number >= 0 && number <= most) {
    return {};
  }
  return fail(Errc::kInvalidArgument, fmt::format("it needs a number from 0 to {}", most));
}

/// Parses BYTES[@OFFSET].
Result<SubRange> read_sub_range(std::string_view text, std::uint64_t default_offset) {
  SubRange range{default_offset};
  const auto at = text.find('@');
  auto read = read_number(text.substr(0, at), kMaxNumber, range.bytes);
  if (read && at != std::string_view::npos) {
    read = read_number(text.substr(at + 1), kMaxNumber, range.offset);
  }
  if (read && range.end() > kMaxNumber) return fail(Errc::kInvalidArgument, "the range is too far");
  return read.map([&] { return range; });
}

/// Parses a date such as 2010-02-19T14:54:23.031+08:00. With no zone, it is taken for UTC.
std::optional<double> read_date(std::string_view text) {
  const std::string date(trim(text));
  std::tm time{};
  const char* rest = ::strptime(date.c_str(), "%Y-%m-%dT%H:%M:%S", &time);
  if (rest == nullptr) return std::nullopt;
  double fraction = 0;
  if (*rest == '.') {
    rest = std::from_chars(rest, date.data() + date.size(), fraction, std::chars_format::fixed).ptr;
  }
  std::tm zone{};
  if (*rest != '\0' && ::strptime(rest, "%z", &zone) == nullptr) return std::nullopt;
  return static_cast<double>(::timegm(&time) - zone.tm_gmtoff) + fraction;
}

std::size_t bytes_of_keys(const std::vector<EncryptionKey>& keys) {
  std::size_t bytes = 0;
  for (const EncryptionKey& key : keys) bytes += sizeof key + key.tag.size() + key.uri.size();
  return bytes;
}

std::size_t bytes_of_entry(const PlaylistEntry& entry) {
  return entry.uri.size() + entry.tags.size() + bytes_of_keys(entry.keys) +
         (entry.init ? entry.init->uri.size() + bytes_of_keys(entry.init->keys) : 0);
}

class PlaylistReader {
 public:
  Result<void> read(std::string_view line) {
    if (line.empty()) return {};
    if (line.size() + std::max(playlist_.header.tags.size(), bytes_of_entry(next_)) >
        kMaxTagBytes) {
      return fail(Errc::kInvalidArgument, "the header, or a segment's lines, pass 16 KiB");
    }
    if (!line.starts_with('#')) return read_uri(line);
    const std::string_view name = tag_name(line);
    const std::string_view value = trim(line.substr(std::min(line.size(), name.size() + 1)));
    if (auto read = read_header_tag(line, name, value)) return std::move(*read);
    return read_segment_tag(line, name, value);
  }

  Playlist finish() {
    PlaylistHeader& header = playlist_.header;
    drop_oldest();
    header.sequence += dropped_;
    header.discontinuity_sequence += dropped_discontinuities_;
    playlist_.was_trimmed = dropped_ > 0;
    std::uint64_t number = header.sequence;
    for (PlaylistEntry& entry : playlist_.entries) {
      entry.number = number++;
      if (has_target_) continue;
      header.target_seconds =
          std::max(header.target_seconds, static_cast<std::uint64_t>(std::ceil(entry.seconds)));
    }
    return std::move(playlist_);
  }

 private:
  Result<void> read_uri(std::string_view uri) {
    if (!std::exchange(has_duration_, false)) {
      return fail(Errc::kInvalidArgument, "a segment needs an EXTINF line before it");
    }
    next_.uri = uri;
    entry_bytes_ += bytes_of_entry(next_);
    if (entry_bytes_ > kMaxEntryBytes) {
      return fail(Errc::kInvalidArgument, "its segments and their keys pass 32 MiB; list fewer");
    }
    const PlaylistEntry& entry = playlist_.entries.emplace_back(std::exchange(next_, {}));
    next_.keys = entry.keys;
    next_.init = entry.init;
    if (entry.date_seconds) next_.date_seconds = *entry.date_seconds + entry.seconds;
    range_end_ = entry.range ? entry.range->end() : 0;
    if (playlist_.entries.size() > 2 * kMaxPlaylistEntries) drop_oldest();
    return {};
  }

  /// Reads a tag about the whole playlist. Returns nothing if it is another tag.
  std::optional<Result<void>> read_header_tag(std::string_view line, std::string_view name,
                                              std::string_view value) {
    PlaylistHeader& header = playlist_.header;
    if (name == "#EXT-X-VERSION") return read_number(value, kMaxNumber, header.version);
    if (name == "#EXT-X-MEDIA-SEQUENCE") return read_number(value, kMaxNumber, header.sequence);
    if (name == "#EXT-X-DISCONTINUITY-SEQUENCE") {
      return read_number(value, kMaxNumber, header.discontinuity_sequence);
    }
    if (name == "#EXT-X-TARGETDURATION") {
      has_target_ = true;
      return read_number(value, kMaxTargetSeconds, header.target_seconds);
    }
    if (name == "#EXT-X-PLAYLIST-TYPE") {
      header.type = value == "VOD" ? PlaylistType::kVod : PlaylistType::kLive;
      if (value == "EVENT") header.type = PlaylistType::kEvent;
    } else if (name == "#EXT-X-ENDLIST") {
      header.has_ended = true;
    } else if (name == "#EXT-X-DATERANGE") {
      header.date_ranges.append(line).append("\n");
    } else if (std::ranges::count(kHeaderTags, name) > 0) {
      header.tags.append(line).append("\n");
      if (name == "#EXT-X-I-FRAMES-ONLY") header.has_only_iframes = true;
    } else {
      return std::nullopt;
    }
    return Result<void>();
  }

  Result<void> read_segment_tag(std::string_view line, std::string_view name,
                                std::string_view value) {
    if (name == "#EXT-X-KEY") return read_key(line);
    if (name == "#EXT-X-MAP") return read_map(line);
    if (name == "#EXT-X-BYTERANGE") {
      return read_sub_range(value, range_end_).map([&](SubRange range) { next_.range = range; });
    }
    if (name == "#EXT-X-DISCONTINUITY") {
      next_.discontinuity = true;
      if (!next_.has_date_tag) next_.date_seconds.reset();
      return {};
    }
    if (std::ranges::count(kLowLatencyTags, name) > 0) return {};
    next_.tags.append(line).append("\n");
    if (name == "#EXT-X-GAP") next_.is_gap = true;
    if (name == "#EXT-X-PROGRAM-DATE-TIME") {
      next_.has_date_tag = true;
      next_.date_seconds = read_date(value);
    }
    if (name != "#EXTINF") return {};
    has_duration_ = true;
    return read_number(value.substr(0, value.find(',')), double{kMaxTargetSeconds}, next_.seconds);
  }

  /// Reads EXT-X-KEY. A key lasts until the next one of its KEYFORMAT, or until METHOD=NONE.
  Result<void> read_key(std::string_view line) {
    if (attribute(line, "METHOD") == "NONE") {
      next_.keys.clear();
      return {};
    }
    const std::string_view uri = attribute(line, "URI").value_or("");
    if (uri.empty()) return fail(Errc::kInvalidArgument, "a key needs a URI, or METHOD=NONE");
    EncryptionKey key{with_attribute(line, "URI", ""), std::string(uri),
                      std::string(attribute(line, "KEYFORMAT").value_or("identity"))};
    // Keys stay in the order of their tags, so an entry's URIs keep their order when rewritten.
    std::erase_if(next_.keys, [&](const EncryptionKey& old) { return old.format == key.format; });
    next_.keys.push_back(std::move(key));
    return {};
  }

  Result<void> read_map(std::string_view line) {
    InitSection init{std::string(attribute(line, "URI").value_or("")), {}, next_.keys};
    if (init.uri.empty()) return fail(Errc::kInvalidArgument, "EXT-X-MAP needs a URI");
    if (const auto text = attribute(line, "BYTERANGE")) {
      const auto range = read_sub_range(*text, 0);
      if (!range) return fail(range.error());
      init.range = *range;
    }
    next_.init = std::move(init);
    return {};
  }

  void drop_oldest() {
    std::vector<PlaylistEntry>& entries = playlist_.entries;
    const auto kept =
        entries.end() - std::min<std::ptrdiff_t>(std::ssize(entries), kMaxPlaylistEntries);
    dropped_ += kept - entries.begin();
    dropped_discontinuities_ +=
        std::ranges::count(entries.begin(), kept, true, &PlaylistEntry::discontinuity);
    entries.erase(entries.begin(), kept);
  }

  Playlist playlist_;
  PlaylistEntry next_;
  std::uint64_t range_end_ = 0;
  std::uint64_t dropped_ = 0;
  std::uint64_t dropped_discontinuities_ = 0;
  std::size_t entry_bytes_ = 0;
  bool has_duration_ = false;
  bool has_target_ = false;
};

}  // namespace

Result<Playlist> parse_playlist(std::string_view text) {
  PlaylistReader reader;
  return read_lines(text, [&](std::string_view line) { return reader.read(line); }).map([&] {
    return reader.finish();
  });
}

}  // namespace rs::internal
