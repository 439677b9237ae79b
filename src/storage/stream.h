#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "storage/file_system.h"
#include "storage/frame.h"

// Writes and reads the format of frame.h from front to back, as a pipe needs. Each class belongs to
// one thread at a time, and is of no use after an error.

namespace rocketnet::storage {

/// Takes all the bytes, or fails.
using ByteSink = std::function<Result<void>(Bytes)>;
/// Fills a part of the buffer, and says how much. 0 means that the input has ended.
using ByteSource = std::function<Result<std::size_t>(MutableBytes)>;

/// These start at the front of `file`, which must outlive them.
[[nodiscard]] ByteSink write_to(File& file);
[[nodiscard]] ByteSource read_from(File& file);

/// Errors: those of the sink.
class StreamWriter {
 public:
  /// `flush_if_full` ends a frame of this size.
  static constexpr std::size_t kFrameBytes = 256 * kKiB;

  StreamWriter(const FileLabel& label, ByteSink sink)
      : header_(make_file_header(label)), sink_(std::move(sink)) {}

  /// Adds `count` bytes to the present frame, for the caller to fill before its next call.
  [[nodiscard]] std::byte* extend(std::size_t count) { return frame_.extend(count); }
  void append(Bytes bytes) { internal::put_bytes(extend(bytes.size()), bytes); }

  /// Ends the present frame, and passes it to the sink.
  [[nodiscard]] Result<void> flush() { return write(frame_); }
  [[nodiscard]] Result<void> flush_if_full() {
    return frame_.payload_bytes() >= kFrameBytes ? flush() : Result<void>();
  }
  /// Writes a frame that was filled elsewhere, and clears it.
  [[nodiscard]] Result<void> write(FrameBuffer& frame);
  /// Flushes, and writes the end frame, without which a reader takes the stream for cut short.
  [[nodiscard]] Result<void> finish();

  [[nodiscard]] std::uint64_t bytes_written() const { return offset_; }

 private:
  [[nodiscard]] Result<void> put(Bytes bytes);

  FileHeader header_;
  ByteSink sink_;
  FrameBuffer frame_;
  std::uint64_t offset_ = 0;
};

class StreamReader {
 public:
  /// Errors begin with `name`. A frame of more than `max_payload_bytes` counts as damage.
  StreamReader(FileKind kind, Content content, std::string name, ByteSource source,
               std::size_t max_payload_bytes)
      : kind_(kind),
        content_(content),
        name_(std::move(name)),
        source_(std::move(source)),
        max_payload_bytes_(max_payload_bytes) {}

  /// The next frame's payload, which lasts until the next call, or nothing after the end frame.
  /// Errors: the source's, kLost (damaged or cut short), kUnsupported (a later format).
  [[nodiscard]] Result<std::optional<Bytes>> next();

  /// Known once `next` has succeeded.
  [[nodiscard]] const FileHeader& header() const { return header_; }
  [[nodiscard]] std::uint64_t bytes_read() const { return offset_; }
  /// The error for a payload that is intact, but makes no sense to the caller.
  [[nodiscard]] Error reject_frame(std::string_view what) const {
    return damaged(name_, frame_offset_, what);
  }

 private:
  /// Gives fewer bytes only at the end of the input.
  [[nodiscard]] Result<Bytes> read(std::size_t count);

  FileKind kind_;
  Content content_;
  std::string name_;
  ByteSource source_;
  std::size_t max_payload_bytes_;
  FileHeader header_;
  std::vector<std::byte> buffer_;
  std::uint64_t offset_ = 0;
  std::uint64_t frame_offset_ = 0;
  bool ended_ = false;
};

}  // namespace rocketnet::storage
