#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "rocketbufs/hls.h"
#include "streams/hls/playlist.h"
#include "streams/hls/segment_store.h"
#include "streams/hls/uri.h"
#include "streams/notes.h"

namespace rs::internal {

/// For an init segment or a key, which travels in every index.
inline constexpr std::size_t kMaxAttachmentBytes = kMiB;

/// What the streams of an ingest node share. It must outlive them.
struct IngestContext {
  const IngestOptions& options;
  RsManager& manager;
  const std::uint64_t node;  ///< As in `Footer`.
  /// The memory that uploads under way hold outside the rings.
  std::atomic<std::size_t> buffered_bytes = 0;
};

/// The body of an upload that is under way. It goes straight into the ring while nothing else
/// needs that, and otherwise into `buffer`, so that a slow upload holds up no other.
struct PartialUpload {
  std::string file{};
  std::optional<std::size_t> announced_bytes{};
  std::uint64_t begun = 0;         ///< Its place in the order in which the stream's requests began.
  Clock::time_point held_since{};  ///< When the oldest of the bytes that it holds came, roughly.
  /// A file that grows for as long as the encoder runs is cut into segments as playlists name its
  /// ranges. `offset` bytes of it have gone that way, and `bytes` more are held.
  std::uint64_t offset = 0;
  std::size_t bytes = 0;
  std::optional<std::uint64_t> awaited_end{};  ///< Of a range that is named, and has yet to come.
  std::optional<RsChunk> loan{};
  std::string buffer{};
  std::size_t charged_bytes = 0;  ///< Its share of `IngestContext::buffered_bytes`.
  bool is_committed = false;
  bool is_aborted = false;

  [[nodiscard]] std::string_view body() const {
    return loan ? std::string_view(static_cast<const char*>(loan->data), bytes) : buffer;
  }
};

/// A whole upload that is not a playlist, or a piece of one. Playlists keep it by their pointers.
struct Upload {
  FileKind kind = FileKind::kSegment;
  Serial serial = 0;
  std::string name{};
  std::uint64_t begun = 0;
  std::size_t bytes = 0;
  Clock::time_point came_at{};
  std::optional<std::uint64_t> offset{};  ///< Of a piece, in its file.
  std::string body{};                     ///< Of an attachment.
  bool is_listed = false;
  bool is_versioned = false;   ///< These two are as in `IndexedFile`.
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

/// The files of one stream at its ingest node, but for its playlists, and the chunks that carry
/// them. A name may have several uploads, each kept for as long as some playlist needs it.
/// One thread at a time may use it.
class UploadStore {
 public:
  UploadStore(IngestContext& context, const std::string& stream);

  /// `upload` must stay where it is until `close`.
  void open(PartialUpload& upload);
  void append(PartialUpload& upload, Bytes bytes);
  /// Sends it to the edges. Errors: kTooLarge, kLimit, kNoMemory.
  [[nodiscard]] Result<void> commit(PartialUpload& upload);
  /// Whether or not it was committed. Frees what it holds, and may be repeated.
  void close(PartialUpload& upload);
  /// Of the uploads under way that have a buffer, the one that has held its bytes longest.
  [[nodiscard]] PartialUpload* oldest_buffered() const;
  [[nodiscard]] bool has_partial_uploads() const { return !partial_.empty(); }

  /// The first of the reference's files that is here or under way, or else null.
  [[nodiscard]] const std::string* locate(const Reference& reference) const;
  [[nodiscard]] bool is_under_way(std::string_view name) const { return partial_.contains(name); }

  /// An upload of a file, whether it is whole, in pieces or under way.
  struct Version {
    std::uint64_t begun = 0;  ///< 0 if there is none.
    Upload* whole = nullptr;  ///< Or else a piece that has the range.
    PartialUpload* partial = nullptr;
  };
  /// The latest that has `range`, or may yet get it.
  [[nodiscard]] Version latest(std::string_view name, const std::optional<SubRange>& range) const;

  /// What holds `range` of a version, which is cut from it if it is still growing. With
  /// `keeps_rest` the bytes before the range's end stay for other playlists. Null if it has yet to
  /// come.
  [[nodiscard]] SharedUpload segment(const Version& version, const std::optional<SubRange>& range,
                                     bool keeps_rest);
  /// The latest that has come of an init segment or key, which from now on outlives the ring.
  /// Null if there is none, or it is too large.
  [[nodiscard]] SharedUpload attachment(std::string_view name,
                                        const std::optional<SubRange>& range);
  /// Stands for an init segment or key that has never come. An edge may have it from earlier.
  [[nodiscard]] SharedUpload placeholder(const std::string& name, FileKind kind);

  /// Each upload of the name goes once no playlist needs it. Returns whether there is any.
  bool mark_deleted(std::string_view name);
  /// Drops what playlists have let go of, and what none has named that came before `named_by`.
  /// Init segments and keys are kept as spares, since an encoder sends them only once.
  void drop_unused(Clock::time_point named_by);
  /// Gives up the oldest `count` segments, needed or not. Returns whether there were any.
  bool evict(std::size_t count);
  void clear();
  /// There must be no uploads under way, and no segments.
  void release_rings();

  /// Whether a file has gone or changed in a way that edges should hear of at once.
  [[nodiscard]] bool needs_index() const;
  void append_to(std::string& index) const;
  /// Errors: kTooLarge, kLimit, kNoMemory.
  [[nodiscard]] Result<void> send_index(std::string_view index, const StreamState& state);

  [[nodiscard]] Serial next_serial() { return ++footer_.serial; }
  /// How many segments a ring should be sized for.
  void expect_segments(std::size_t count) { expected_segments_ = count; }
  [[nodiscard]] bool is_empty() const { return uploads_.empty(); }
  [[nodiscard]] bool has_segments() const;
  [[nodiscard]] std::size_t attachment_bytes() const;
  [[nodiscard]] const SegmentStore& reel() const { return reel_; }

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
  void charge(PartialUpload& upload);
  void note_evictions();

  IngestContext& context_;
  SegmentStore reel_;
  Footer footer_;  ///< Of the latest chunk.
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
