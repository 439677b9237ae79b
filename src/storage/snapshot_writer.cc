#include "storage/snapshot_writer.h"

namespace rocketnet::storage {
namespace {

/// One large sync at the end would hold up those of the log.
constexpr std::uint64_t kSnapshotSyncEveryBytes = 8 * kMiB;

}  // namespace

Result<void> SnapshotWriter::open() {
  if (file_) return {};
  Result<std::unique_ptr<File>> file = folder_.create_temporary(snapshot_name(label_.number));
  if (!file) return fail(file.error());
  file_ = std::move(*file);
  stream_.emplace(label_, write_to(*file_));
  return {};
}

Result<void> SnapshotWriter::write(FrameBuffer& frame) {
  Result<void> written = open().and_then([&] { return stream_->write(frame); });
  if (!written || bytes_written() - synced_ < kSnapshotSyncEveryBytes) return written;
  synced_ = bytes_written();
  return file_->sync();
}

Result<void> SnapshotWriter::publish() {
  return open()
      .and_then([this] { return stream_->finish(); })
      .and_then([this] { return folder_.publish(snapshot_name(label_.number), *file_); })
      .and_then([this] { return remove_files_before(folder_, label_.number); });
}

void SnapshotWriter::discard() {
  stream_.reset();
  file_.reset();
  folder_.discard_temporary(snapshot_name(label_.number));
}

}  // namespace rocketnet::storage
