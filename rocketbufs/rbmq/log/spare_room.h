#pragma once

#include "rbmq/log/format.h"

namespace rbmq::internal::log {

/// A file that holds room on the disk for the batches that have been accepted and not yet written.
/// Without it a full disk would leave them in doubt, and keep retention from their segments.
///
/// One thread at a time uses it, and its calls block. Errors: those of `FileSystem`.
class SpareRoom {
 public:
  static constexpr std::string_view kFileName = "spare";

  SpareRoom(storage::Folder folder, const StoreSizes& sizes);

  /// Takes as much as it has held before, and more if the disk has plenty. It fails unless some
  /// room is left besides.
  [[nodiscard]] Result<void> take();
  /// Adds to what it holds, if that is too little and the disk now has plenty.
  [[nodiscard]] Result<void> grow();
  [[nodiscard]] Result<void> release() const { return folder_.remove(kFileName); }

 private:
  [[nodiscard]] Result<void> grow(storage::File& file);

  storage::Folder folder_;
  std::uint64_t bytes_;
  std::uint64_t most_bytes_;
  std::uint64_t margin_bytes_;
};

}  // namespace rbmq::internal::log
