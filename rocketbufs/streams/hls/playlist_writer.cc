#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include "streams/hls/m3u8.h"
#include "streams/hls/playlist.h"

namespace rs::internal {
namespace {

/// Returns the segment's keys for when it has sequence `number`. A key with no IV uses the number
/// as one, so if that has changed the IV must be spelled out.
std::vector<EncryptionKey> keys_at(const PlaylistEntry& entry, std::uint64_t number) {
  std::vector<EncryptionKey> keys = entry.keys;
  for (EncryptionKey& key : keys) {
    if (number != entry.number && key.format == "identity" && !attribute(key.tag, "IV")) {
      key.tag += fmt::format(",IV=0x{:032x}", entry.number);
    }
  }
  return keys;
}

/// Writes entries, with the tags that take a player from each one's state to the next one's.
class EntryWriter {
 public:
  void write(const PlaylistEntry& entry, std::uint64_t number) {
    if (entry.discontinuity) text += "#EXT-X-DISCONTINUITY\n";
    if (entry.init && (previous_ == nullptr || previous_->init != entry.init)) {
      write_keys(entry.init->keys);
      text += fmt::format("#EXT-X-MAP:URI=\"{}\"", entry.init->uri);
      if (const auto& range = entry.init->range) {
        text += fmt::format(",BYTERANGE=\"{}@{}\"", range->bytes, range->offset);
      }
      text += '\n';
    }
    write_keys(keys_at(entry, number));
    has_added_iv |= keys_ != entry.keys;
    write_date(entry);
    text += entry.tags;
    if (entry.range) {
      text += fmt::format("#EXT-X-BYTERANGE:{}@{}\n", entry.range->bytes, entry.range->offset);
    }
    text.append(entry.uri).append("\n");
    previous_ = &entry;
  }

  std::string text;
  bool has_added_iv = false;

 private:
  void write_keys(const std::vector<EncryptionKey>& keys) {
    if (keys == keys_) return;
    const auto is_replaced = [&](const EncryptionKey& old) {
      return std::ranges::count(keys, old.format, &EncryptionKey::format) > 0;
    };
    if (!std::ranges::all_of(keys_, is_replaced)) text += "#EXT-X-KEY:METHOD=NONE\n";
    // All keys are written, since some players forget the other formats when one changes.
    for (const EncryptionKey& key : keys) text += with_attribute(key.tag, "URI", key.uri) + "\n";
    keys_ = keys;
  }

  /// Writes the date of an entry that inherited it from one that no longer precedes it.
  void write_date(const PlaylistEntry& entry) {
    constexpr double kPrecision = 0.002;
    if (entry.has_date_tag || !entry.date_seconds) return;
    if (previous_ != nullptr && previous_->date_seconds && !entry.discontinuity &&
        std::abs(*previous_->date_seconds + previous_->seconds - *entry.date_seconds) <
            kPrecision) {
      return;
    }
    const double milliseconds = std::round(*entry.date_seconds * 1000);
    const double whole = std::floor(milliseconds / 1000);
    const auto seconds = static_cast<std::time_t>(whole);
    std::tm time{};
    std::array<char, 32> date{};
    if (::gmtime_r(&seconds, &time) == nullptr ||
        std::strftime(date.data(), date.size(), "%Y-%m-%dT%H:%M:%S", &time) == 0) {
      return;
    }
    text += fmt::format("#EXT-X-PROGRAM-DATE-TIME:{}.{:03.0f}Z\n", date.data(),
                        milliseconds - 1000 * whole);
  }

  const PlaylistEntry* previous_ = nullptr;
  std::vector<EncryptionKey> keys_;
};

}  // namespace

std::string write_playlist(const PlaylistHeader& header,
                           const std::vector<const PlaylistEntry*>& entries) {
  constexpr std::uint64_t kFirstVersionWithIv = 2;
  EntryWriter writer;
  std::uint64_t number = header.sequence;
  for (const PlaylistEntry* entry : entries) writer.write(*entry, number++);

  std::string text = "#EXTM3U\n";
  const std::uint64_t version =
      std::max(header.version, writer.has_added_iv ? kFirstVersionWithIv : 0);
  if (version > 0) text += fmt::format("#EXT-X-VERSION:{}\n", version);
  text += fmt::format("{}#EXT-X-TARGETDURATION:{}\n#EXT-X-MEDIA-SEQUENCE:{}\n", header.tags,
                      header.target_seconds, header.sequence);
  if (header.discontinuity_sequence > 0) {
    text += fmt::format("#EXT-X-DISCONTINUITY-SEQUENCE:{}\n", header.discontinuity_sequence);
  }
  if (header.type == PlaylistType::kEvent) text += "#EXT-X-PLAYLIST-TYPE:EVENT\n";
  if (header.type == PlaylistType::kVod) text += "#EXT-X-PLAYLIST-TYPE:VOD\n";
  text.append(header.date_ranges).append(writer.text);
  if (header.has_ended) text += "#EXT-X-ENDLIST\n";
  return text;
}

}  // namespace rs::internal
