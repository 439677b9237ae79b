#include "storage/replay.h"

#include <algorithm>
#include <optional>

#include "rocketnet/log.h"
#include "storage/frame_file.h"

namespace rocketnet::storage {
namespace {

class Replayer {
 public:
  Replayer(const Folder& folder, Content content, const ReplayHandlers& handlers)
      : folder_(folder), content_(content), handlers_(handlers) {}

  Result<JournalState> run() {
    Result<JournalFiles> files = list_journal(folder_);
    if (!files) return fail(files.error());
    state_.snapshot = files->snapshots.empty() ? 0 : files->snapshots.back();
    std::erase_if(files->segments, [this](std::uint64_t old) { return old < state_.snapshot; });
    if (state_.snapshot != 0) total_bytes_ = size_of(snapshot_name(state_.snapshot));
    for (const std::uint64_t number : files->segments) {
      total_bytes_ += size_of(segment_name(number));
    }
    Result<void> done = state_.snapshot != 0 ? read_snapshot() : Result<void>();
    if (done) done = read_log(files->segments);
    return done.map([this] { return state_; });
  }

 private:
  /// A failure is reported when the file is read.
  [[nodiscard]] std::uint64_t size_of(const std::string& name) const {
    const Result<std::unique_ptr<File>> file = folder_.open_file(name, OpenMode::kRead);
    return file ? (*file)->size().value_or(0) : 0;
  }

  /// Succeeds if the replay is to go on despite `error`.
  Result<void> report(const Error& error) {
    if (error.code() != Errc::kLost || !handlers_.on_damage) return fail(error);
    handlers_.on_damage(error);
    return {};
  }

  Result<void> report_missing(std::uint64_t segment) {
    const std::string path = quote(folder_.path_of(segment_name(segment)));
    return report(
        {Errc::kLost,
         path + (segment == 1 ? " is missing, and no snapshot has replaced it" : " is missing")});
  }

  /// Gives nothing for a file that is to be passed over.
  Result<std::optional<FrameFile>> open(FileKind kind, std::uint64_t number) {
    Result<FrameFile> file = FrameFile::open(
        folder_, kind == FileKind::kLog ? segment_name(number) : snapshot_name(number), kind,
        content_);
    if (file && handlers_.on_damage) file->tolerate_bad_blocks(handlers_.on_damage);
    if (!file && handlers_.on_damage && file.error().code() == Errc::kSystem) {
      file = fail(Errc::kLost, file.error().message());
    }
    if (file && file->header_damage()) {
      return report(*file->header_damage()).map([&] { return std::optional(std::move(*file)); });
    }
    if (file && !std::exchange(has_id_, true)) state_.id = file->header().id;
    if (file && (file->header().id != state_.id || file->header().number != number)) {
      file = fail(Errc::kLost, file->name() + " does not belong with the files before it");
    }
    if (file) return std::optional<FrameFile>(std::move(*file));
    return report(file.error()).map([] { return std::optional<FrameFile>(); });
  }

  /// Applies the intact frames from `offset` on, and leaves it at the first that is not, or is an
  /// end frame, or reaches past `limit`.
  Result<void> apply_frames(FrameFile& file, std::uint64_t& offset, std::uint64_t limit) {
    while (offset < limit) {
      const Result<std::optional<FrameFile::Frame>> found = file.frame_at(offset);
      if (!found) return fail(found.error());
      if (!*found || (*found)->header.type == FrameType::kEnd) break;
      const FrameFile::Frame& frame = **found;
      if (frame.bytes() > limit - offset) break;
      state_.synced = std::max(state_.synced, std::min(frame.header.synced, offset));
      Result<void> applied;
      if (!frame.payload.empty()) applied = handlers_.on_payload(frame.payload);
      if (!applied && applied.error().code() == Errc::kLost) {
        applied = report(damaged(file.name(), offset, applied.error().message()));
      }
      if (!applied) return applied;
      offset += frame.bytes();
      if (handlers_.on_progress) handlers_.on_progress(bytes_before_ + offset, total_bytes_);
    }
    return {};
  }

  /// Reports the flaw at `offset`, and moves that on to the next intact frame.
  Result<void> skip_damage(FrameFile& file, std::uint64_t& offset) {
    const bool cut_short = offset + sizeof(FrameHeader) > file.size();
    return report(damaged(file.name(), offset,
                          cut_short ? "it is cut short" : "a frame does not match its checksum"))
        .and_then([&] { return file.find_frame(offset + 1); })
        .map([&](std::uint64_t next) { offset = next; });
  }

  static Result<bool> has_end_frame_at(FrameFile& file, std::uint64_t offset) {
    return file.frame_at(offset).map([](const std::optional<FrameFile::Frame>& frame) {
      return frame && frame->header.type == FrameType::kEnd;
    });
  }

