#include "storage/segment_writer.h"

#include <algorithm>
#include <vector>

#include "base/codec.h"

namespace rocketnet::storage {
namespace {

/// Room for a frame's header and for the marks that may follow it, and for an end frame with
/// padding after it.
constexpr std::uint64_t kOverheadBytes = 5 * sizeof(FrameHeader);

/// Larger frames would lose more by writing everything twice than their syncs gain.
constexpr std::size_t kLargestZeroFilledFrame = 48 * kKiB;
constexpr std::size_t kZeroFillBytes = 512 * kKiB;
/// The kernel caches a large write in large units, each of which is costly to write to again.
constexpr std::array<std::byte, 32 * kKiB> kZeros{};

/// `may_be_named` is set if the file may be in the folder, even though this fails.
Result<std::unique_ptr<File>> create_segment(const Folder& folder, const FileHeader& header,
                                             std::uint64_t room, bool& may_be_named) {
  const std::string name = segment_name(header.number);
  Result<std::unique_ptr<File>> file = folder.create_temporary(name);
  if (!file) return file;
  Result<void> made = (*file)->write(0, internal::encode(header));
  if (made && room > 0) made = (*file)->allocate(sizeof(FileHeader), room);
  may_be_named = may_be_named || made.has_value();
  if (made) made = folder.publish(name, **file);
  if (!made) {
    folder.discard_temporary(name);
    return fail(made.error());
  }
  // It is opened again so that errors give its real name. The log has moved on to it either way.
  Result<std::unique_ptr<File>> renamed = folder.open_file(name, OpenMode::kUpdate);
  return renamed ? std::move(renamed) : std::move(file);
}

}  // namespace

Result<void> SegmentWriter::create(const Folder& folder, Content content, std::uint64_t id,
                                   std::uint64_t number) {
  const FileHeader header = make_file_header({FileKind::kLog, content, id, number});
  bool may_be_named = false;
  return create_segment(folder, header, 0, may_be_named).map([](const std::unique_ptr<File>&) {});
}

Result<SegmentWriter> SegmentWriter::open(Folder folder, Content content, const JournalState& state,
                                          const SegmentOptions& options) {
  SegmentWriter writer(std::move(folder), content, options);
  writer.header_ = state.last_segment;
  Result<std::unique_ptr<File>> file =
      writer.folder_.open_file(segment_name(writer.header_.number), OpenMode::kUpdate);
  if (!file) return fail(file.error());
  writer.file_ = std::move(*file);
  const Result<std::uint64_t> size = writer.file_->size();
  if (!size) return fail(size.error());
  writer.end_ = writer.synced_ = writer.allocated_ = state.end;
  writer.must_roll_ = *size > sizeof(FileHeader) || writer.header_.version != kFormatVersion ||
                      writer.header_.content.version != content.version;

  // The last process may have died before it synced these frames or names. If its sync failed, the
  // kernel takes the frames for written, so they are written again.
  Result<void> durable = writer.rewrite(state.synced, state.end);
  if (durable) durable = writer.sync();
  if (durable) durable = writer.folder_.sync();
  if (!durable) return fail(durable.error());
  return writer;
}

Result<void> SegmentWriter::rewrite(std::uint64_t from, std::uint64_t to) {
  std::vector<std::byte> buffer(std::min<std::uint64_t>(to - from, kMiB));
  for (; from < to; from += buffer.size()) {
    buffer.resize(std::min<std::uint64_t>(to - from, buffer.size()));
    Result<void> copied = file_->read(from, buffer).and_then([&](std::size_t count) {
      return file_->write(from, Bytes(buffer).first(count));
    });
    if (!copied) return copied;
  }
  return {};
}

Result<void> SegmentWriter::make_room(std::uint64_t bytes) {
  bytes += kOverheadBytes;
  if (must_roll_) return roll(bytes);
  if (end_ + bytes <= allocated_) return {};
  const std::uint64_t wanted = end_ + bytes + options_.reserve_bytes / 2;
  return file_->allocate(allocated_, wanted - allocated_).map([&] { allocated_ = wanted; });
}

Result<void> SegmentWriter::write(FrameBuffer& frame) {
  if (Result<void> room = make_room(frame.payload_bytes()); !room) return room;
  const Bytes bytes = frame.seal(header_, end_, synced_);
  Result<void> written = zero_ahead(bytes.size());
  if (written) written = file_->write(end_, bytes);
  if (!written) return written;
  end_ += bytes.size();
  bytes_written_ += bytes.size() + sizeof(FrameHeader);
  frame.clear();
  return {};
}

Result<void> SegmentWriter::zero_ahead(std::size_t frame_bytes) {
  const std::uint64_t needed = end_ + frame_bytes + sizeof(FrameHeader);
  if (!options_.zero_fill || frame_bytes > kLargestZeroFilledFrame || needed <= zeroed_) return {};
  zeroed_ = std::max(zeroed_, end_);
  for (const std::uint64_t until = std::min(needed + kZeroFillBytes, allocated_);
       zeroed_ < until;) {
    const std::size_t count = std::min(until - zeroed_, kZeros.size() - zeroed_ % kZeros.size());
    Result<void> written = file_->write(zeroed_, Bytes(kZeros).first(count));
    if (!written) return written;
    zeroed_ += count;
  }
  return {};
}

// The mark is an empty frame. Without it, damage to the last records would pass for a torn write.
Result<void> SegmentWriter::mark_synced(std::uint64_t offset) {
  synced_ = offset;
  const FrameHeader mark = make_frame_header(header_, end_, FrameType::kData, {}, synced_);
  const Result<void> written = file_->write(end_, internal::encode(mark));
  if (written) end_ += sizeof mark;
  return written || is_disk_full(written.error()) ? Result<void>() : written;
}

/// A replay trusts an end frame that the file ends with, so until that is durable it must not.
Result<void> SegmentWriter::keep_padded() {
  const std::uint64_t least = end_ + 2 * sizeof(FrameHeader);
  return file_->size().and_then(
      [&](std::uint64_t size) { return size < least ? file_->resize(least) : Result<void>(); });
}

Result<void> SegmentWriter::roll(std::uint64_t room) {
  if (Result<void> synced = keep_padded().and_then([this] { return sync(); }); !synced) {
    return synced;
  }
  synced_ = end_;
  const FileHeader header =
      make_file_header({FileKind::kLog, content_, header_.id, header_.number + 1, end_});
  Result<std::unique_ptr<File>> next = create_segment(folder_, header, room, must_roll_);
  if (!next) return fail(next.error());

  // The end frame lets a replay notice that the next segment is missing.
  const FrameHeader last = make_frame_header(header_, end_, FrameType::kEnd, {}, end_);
  const Result<void> ended = file_->write(end_, internal::encode(last))
                                 .and_then([this] { return sync(); })
                                 .and_then([this] { return file_->resize(end_ + sizeof last); });
  file_ = std::move(*next);
  header_ = header;
  end_ = synced_ = zeroed_ = sizeof(FileHeader);
  allocated_ = end_ + room;
  must_roll_ = false;
  return ended || is_disk_full(ended.error()) ? Result<void>() : ended;
}

Result<void> SegmentWriter::close() {
  const bool empty = end_ == sizeof(FileHeader) && !must_roll_;
  // The reserve goes first, since a full disk may need it for the new segment.
  Result<void> closed = file_->resize(empty ? end_ : end_ + 2 * sizeof(FrameHeader));
  if (closed) closed = empty ? sync() : roll(0);
  if (closed || !is_disk_full(closed.error())) return closed;
  return sync();
}

}  // namespace rocketnet::storage
