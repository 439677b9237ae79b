#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "streams/hls/segment.h"
#include "streams/hls/segment_cache.h"

namespace rs::internal {

/// How long an edge remembers the names and numbers that it has served. The shorter time applies
/// when nothing should follow, and is still longer than any cache keeps a plain name.
inline constexpr Duration kNameMemory = std::chrono::minutes(10);
inline constexpr Duration kNameMemoryAtLeast = std::chrono::seconds(15);

/// The files of one stream at an edge, from all its sources, except the playlists.
///
/// It ensures that a URL's bytes never change. A plain name is bound to the first upload offered
/// under it, and any other upload of that name has its serial in its URL. One thread at a time may
/// use it.
class EdgeFiles {
 public:
  struct Digest {
    std::size_t bytes = 0;
    std::size_t media = 0;  ///< A hash that ignores the continuity counters of MPEG-TS.
  };
  struct File {
    std::shared_ptr<Segment> segment{};
    std::uint64_t source = 0;
    Clock::time_point arrived_at{};
    bool is_listed = false;
    bool is_versioned = false;  ///< This and `is_listed` are as in `IndexedFile`.
    /// The hashes, which outlast the bytes so that another source's copy can be recognized.
    std::optional<Digest> digest{};
  };
  enum class Similarity { kNone, kSameMedia, kSameBytes };
  struct FoundFile {
    std::shared_ptr<Segment> segment{};
    Serial serial = 0;
    bool is_bound = true;  ///< Whether the URL will never give other bytes.
  };

  EdgeFiles(const RsManager& manager, SegmentCache& cache) : manager_(manager), cache_(cache) {}

  void add_segment(std::uint64_t source, Serial serial, const RsChunk& chunk, std::string name,
                   Clock::time_point now);
  void add_attachment(std::uint64_t source, const IndexedFile& indexed, std::string_view body);
  /// Updates the source's files from `index`, and drops those up to `until` that it lacks.
  void apply_index(std::uint64_t source, const StreamIndex& index, Serial until);
  /// Handles the end of a ring. With `saves`, first copies its segments while the cache has room.
  void end_ring(RsId ring, bool saves);
  void drop_source(std::uint64_t source);
  /// Frees the names whose files went longer ago than any cache keeps them.
  void expire_names(Clock::time_point now);

  [[nodiscard]] const File* file(Serial serial) const;
  /// Returns the file, or another source's with the same bytes, or null if both are overwritten.
  [[nodiscard]] std::shared_ptr<Segment> intact(Serial serial);
  /// Compares two files. Once ffmpeg has failed to reach one of its outputs, it numbers the
  /// segments and packets there differently, and those compare as `kSameMedia`.
  [[nodiscard]] Similarity compare(Serial one, Serial other);
  /// Tries to bind the file's plain name to it. Returns whether a playlist may use that name.
  [[nodiscard]] bool bind_name(Serial serial);

  [[nodiscard]] std::optional<FoundFile> find(std::string_view name, Serial serial);
  /// Finds a file by its plain name. A name that is not bound is looked up in `source`.
  [[nodiscard]] std::optional<FoundFile> find_plain(std::string_view name, std::uint64_t source);

  [[nodiscard]] bool is_empty() const { return files_.empty(); }
  [[nodiscard]] bool has_bound_names() const { return !bindings_.empty(); }

 private:
  struct NameBinding {
    Serial serial = 0;
    std::optional<Clock::time_point> gone_at{};
  };

  [[nodiscard]] std::optional<Digest> digest_of(File& file);

  const RsManager& manager_;
  SegmentCache& cache_;
  std::map<Serial, File> files_;
  std::unordered_map<std::size_t, NameBinding> bindings_;  ///< By the hash of the name.
};

}  // namespace rs::internal
