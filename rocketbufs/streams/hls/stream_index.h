#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/codec.h"
#include "rocketbufs/streams.h"

// The format of an HLS stream's chunks. Each is a segment and its name, or else an index of the
// whole stream with its playlists and small files, and ends with a footer. The newest index is
// always in a ring, and is all that an edge needs besides segments, however late it joins.

namespace rs::internal {

/// The unique id of an upload, playlist or chunk. A source counts up from a random start.
using Serial = std::uint64_t;

inline constexpr std::size_t kMaxIndexBytes = 4 * kMiB;
/// The limit on the files that one source holds of a stream.
inline constexpr std::size_t kMaxFiles = 16384;
inline constexpr std::size_t kSmallestRingBytes = 256 * kKiB;

inline constexpr std::size_t kHugePageBytes = 2 * kMiB;

constexpr std::size_t in_huge_pages(std::size_t bytes) {
  return (bytes + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
}

/// Returns how long a playlist may gain no segment before it counts as stalled. That is one missed
/// segment, and mostly less than the three that a player has buffered.
constexpr Duration stall_timeout(std::uint64_t target_seconds) {
  return std::chrono::seconds(2 * target_seconds + 1);
}

/// The state of the whole stream, sent with each index.
struct StreamState {
  /// The ingest node's wall-clock time since which segments have come with no stall. 0 before any.
  std::uint64_t steady_since_us = 0;
  std::uint64_t idle_us = 0;  ///< The time since the last segment was listed.
  std::uint64_t bits_per_second = 0;
  std::uint32_t longest_playlist_seconds = 0;
  std::uint32_t target_seconds = 0;
  std::uint32_t has_ended = 0;
  std::uint32_t is_withdrawn = 0;  ///< Its playlists are gone, and its segments soon will be.
};

struct ChunkFooter {
  static constexpr std::uint32_t kMagic = 0x32534C48;  // "HLS2"

  Serial serial = 0;  ///< The id of this chunk, and of its segment.
  /// The id of the source: a stream at one ingest node, for as long as the node remembers it.
  std::uint64_t source = 0;
  std::uint64_t node = 0;        ///< The ingest node's id, which survives its restart.
  std::uint64_t made_us = 0;     ///< The time of sending, by the ingest node's wall clock.
  StreamState state{};           ///< Set only with an index.
  std::uint32_t name_bytes = 0;  ///< 0 with an index.
  std::uint32_t magic = kMagic;
};
static_assert(sizeof(ChunkFooter) == 80);

[[nodiscard]] std::uint64_t wall_clock_us();

enum class FileKind : std::uint8_t {
  kSegment = 0,      ///< Its name and bytes are in the chunk with its serial.
  kAttachment = 1,   ///< An init segment or a key, which must outlive the ring.
  kMissingInit = 2,  ///< These two are named by a playlist, but have never come to this source.
  kMissingKey = 3,
  kMedia = 4,       ///< A playlist. It needs a file for each URI of each entry, or 0 if external.
  kMaster = 5,      ///< A playlist. It needs each of its renditions.
  kIncomplete = 6,  ///< A finished playlist that lacks segments. Its body tells viewers why.
};

struct IndexedFile {
  FileKind kind = FileKind::kSegment;
  Serial serial = 0;
  std::string_view name{};
  std::string_view body{};
  std::vector<Serial> needs{};
  bool is_listed = false;  ///< Whether a media playlist has named it.
  /// Whether playlists must give its serial, since its plain name may have meant other bytes.
  bool is_versioned = false;
};

void append_file(std::string& index, const IndexedFile& file);

/// A parsed, private copy of an index.
class StreamIndex {
 public:
  /// Returns null if the index is malformed.
  [[nodiscard]] static std::shared_ptr<const StreamIndex> parse(std::string bytes);

  /// Returns the files, sorted by serial.
  [[nodiscard]] const std::vector<IndexedFile>& files() const { return files_; }
  [[nodiscard]] const IndexedFile* find(Serial serial) const;
  /// Returns the playlists, sorted by name.
  [[nodiscard]] const std::vector<const IndexedFile*>& playlists() const { return playlists_; }
  [[nodiscard]] const IndexedFile* find_playlist(std::string_view name) const;

 private:
  std::string bytes_;
  std::vector<IndexedFile> files_;
  std::vector<const IndexedFile*> playlists_;
};

}  // namespace rs::internal
