#include "rbmq/log/spare_room.h"

#include <algorithm>

namespace rbmq::internal::log {

SpareRoom::SpareRoom(storage::Folder folder, const StoreSizes& sizes)
    : folder_(std::move(folder)),
      bytes_(sizes.reserve_bytes / 2),
      most_bytes_(sizes.buffer_bytes + sizes.buffer_bytes / 2),
      margin_bytes_(sizes.reserve_bytes / 2) {}

Result<void> SpareRoom::take() {
  const auto file = folder_.open_file(kFileName, storage::OpenMode::kCreate);
  if (!file) return fail(file.error());
  if (Result<void> least = (*file)->allocate(0, bytes_ + margin_bytes_); !least) {
    std::ignore = release();
    return least;
  }
  return grow(**file);
}

Result<void> SpareRoom::grow() {
  if (bytes_ >= most_bytes_) return {};
  return folder_.open_file(kFileName, storage::OpenMode::kUpdate)
      .and_then([this](const auto& file) { return grow(*file); });
}

Result<void> SpareRoom::grow(storage::File& file) {
  // It grows only while it leaves as much as it takes, so a small disk stays usable.
  while (bytes_ < most_bytes_) {
    const std::uint64_t more = std::min(2 * bytes_, most_bytes_);
    if (!file.allocate(0, 2 * more)) break;
    bytes_ = more;
  }
  return file.resize(bytes_);
}

}  // namespace rbmq::internal::log