  Result<void> read_snapshot() {
    Result<std::optional<FrameFile>> opened = open(FileKind::kSnapshot, state_.snapshot);
    if (!opened) return fail(opened.error());
    if (!*opened) return {};
    FrameFile& file = **opened;
    state_.snapshot_bytes = file.size();
    if (handlers_.on_snapshot) handlers_.on_snapshot(std::min(file.header().detail, file.size()));
    std::uint64_t offset = sizeof(FileHeader);
    do {
      if (Result<void> applied = apply_frames(file, offset, file.size()); !applied) return applied;
      const Result<bool> ends = has_end_frame_at(file, offset);
      if (!ends) return fail(ends.error());
      const std::uint64_t end = offset + sizeof(FrameHeader);
      if (*ends && end < file.size()) {
        return report(damaged(file.name(), end, "bytes follow its end"));
      }
      if (*ends) break;
      if (Result<void> skipped = skip_damage(file, offset); !skipped) return skipped;
    } while (offset < file.size());
    bytes_before_ += file.size();
    return {};
  }

  Result<void> read_log(const std::vector<std::uint64_t>& segments) {
    std::uint64_t expected = std::max<std::uint64_t>(state_.snapshot, 1);
    if (segments.empty()) return report_missing(expected);
    // Each segment is read once the next has said where it ends.
    std::optional<FrameFile> previous;
    for (const std::uint64_t number : segments) {
      const bool follows = number == std::exchange(expected, number + 1);
      Result<void> done;
      if (!follows) done = report_missing(number - 1);
      if (!done) return done;
      Result<std::optional<FrameFile>> file = open(FileKind::kLog, number);
      if (!file) return fail(file.error());
      if (previous) {
        done = follows && *file && !(*file)->header_damage()
                   ? read_sealed(*previous, (*file)->header().detail)
                   : read_open(*previous, false);
        bytes_before_ += previous->size();
      }
      if (!done) return done;
      previous = std::move(*file);
    }
    return previous ? read_open(*previous, true) : Result<void>();
  }

  /// Reads a segment that was durable up to `end` before the next one was made.
  Result<void> read_sealed(FrameFile& file, std::uint64_t end) {
    state_.log_bytes += file.size();
    std::uint64_t offset = sizeof(FileHeader);
    do {
      Result<void> done = apply_frames(file, offset, end);
      if (done && offset < end) done = skip_damage(file, offset);
      if (!done) return done;
    } while (offset < std::min(end, file.size()));
    // The file gets this length only once its end frame is durable.
    if (file.size() != end + sizeof(FrameHeader)) return {};
    const Result<bool> ends = has_end_frame_at(file, end);
    if (!ends) return fail(ends.error());
    if (*ends) return {};
    return report(damaged(file.name(), end, "its end frame does not match its checksum"));
  }

  /// Reads a segment whose length no other file gives.
  Result<void> read_open(FrameFile& file, bool is_last) {
    state_.last_segment = file.header();
    state_.synced = sizeof(FileHeader);
    for (state_.end = sizeof(FileHeader);;) {
      if (auto applied = apply_frames(file, state_.end, file.size()); !applied) return applied;
      const Result<bool> ends = has_end_frame_at(file, state_.end);
      if (!ends) return fail(ends.error());
      if (*ends) return is_last ? report_missing(file.header().number + 1) : Result<void>();
      const Result<bool> was_durable = is_shown_durable(file, state_.end);
      if (!was_durable) return fail(was_durable.error());
      if (!*was_durable) break;
      if (Result<void> skipped = skip_damage(file, state_.end); !skipped) return skipped;
    }
    state_.log_bytes += state_.end;
    return file.is_zeros_from(state_.end).map([this](bool zeros) { state_.torn = !zeros; });
  }

  /// Whether a later frame was written after the byte at `flaw` had been synced.
  static Result<bool> is_shown_durable(FrameFile& file, std::uint64_t flaw) {
    for (std::uint64_t from = flaw + 1;;) {
      const Result<std::uint64_t> offset = file.find_frame(from);
      if (!offset) return fail(offset.error());
      const Result<std::optional<FrameFile::Frame>> frame = file.frame_at(*offset);
      if (!frame) return fail(frame.error());
      if (!*frame) return false;
      if ((*frame)->header.synced > flaw) return true;
      from = *offset + (*frame)->bytes();
    }
  }

  const Folder& folder_;
  const Content content_;
  const ReplayHandlers& handlers_;
  JournalState state_;
  bool has_id_ = false;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t bytes_before_ = 0;  ///< Of the files before the present one.
};

}  // namespace

Result<JournalState> replay(const Folder& folder, Content content, const ReplayHandlers& handlers) {
  return Replayer(folder, content, handlers).run();
}

std::string describe_tear(const Folder& folder, const JournalState& state) {
  return quote(folder.path_of(segment_name(state.last_segment.number))) +
         " ends with an unfinished write at offset " + std::to_string(state.end) +
         ", which is ignored";
}

}  // namespace rocketnet::storage
