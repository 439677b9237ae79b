#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "rocketbufs/hls.h"
#include "streams/hls/playlist.h"
#include "streams/hls/segment_store.h"
#include "streams/hls/uri.h"
#include "streams/protocol.h"

namespace rs::internal {

/// The limit on an init segment or a key, which travels in every index.
inline constexpr std::size_t kMaxAttachmentBytes = kMiB;

/// The state that the streams of an ingest node share. It must outlive them.
struct IngestContext {
  const IngestOptions& options;
  RsManager& manager;
  const std::uint64_t node;  ///< As in `ChunkFooter`.
  /// The memory that uploads under way hold outside the rings.
  ByteBudget buffers;
};

/// The body of an upload that is under way. It goes straight into the ring while no other upload
/// needs that, and otherwise into `buffer`, so that a slow upload blocks no other.
struct PartialUpload {
  std::string file{};
  std::optional<std::size_t> announced_bytes{};
  std::uint64_t start_order = 0;   ///< Its place in the order in which the stream's requests began.
  Clock::time_point held_since{};  ///< Roughly when the oldest of its bytes came.
  /// The bytes already cut into segments, and the bytes held after them. A file that grows for as
  /// long as the encoder runs is cut as playlists name its ranges.
  std::uint64_t offset = 0;
  std::size_t bytes = 0;
  std::optional<std::uint64_t> awaited_end{};  ///< The end of a named range that has yet to come.
  std::optional<RsChunk> loan{};
  std::string buffer{};
  ByteBudget::Charge charge{};  ///< The capacity of `buffer`.
  bool is_committed = false;
  bool is_aborted = false;

  [[nodiscard]] std::string_view body() const {
    return loan ? std::string_view(static_cast<const char*>(loan->data), bytes) : buffer;
  }
};

/// A complete upload that is not a playlist, or a piece of one. Playlists keep it alive.
struct Upload {
  FileKind kind = FileKind::kSegment;
  Serial serial = 0;
  std::string name{};
  std::uint64_t start_order = 0;
  std::size_t bytes = 0;
  Clock::time_point arrived_at{};
  std::optional<std::uint64_t> offset{};  ///< A piece's offset in its file.
  std::string body{};                     ///< An attachment's bytes.
  bool is_listed = false;
  bool is_versioned = false;   ///< This and `is_listed` are as in `IndexedFile`.
  bool is_repeat = false;      ///< It has the bytes of the upload that it replaced.
  bool is_superseded = false;  ///< A later upload of the name was cut off.
  bool is_deleted = false;
  bool is_evicted = false;  ///< There was no room to keep it.

  [[nodiscard]] bool is_missing() const {
    return kind == FileKind::kMissingInit || kind == FileKind::kMissingKey;
  }
  [[nodiscard]] bool contains(const SubRange& range) const {
    return range.offset >= offset.value_or(0) && range.end() <= offset.value_or(0) + bytes;
  }
};
using SharedUpload = std::shared_ptr<Upload>;

/// The files of one stream at its ingest node, except playlists, and the chunks that carry them. A
/// name may have several uploads, each kept for as long as some playlist needs it. One thread at a
/// time may use it.
class UploadStore {
 public:
  UploadStore(IngestContext& context, const std::string& stream);

  /// Registers an upload, which must not move until `close`.
  void open(PartialUpload& upload);
  void append(PartialUpload& upload, Bytes bytes);
  /// Sends a complete upload to the edges. Errors: kTooLarge, kLimit, kNoMemory.
  [[nodiscard]] Result<void> commit(PartialUpload& upload);
  /// Ends an upload, committed or not, and frees what it holds. It may be repeated.
  void close(PartialUpload& upload);
  /// Returns the buffered upload under way that has held its bytes longest.
  [[nodiscard]] PartialUpload* oldest_buffered() const;
  [[nodiscard]] bool has_partial_uploads() const { return !partial_.empty(); }

