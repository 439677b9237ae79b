#include "rbmq/log/journal.h"

#include <algorithm>

#include "rocketnet/log.h"
#include "storage/snapshot_writer.h"

namespace rbmq::internal::log {
namespace {

/// As if each record had a frame of its own.
std::uint64_t max_journal_bytes(const Commit& commit) {
  constexpr std::size_t kOverhead = sizeof(RecordHead) + sizeof(storage::FrameHeader);
  std::uint64_t bytes = commit.run ? kOverhead + sizeof(RunRecord) : 0;
  for (const auto& [key, image] : commit.images) bytes += kOverhead + image.size();
  for (const Growth& growth : commit.growths)
    bytes += kOverhead + sizeof(MarkRecord) + growth.copied_bytes();
  return bytes;
}

}  // namespace

Journal::Journal(SegmentFiles& files, std::uint64_t id, std::size_t reserve_bytes)
    : files_(files),
      folder_(files.folder().child(kJournalFolder)),
      id_(id),
      reserve_bytes_(reserve_bytes) {}

Result<std::unique_ptr<Journal>> Journal::open(SegmentFiles& files,
                                               const storage::JournalState& state,
                                               const StoreSizes& sizes) {
  std::unique_ptr<Journal> journal(new Journal(files, state.id, sizes.reserve_bytes));
  auto writer = storage::SegmentWriter::open(journal->folder_, kJournalContent, state,
                                             {.reserve_bytes = sizes.reserve_bytes});
  if (!writer) return fail(writer.error());
  journal->writer_.emplace(std::move(*writer));
  return journal;
}

Result<std::unique_ptr<Journal>> Journal::create(SegmentFiles& files, std::uint64_t id,
                                                 Checkpoint* checkpoint, const StoreSizes& sizes) {
  const Journal journal(files, id, sizes.reserve_bytes);
  std::uint64_t number = 1;
  if (checkpoint != nullptr) {
    const auto old = storage::list_journal(journal.folder_);
    if (!old) return fail(old.error());
    if (!old->segments.empty()) number = std::max(number, old->segments.back() + 1);
    if (!old->snapshots.empty()) number = std::max(number, old->snapshots.back() + 1);
    checkpoint->number = number;
    // The snapshot comes first, since a crash in between must not leave a journal that looks sound.
    if (const auto written = journal.write_checkpoint(*checkpoint); !written)
      return fail(written.error());
  }
  const storage::JournalState state{.id = id,
                                    .last_segment = storage::make_file_header(
                                        {storage::FileKind::kLog, kJournalContent, id, number}),
                                    .end = sizeof(storage::FileHeader),
                                    .synced = sizeof(storage::FileHeader)};
  return storage::SegmentWriter::create(journal.folder_, kJournalContent, id, number).and_then([&] {
    return open(files, state, sizes);
  });
}

Result<void> Journal::check_padding(const storage::Folder& folder,
                                    const storage::JournalState& state) {
  const std::string name = storage::segment_name(state.last_segment.number);
  const auto file = folder.open_file(name, storage::OpenMode::kRead);
  if (!file) return fail(file.error());
  const Result<std::uint64_t> size = (*file)->size();
  if (!size) return fail(size.error());
  if (*size == sizeof(storage::FileHeader)) return {};
  std::array<std::byte, sizeof(storage::FrameHeader)> last{};
  if (*size >= state.end + last.size()) {
    const auto count = (*file)->read(*size - last.size(), last);
    if (!count) return fail(count.error());
    if (last == decltype(last){}) return {};
  }
  return fail(storage::damaged(rocketnet::quote(folder.path_of(name)), *size, "it is cut short"));
}

Result<Journal::Committed> Journal::commit(const Commit& commit) {
  if (Result<void> prepared = prepare_segments(commit); !prepared) return fail(prepared.error());
  Committed done{.journal_bytes = max_journal_bytes(commit)};
  if (done.journal_bytes > 0) {
    if (Result<void> written = record(commit, done.journal_bytes); !written)
      return fail(written.error());
  }
  if (!commit.rolls) return done;
  durable_room_end_ = 0;
  const Result<void> rolled = writer_->roll(0);
  if (rolled) done.rolled_to = writer_->end().segment;
  if (!rolled && !storage::is_disk_full(rolled.error())) return fail(rolled.error());
  return done;
}

/// The journal must not speak of a file, or of bytes that it does not hold, before they are
/// durable.
Result<void> Journal::prepare_segments(const Commit& commit) {
  std::vector<SegmentFilePtr> direct;
  for (const Growth& growth : commit.growths) {
    Result<void> written;
    if (growth.inherited_from)
      written = files_.rewrite(*growth.file, *growth.inherited_from, growth.end.position);
    for (const Extent& extent : growth.copied) {
      if (written && commit.writes_extents) written = extent.write(files_);
    }
    if (!written) return written;
    if (growth.copied.empty()) direct.push_back(growth.file);
  }
  return files_.sync(direct).and_then([this] { return files_.sync_new_names(); });
}

Result<void> Journal::write_frames(const Commit& commit) {
  using rocketnet::internal::encode;
  // A frame of this size stays in the processor's cache, and its memory is reused.
  constexpr std::size_t kFrameBytes = 512 * kKiB;
  frame_.clear();
  if (commit.run) add_record(frame_, RecordKind::kRun, encode(*commit.run));
  for (const auto& [key, image] : commit.images)
    add_record(frame_, RecordKind::kImage, rocketnet::bytes_of(image));
  // An image and the marks of its log make sense only together, so they share the first frame.
  for (const bool with_images : {true, false}) {
    for (const Growth& growth : commit.growths) {
      if (commit.images.contains(growth.file->id.log.key()) != with_images) continue;
      if (!with_images && frame_.payload_bytes() >= kFrameBytes) {
        if (Result<void> written = writer_->write(frame_); !written) return written;
      }
      const MarkRecord mark{growth.file->id, growth.end, growth.committed};
      std::byte* at = add_record(frame_, RecordKind::kMark, encode(mark), growth.copied_bytes());
      for (const Extent& extent : growth.copied)
        at = rocketnet::internal::put_bytes(at, extent.bytes);
    }
  }
  return writer_->write(frame_);
}

Result<void> Journal::record(const Commit& commit, std::uint64_t bytes) {
  Result<void> done;
  if (writer_->end().offset + bytes > durable_room_end_)
    done = writer_->make_room(bytes).and_then([this] { return writer_->sync(); });
  if (done) done = write_frames(commit);
  if (!done) return done;
  // This sync makes the room for the next commits durable too.
  const std::uint64_t end = writer_->end().offset;
  const Result<void> refilled = writer_->refill_reserve();
  if (refilled) durable_room_end_ = end + reserve_bytes_;
  if (!refilled && !storage::is_disk_full(refilled.error())) return refilled;
  return writer_->sync().and_then([&] { return writer_->mark_synced(end); });
}

Result<std::uint64_t> Journal::write_checkpoint(const Checkpoint& checkpoint) const {
  Result<void> done = files_.sync(checkpoint.unsynced);
  for (const Checkpoint::FiledIndex& filed : checkpoint.indexes) {
    if (done) done = files_.write_index(*filed.file, *filed.index);
  }
  storage::SnapshotWriter snapshot(folder_, {storage::FileKind::kSnapshot, kJournalContent, id_,
                                             checkpoint.number, checkpoint.images.size()});
  storage::FrameBuffer frame;
  add_record(frame, RecordKind::kRun, rocketnet::internal::encode(checkpoint.run));
  for (const std::string& image : checkpoint.images) {
    if (done && frame.payload_bytes() >= storage::StreamWriter::kFrameBytes)
      done = snapshot.write(frame);
    if (done) add_record(frame, RecordKind::kImage, rocketnet::bytes_of(image));
  }
  if (done) done = snapshot.write(frame);
  if (done) done = snapshot.publish();
  if (done) return snapshot.bytes_written();
  snapshot.discard();
  return fail(done.error());
}

}  // namespace rbmq::internal::log
