#include "storage/frame_file.h"

#include <algorithm>
#include <cstring>

#include "base/codec.h"
#include "rocketnet/log.h"

namespace rocketnet::storage {
namespace {

/// Small enough that the bytes are still in the processor's cache when they are used.
constexpr std::uint64_t kReadBytes = 256 * kKiB;

}  // namespace

Result<FrameFile> FrameFile::open(const Folder& folder, std::string_view name, FileKind kind,
                                  Content content) {
  Result<std::unique_ptr<File>> file = folder.open_file(name, OpenMode::kRead);
  if (!file) return fail(file.error());
  const Result<std::uint64_t> size = (*file)->size();
  if (!size) return fail(size.error());
  std::array<std::byte, sizeof(FileHeader)> start{};
  const Result<std::size_t> count = (*file)->read(0, start);
  if (!count) return fail(count.error());

  FrameFile opened(std::move(*file), quote(folder.path_of(name)), *size);
  const Result<FileHeader> header =
      parse_file_header(Bytes(start).first(*count), kind, content, opened.name_);
  std::memcpy(static_cast<void*>(&opened.header_), start.data(), start.size());
  if (header) return opened;

  // The frames need only the header's checksum, and damage may have spared that or its sources.
  opened.header_damage_ = header.error();
  for (const std::uint64_t checksum : {opened.header_.checksum, checksum_of(opened.header_)}) {
    opened.header_.checksum = checksum;
    const bool readable = opened.frame_at(sizeof(FileHeader)).value_or(std::nullopt).has_value();
    if (readable && header.error().code() == Errc::kLost) return opened;
  }
  return fail(header.error());
}

Result<std::size_t> FrameFile::read(std::uint64_t offset, MutableBytes into) {
  constexpr std::uint64_t kBlockBytes = 4 * kKiB;
  Result<std::size_t> whole = file_->read(offset, into);
  if (whole) return whole;
  for (std::size_t done = 0; done < into.size();) {
    const std::uint64_t at = offset + done;
    const MutableBytes piece =
        into.subspan(done, std::min(into.size() - done, kBlockBytes - at % kBlockBytes));
    const Result<std::size_t> count = file_->read(at, piece);
    if (count && *count < piece.size()) return done + *count;
    if (!count && !on_bad_block_)
      return fail(count.error().within("at offset " + std::to_string(at)));
    if (!count) std::ranges::fill(piece, std::byte{0});
    if (!count && bad_blocks_.insert(at / kBlockBytes).second) {
      on_bad_block_(damaged(name_, at, count.error().message()));
    }
    done += piece.size();
  }
  return into.size();
}

Result<Bytes> FrameFile::window(std::uint64_t offset, std::uint64_t count) {
  if (offset >= size_) return Bytes();
  count = std::min(count, size_ - offset);
  const bool overlaps = offset >= buffer_offset_ && offset < buffer_offset_ + buffered_;
  const std::size_t skipped = overlaps ? offset - buffer_offset_ : buffered_;
  const std::size_t kept = buffered_ - skipped;
  if (kept >= count) return Bytes(buffer_).subspan(skipped, kept);

  // A large frame is read with the next one's header and no more, so that nothing has to be moved.
  const std::size_t wanted =
      std::min(std::max(count + sizeof(FrameHeader), kReadBytes), size_ - offset);
  if (kept > 0) std::memmove(buffer_.data(), &buffer_[skipped], kept);
  if (buffer_.size() < wanted) buffer_.resize(wanted);
  buffer_offset_ = offset;
  buffered_ = kept;
  const Result<std::size_t> more =
      read(offset + kept, MutableBytes(buffer_).subspan(kept, wanted - kept));
  if (!more) return fail(more.error());
  buffered_ += *more;
  if (buffered_ < wanted) return fail(Errc::kSystem, name_ + " has shrunk while it was read");
  return Bytes(buffer_).first(buffered_);
}

Result<std::optional<FrameFile::Frame>> FrameFile::frame_at(std::uint64_t offset) {
  Result<Bytes> bytes = window(offset, sizeof(FrameHeader));
  if (!bytes) return fail(bytes.error());
  Frame frame;
  if (!internal::take_into(*bytes, frame.header) || !is_intact(frame.header, header_, offset) ||
      frame.header.payload_bytes > size_ - offset - sizeof(FrameHeader)) {
    return std::nullopt;
  }
  bytes = window(offset, sizeof(FrameHeader) + frame.header.payload_bytes);
  if (!bytes) return fail(bytes.error());
  frame.payload = bytes->subspan(sizeof(FrameHeader), frame.header.payload_bytes);
  if (!is_intact(frame.header, frame.payload)) return std::nullopt;
  return frame;
}

Result<std::uint64_t> FrameFile::find_frame(std::uint64_t offset) {
  while (offset + sizeof(FrameHeader) <= size_) {
    const Result<Bytes> bytes = window(offset, sizeof(FrameHeader));
    if (!bytes) return fail(bytes.error());
    const std::size_t skipped = text_of(*bytes).find(kFrameTag.front());
    if (skipped == std::string_view::npos) {
      offset += bytes->size();
      continue;
    }
    offset += skipped;
    const Result<std::optional<Frame>> frame = frame_at(offset);
    if (!frame) return fail(frame.error());
    if (*frame) return offset;
    ++offset;
  }
  return size_;
}

Result<bool> FrameFile::is_zeros_from(std::uint64_t offset) {
  while (offset < size_) {
    const Result<Bytes> bytes = window(offset, 1);
    if (!bytes) return fail(bytes.error());
    // They are all zeros if the first is, and each equals the next.
    if (bytes->front() != std::byte{0} ||
        std::memcmp(bytes->data(), bytes->data() + 1, bytes->size() - 1) != 0) {
      return false;
    }
    offset += bytes->size();
  }
  return true;
}

}  // namespace rocketnet::storage