  /// Returns the first of the URI's candidate files that is here or under way, or else null.
  [[nodiscard]] const std::string* locate(const ResolvedUri& reference) const;
  [[nodiscard]] bool is_under_way(std::string_view name) const { return partial_.contains(name); }

  /// An upload of a file, whether it is whole, in pieces or under way.
  struct Version {
    std::uint64_t start_order = 0;  ///< 0 if there is none.
    Upload* whole = nullptr;        ///< The complete upload, or a piece that has the range.
    PartialUpload* partial = nullptr;
  };
  /// Returns the latest version that has `range`, or may yet get it.
  [[nodiscard]] Version latest(std::string_view name, const std::optional<SubRange>& range) const;

  /// Returns the upload that holds `range` of a version, cutting it from a growing file, or null if
  /// it has yet to come. With `keeps_rest` the bytes before the range's end stay for other
  /// playlists.
  [[nodiscard]] SharedUpload segment(const Version& version, const std::optional<SubRange>& range,
                                     bool keeps_rest);
  /// Returns the latest upload of an init segment or key, and makes it outlive the ring. Returns
  /// null if there is none, or it is too large.
  [[nodiscard]] SharedUpload attachment(std::string_view name,
                                        const std::optional<SubRange>& range);
  /// Returns a stand-in for an init segment or key that never came. An edge may still have it.
  [[nodiscard]] SharedUpload placeholder(const std::string& name, FileKind kind);

  /// Marks a name's uploads to go once no playlist needs them. Returns whether there are any.
  bool mark_deleted(std::string_view name);
  /// Drops uploads that playlists have released, and unnamed ones that came before `named_by`. Init
  /// segments and keys are kept as spares, since an encoder sends them only once.
  void drop_unused(Clock::time_point named_by);
  /// Evicts the oldest `count` segments, needed or not. Returns whether there were any.
  bool evict(std::size_t count);
  void clear();
  /// Destroys the rings. There must be no uploads under way, and no segments.
  void release_rings();

  /// Whether a file has gone or changed in a way that edges should hear of at once.
  [[nodiscard]] bool needs_index() const;
  void append_to(std::string& index) const;
  /// Sends an index to the edges. Errors: kTooLarge, kLimit, kNoMemory.
  [[nodiscard]] Result<void> send_index(std::string_view index, const StreamState& state);

  [[nodiscard]] Serial next_serial() { return ++footer_.serial; }
  /// Sets how many segments a ring should be sized for.
  void expect_segments(std::size_t count) { expected_segments_ = count; }
  [[nodiscard]] bool is_empty() const { return uploads_.empty(); }
  [[nodiscard]] bool has_segments() const;
  [[nodiscard]] std::size_t attachment_bytes() const;
  [[nodiscard]] const SegmentStore& segment_store() const { return segment_store_; }

 private:
  using Uploads = std::map<Serial, SharedUpload>;

  [[nodiscard]] Upload* latest_whole(std::string_view name) const;
  [[nodiscard]] std::string_view bytes_of(const Upload& upload) const;
  [[nodiscard]] Result<RsChunk> borrow(std::size_t bytes);
  [[nodiscard]] Result<void> send(const RsChunk& chunk, std::size_t bytes, std::string_view name,
                                  const StreamState& state = {});
  [[nodiscard]] Result<SharedUpload> add_segment(PartialUpload& from, const SubRange& range);
  SharedUpload insert(Upload upload);
  Uploads::iterator erase(Uploads::iterator upload);
  void make_attachment(Upload& upload);
  void recall_loan();

  void apply_evictions();

  IngestContext& context_;
  SegmentStore segment_store_;
  ChunkFooter footer_;  ///< The latest chunk's footer.
  std::optional<Serial> index_serial_;
  bool has_changed_ = false;
  std::uint64_t evictions_seen_ = 0;
  std::size_t expected_segments_;
  std::uint64_t requests_ = 0;
  PartialUpload* borrower_ = nullptr;

  Uploads uploads_;
  std::multimap<std::string_view, Upload*> by_name_;
  std::multimap<std::string_view, PartialUpload*> partial_;
};

}  // namespace rs::internal
