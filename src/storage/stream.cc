#include "storage/stream.h"

#include <algorithm>

#include "base/codec.h"

namespace rocketnet::storage {

ByteSink write_to(File& file) {
  return [&file, offset = std::uint64_t{0}](Bytes bytes) mutable {
    return file.write(std::exchange(offset, offset + bytes.size()), bytes);
  };
}

ByteSource read_from(File& file) {
  return [&file, offset = std::uint64_t{0}](MutableBytes into) mutable {
    Result<std::size_t> count = file.read(offset, into);
    offset += count.value_or(0);
    return count;
  };
}

Result<void> StreamWriter::put(Bytes bytes) {
  offset_ += bytes.size();
  return sink_(bytes);
}

Result<void> StreamWriter::write(FrameBuffer& frame) {
  Result<void> written = offset_ == 0 ? put(internal::encode(header_)) : Result<void>();
  if (written && !frame.empty()) written = put(frame.seal(header_, offset_));
  frame.clear();
  return written;
}

Result<void> StreamWriter::finish() {
  return flush().and_then([this] {
    const FrameHeader end = make_frame_header(header_, offset_, FrameType::kEnd);
    return put(internal::encode(end));
  });
}

Result<Bytes> StreamReader::read(std::size_t count) {
  std::size_t done = 0;
  while (done < count) {
    // The buffer grows only as bytes arrive, whatever length the input has announced.
    if (done == buffer_.size()) buffer_.resize(std::min(count, std::max(2 * done, 64 * kKiB)));
    const Result<std::size_t> more =
        source_(MutableBytes(buffer_).subspan(done, std::min(count, buffer_.size()) - done));
    if (!more) return fail(more.error());
    if (*more == 0) break;
    done += *more;
  }
  offset_ += done;
  return Bytes(buffer_).first(done);
}

Result<std::optional<Bytes>> StreamReader::next() {
  if (ended_) return std::nullopt;
  if (offset_ == 0) {
    const Result<FileHeader> header = read(sizeof(FileHeader)).and_then([this](Bytes bytes) {
      return parse_file_header(bytes, kind_, content_, name_);
    });
    if (!header) return fail(header.error());
    header_ = *header;
  }
  frame_offset_ = offset_;
  Result<Bytes> bytes = read(sizeof(FrameHeader));
  if (!bytes) return fail(bytes.error());
  FrameHeader frame;
  if (!internal::take_into(*bytes, frame)) return fail(reject_frame("it is cut short"));
  if (!is_intact(frame, header_, frame_offset_)) {
    return fail(reject_frame("a frame's header does not match its checksum"));
  }
  if (frame.payload_bytes > max_payload_bytes_) return fail(reject_frame("a frame is too long"));

  ended_ = frame.type == FrameType::kEnd;
  bytes = read(ended_ ? 1 : frame.payload_bytes);
  if (!bytes) return fail(bytes.error());
  if (ended_ && !bytes->empty()) return fail(damaged(name_, offset_ - 1, "bytes follow its end"));
  if (ended_) return std::nullopt;
  if (bytes->size() < frame.payload_bytes) return fail(reject_frame("it is cut short"));
  if (!is_intact(frame, *bytes)) return fail(reject_frame("a frame does not match its checksum"));
  return *bytes;
}

}  // namespace rocketnet::storage
