#include "storage/frame.h"

#include <fmt/core.h>
#ifdef ROCKET_XXH3_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

#include <cstddef>

#include "base/codec.h"

namespace rocketnet::storage {
namespace {

using internal::encode;

std::uint64_t checksum(Bytes bytes, std::uint64_t seed = 0) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::uint32_t checksum(FrameHeader frame, const FileHeader& file, std::uint64_t offset) {
  frame.header_checksum = 0;
  return static_cast<std::uint32_t>(checksum(encode(frame), file.checksum + offset));
}

Error later_format(std::string_view name, std::uint32_t found, std::uint32_t known, bool intact) {
  const std::string text =
      fmt::format("is of format {}, later than the {} that this release reads", found, known);
  if (!intact) return damaged(name, 0, "its header's checksum does not match, or it " + text);
  return {Errc::kUnsupported, fmt::format("{} {}; use a later release", name, text)};
}

}  // namespace

std::uint64_t checksum_of(const FileHeader& header) {
  return checksum(encode(header).first(offsetof(FileHeader, checksum)));
}

FileHeader make_file_header(const FileLabel& label) {
  FileHeader header{.kind = label.kind,
                    .content = label.content,
                    .id = label.id,
                    .number = label.number,
                    .detail = label.detail};
  header.checksum = checksum_of(header);
  return header;
}

Result<FileHeader> parse_file_header(Bytes bytes, FileKind kind, Content content,
                                     std::string_view name) {
  const bool has_magic = text_of(bytes).starts_with({kFileMagic.data(), kFileMagic.size()});
  if (bytes.empty()) return fail(damaged(name, 0, "it is empty"));
  if (!has_magic) return fail(damaged(name, 0, "it does not begin with the magic number"));
  FileHeader header;
  if (!internal::take_into(bytes, header)) return fail(damaged(name, 0, "its header is cut short"));
  const bool intact = header.checksum == checksum_of(header);
  if (header.version > kFormatVersion) {
    return fail(later_format(name, header.version, kFormatVersion, intact));
  }
  if (header.content.name == content.name && header.content.version > content.version) {
    return fail(later_format(name, header.content.version, content.version, intact));
  }
  if (!intact) return fail(damaged(name, 0, "its header's checksum does not match"));
  if (header.kind != kind || header.content.name != content.name) {
    return fail(Errc::kLost, fmt::format("{} is another kind of file than is needed here", name));
  }
  return header;
}

FrameHeader make_frame_header(const FileHeader& file, std::uint64_t offset, FrameType type,
                              Bytes payload, std::uint64_t synced) {
  FrameHeader frame{.type = type,
                    .payload_bytes = payload.size(),
                    .synced = synced,
                    .payload_checksum = checksum(payload)};
  frame.header_checksum = checksum(frame, file, offset);
  return frame;
}

bool is_intact(const FrameHeader& frame, const FileHeader& file, std::uint64_t offset) {
  const bool known =
      frame.type == FrameType::kData || (frame.type == FrameType::kEnd && frame.payload_bytes == 0);
  return frame.tag == kFrameTag && known && frame.header_checksum == checksum(frame, file, offset);
}

bool is_intact(const FrameHeader& frame, Bytes payload) {
  return frame.payload_checksum == checksum(payload);
}

Error damaged(std::string_view name, std::uint64_t offset, std::string_view what) {
  return {Errc::kLost, fmt::format("{} is damaged at offset {}: {}", name, offset, what)};
}

Bytes FrameBuffer::seal(const FileHeader& file, std::uint64_t offset, std::uint64_t synced) {
  const Bytes frame = bytes_.bytes();
  const FrameHeader header =
      make_frame_header(file, offset, FrameType::kData, frame.subspan(sizeof(FrameHeader)), synced);
  internal::put_bytes(const_cast<std::byte*>(frame.data()), encode(header));
  return frame;
}

void FrameBuffer::clear() {
  constexpr std::size_t kKeptBytes = 4 * kMiB;
  bytes_.consume(bytes_.size());
  if (bytes_.allocated_bytes() > kKeptBytes) bytes_.trim();
  bytes_.extend(sizeof(FrameHeader));
}

}  // namespace rocketnet::storage
