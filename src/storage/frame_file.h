#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "storage/folder.h"

namespace rocketnet::storage {

/// Reads the frames of a file that may be damaged, at any offset. It belongs to one thread, and
/// blocks. Errors: those of `FileSystem`.
class FrameFile {
 public:
  struct Frame {
    FrameHeader header;
    Bytes payload;  ///< It lasts until the next call.

    [[nodiscard]] std::uint64_t bytes() const { return sizeof(FrameHeader) + payload.size(); }
  };

  /// Errors: also those of `parse_file_header`, unless the frames can be read in spite of one.
  [[nodiscard]] static Result<FrameFile> open(const Folder& folder, std::string_view name,
                                              FileKind kind, Content content);

  [[nodiscard]] const FileHeader& header() const { return header_; }
  /// That error, if there was one. Then only the header's checksum can be relied on.
  [[nodiscard]] const std::optional<Error>& header_damage() const { return header_damage_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Its path in quotes, for messages.
  [[nodiscard]] const std::string& name() const { return name_; }

  /// From now on a block that cannot be read is passed to `report`, once, and reads as zeros.
  void tolerate_bad_blocks(std::function<void(const Error&)> report) {
    on_bad_block_ = std::move(report);
  }

  /// Nothing if no intact frame starts there.
  [[nodiscard]] Result<std::optional<Frame>> frame_at(std::uint64_t offset);
  /// The offset of the first intact frame from `offset` on, or else the file's size.
  [[nodiscard]] Result<std::uint64_t> find_frame(std::uint64_t offset);
  [[nodiscard]] Result<bool> is_zeros_from(std::uint64_t offset);

 private:
  FrameFile(std::unique_ptr<File> file, std::string name, std::uint64_t size)
      : file_(std::move(file)), name_(std::move(name)), size_(size) {}

  /// The bytes from `offset` on that are in memory: at least `count`, unless the file ends first.
  [[nodiscard]] Result<Bytes> window(std::uint64_t offset, std::uint64_t count);
  [[nodiscard]] Result<std::size_t> read(std::uint64_t offset, MutableBytes into);

  std::unique_ptr<File> file_;
  std::string name_;
  std::uint64_t size_;
  FileHeader header_;
  std::optional<Error> header_damage_;
  std::function<void(const Error&)> on_bad_block_;
  std::set<std::uint64_t> bad_blocks_;
  std::vector<std::byte> buffer_;
  std::uint64_t buffer_offset_ = 0;
  std::size_t buffered_ = 0;
};

}  // namespace rocketnet::storage
