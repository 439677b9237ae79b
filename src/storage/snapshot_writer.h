#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "storage/journal_files.h"
#include "storage/stream.h"

namespace rocketnet::storage {

/// Writes a snapshot file, which gets its name only once it is whole and durable. One thread at a
/// time uses it, and its calls block. It is of no use after an error. Errors: those of
/// `FileSystem`.
class SnapshotWriter {
 public:
  /// `label` has the kind kSnapshot. Nothing is written yet.
  SnapshotWriter(Folder folder, const FileLabel& label)
      : folder_(std::move(folder)), label_(label) {}

  /// Writes the frame, and clears it.
  [[nodiscard]] Result<void> write(FrameBuffer& frame);
  /// Ends the file and gives it its name. Then it removes the files that it replaces.
  [[nodiscard]] Result<void> publish();
  /// Removes the file instead.
  void discard();

  [[nodiscard]] std::uint64_t bytes_written() const {
    return stream_ ? stream_->bytes_written() : 0;
  }

 private:
  [[nodiscard]] Result<void> open();

  Folder folder_;
  FileLabel label_;
  std::unique_ptr<File> file_;
  std::optional<StreamWriter> stream_;
  std::uint64_t synced_ = 0;
};

}  // namespace rocketnet::storage
