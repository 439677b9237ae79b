#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/queue.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

// The format that all stored files and streams share: a header, frames, and an end frame.
// docs/durability.md describes it.

namespace rocketnet::storage {

inline constexpr std::array<char, 8> kFileMagic{'\x89', 'R', 'o', 'c', 'k', 'e', 't', '\n'};
inline constexpr std::uint32_t kFormatVersion = 1;

enum class FileKind : std::uint32_t { kLog = 1, kSnapshot, kStream, kDocument };

/// What the payloads of a file are. A reader takes its own version and earlier ones.
struct Content {
  std::array<char, 4> name{};
  std::uint32_t version = 1;
};

/// What a file's header says of it.
struct FileLabel {
  FileKind kind = FileKind::kStream;
  Content content{};
  std::uint64_t id = 0;      ///< The same in all the files of a journal.
  std::uint64_t number = 0;  ///< Of a segment, or of the first segment that follows a snapshot.
  /// For a segment, where the frames of the one before end. Otherwise about how many records
  /// follow.
  std::uint64_t detail = 0;
};

/// Its layout is the same in every version.
struct FileHeader {
  std::array<char, 8> magic = kFileMagic;
  std::uint32_t version = kFormatVersion;
  FileKind kind = FileKind::kStream;
  Content content{};
  std::uint64_t id = 0;
  std::uint64_t number = 0;
  std::uint64_t detail = 0;
  std::uint64_t checksum = 0;  ///< Of the fields before it. It also seeds those of the frames.
};
static_assert(sizeof(FileHeader) == 56);

inline constexpr std::array<char, 3> kFrameTag{'\xf7', 'F', 'R'};

enum class FrameType : char { kData = 'D', kEnd = 'E' };

/// Precedes a payload, which is read whole or not at all.
struct FrameHeader {
  std::array<char, 3> tag = kFrameTag;
  FrameType type = FrameType::kData;
  /// Of the header with this field 0, seeded with its file and its offset. So a frame is valid only
  /// in its own place, and a payload cannot imitate one.
  std::uint32_t header_checksum = 0;
  std::uint64_t payload_bytes = 0;
  /// In a log, how much of the file was durable when this was written. Damage before that offset
  /// is not the work of a crash.
  std::uint64_t synced = 0;
  std::uint64_t payload_checksum = 0;
};
static_assert(sizeof(FrameHeader) == 32);

[[nodiscard]] std::uint64_t checksum_of(const FileHeader& header);
[[nodiscard]] FileHeader make_file_header(const FileLabel& label);

/// Checks the first bytes of a file. Errors begin with `name`: kLost (it is damaged, or is not such
/// a file), kUnsupported (it is of a later format).
[[nodiscard]] Result<FileHeader> parse_file_header(Bytes bytes, FileKind kind, Content content,
                                                   std::string_view name);

/// The header of a frame that is to lie at `offset` in `file`.
[[nodiscard]] FrameHeader make_frame_header(const FileHeader& file, std::uint64_t offset,
                                            FrameType type, Bytes payload = {},
                                            std::uint64_t synced = 0);
[[nodiscard]] bool is_intact(const FrameHeader& frame, const FileHeader& file,
                             std::uint64_t offset);
[[nodiscard]] bool is_intact(const FrameHeader& frame, Bytes payload);

/// The error for damage to the file `name`. Its code is kLost.
[[nodiscard]] Error damaged(std::string_view name, std::uint64_t offset, std::string_view what);

/// A frame that is being filled. It keeps room for the header, so that one write takes both.
class FrameBuffer {
 public:
  FrameBuffer() { clear(); }

  [[nodiscard]] bool empty() const { return payload_bytes() == 0; }
  [[nodiscard]] std::size_t payload_bytes() const { return bytes_.size() - sizeof(FrameHeader); }
  /// Adds `count` bytes for the caller to fill, before its next call.
  [[nodiscard]] std::byte* extend(std::size_t count) { return bytes_.extend(count); }

  /// Fills in the header, and returns the whole frame.
  [[nodiscard]] Bytes seal(const FileHeader& file, std::uint64_t offset, std::uint64_t synced = 0);
  /// Keeps its memory, unless an unusually large frame has made it grow.
  void clear();

 private:
  internal::ByteQueue bytes_;
};

}  // namespace rocketnet::storage
