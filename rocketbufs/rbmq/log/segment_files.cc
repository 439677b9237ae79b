#include "rbmq/log/segment_files.h"

#include <algorithm>

#include "rocketnet/log.h"

namespace rbmq::internal::log {
namespace {

constexpr std::size_t kMaxOpenSegments = 256;

}  // namespace

bool SegmentFile::is_open() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock.owns_lock() && !handle_.expired();
}

std::string SegmentFiles::describe(const SegmentFile& file) const {
  return rocketnet::quote(folder_.path_of(file.name()));
}

Result<std::shared_ptr<storage::File>> SegmentFiles::open(SegmentFile& file) {
  const std::lock_guard file_lock(file.mutex_);
  if (file.is_removed_) return nullptr;
  if (auto handle = file.handle_.lock()) return handle;
  const auto mode = file.is_made_ ? storage::OpenMode::kUpdate : storage::OpenMode::kCreate;
  auto opened = folder_.open_file(file.name(), mode);
  if (!opened && storage::is_disk_full(opened.error())) {
    // The process may be out of descriptors.
    close_all();
    opened = folder_.open_file(file.name(), mode);
  }
  if (!opened) return fail(opened.error());
  if (!std::exchange(file.is_made_, true)) has_new_names_ = true;
  std::shared_ptr<storage::File> handle = std::move(*opened);
  file.handle_ = handle;
  std::shared_ptr<storage::File> oldest;  // It is closed outside the lock.
  const std::lock_guard lock(mutex_);
  open_.push_back(handle);
  if (open_.size() > kMaxOpenSegments) {
    oldest = std::move(open_.front());
    open_.pop_front();
  }
  return handle;
}

Result<void> SegmentFiles::write(SegmentFile& file, std::uint64_t position, Bytes bytes) {
  const auto handle = open(file);
  if (!handle) return fail(handle.error());
  return *handle ? (*handle)->write(position, bytes) : Result<void>();
}

Result<void> SegmentFiles::rewrite(SegmentFile& file, std::uint64_t from, std::uint64_t to) {
  const auto handle = open(file);
  if (!handle) return fail(handle.error());
  std::vector<std::byte> buffer(std::min<std::uint64_t>(to - from, 256 * kKiB));
  for (; *handle && from < to; from += buffer.size()) {
    buffer.resize(std::min<std::uint64_t>(to - from, buffer.size()));
    Result<void> copied = (*handle)->read(from, buffer).and_then([&](std::size_t count) {
      return (*handle)->write(from, Bytes(buffer).first(count));
    });
    if (!copied) return copied;
  }
  return {};
}

Result<void> SegmentFiles::sync(const std::vector<SegmentFilePtr>& files) {
  if (files.size() > 1) {
    for (const SegmentFilePtr& file : files) {
      if (const auto handle = open(*file).value_or(nullptr)) handle->start_sync();
    }
  }
  for (const SegmentFilePtr& file : files) {
    if (Result<void> synced = sync_one(*file); !synced) return synced;
  }
  return earlier_failure();
}

Result<void> SegmentFiles::sync_one(SegmentFile& file) {
  const auto handle = open(file);
  if (!handle) return fail(handle.error());
  if (!*handle) return {};
  const std::lock_guard lock(file.sync_mutex_);
  return earlier_failure().and_then([&] { return note_sync((*handle)->sync()); });
}

Result<void> SegmentFiles::shorten(SegmentFile& file, std::uint64_t bytes) {
  const auto handle = open(file).value_or(nullptr);
  if (!handle || handle->size().value_or(0) <= bytes) return {};
  return handle->resize(bytes).and_then([&] { return sync_one(file); });
}

Result<void> SegmentFiles::remove(SegmentFile& file) {
  std::shared_ptr<storage::File> handle;
  {
    const std::lock_guard file_lock(file.mutex_);
    file.is_removed_ = true;
    handle = file.handle_.lock();
  }
  if (handle) {
    const std::lock_guard lock(mutex_);
    std::erase(open_, handle);
  }
  return folder_.remove(file.index_name()).and_then([&] { return folder_.remove(file.name()); });
}

Result<void> SegmentFiles::publish(const SegmentFile& file) {
  const std::string path = folder_.path_of(file.name());
  return folder_.file_system()
      .rename(path + std::string(storage::kTemporarySuffix), path)
      .map([this] { has_new_names_ = true; });
}

Result<void> SegmentFiles::write_index(const SegmentFile& file, const Index& index) {
  Result<void> written = folder_.write_document(
      file.index_name(), kIndexContent, rocketnet::text_of(std::as_bytes(std::span(index))));
  return file.is_removed_ && written ? folder_.remove(file.index_name()) : written;
}

std::optional<Index> SegmentFiles::read_index(const SegmentFile& file) const {
  const Result<std::string> text = folder_.read_document(file.index_name(), kIndexContent);
  if (!text) return {};
  Index index;
  index.reserve(text->size() / sizeof(Place));
  Place last{.offset = file.id.base};
  for (Bytes rest = rocketnet::bytes_of(*text); !rest.empty(); last = index.back()) {
    const auto place = rocketnet::internal::take<Place>(rest);
    if (!place || place->offset <= last.offset || place->position < last.position) return {};
    index.push_back(*place);
  }
  return index;
}

Result<void> SegmentFiles::make_empty_file(std::string_view name) const {
  return folder_.open_file(name, storage::OpenMode::kCreate).map([](const auto&) {});
}

Result<void> SegmentFiles::sync_folder() {
  return earlier_failure().and_then([this] { return note_sync(folder_.sync()); });
}

Result<void> SegmentFiles::sync_new_names() {
  if (!has_new_names_.exchange(false)) return {};
  Result<void> synced = sync_folder();
  if (!synced) has_new_names_ = true;
  return synced;
}

void SegmentFiles::close_all() {
  std::deque<std::shared_ptr<storage::File>> closed;
  const std::lock_guard lock(mutex_);
  closed.swap(open_);
}

Result<void> SegmentFiles::earlier_failure() {
  const std::lock_guard lock(mutex_);
  return failure_ ? fail(*failure_) : Result<void>();
}

Result<void> SegmentFiles::note_sync(Result<void> result) {
  ++syncs_;
  if (result || storage::is_disk_full(result.error())) return result;
  std::ignore = make_empty_file(kFailureFile);
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = result.error();
  return result;
}

}  // namespace rbmq::internal::log
