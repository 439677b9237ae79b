#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "rbmq/log/format.h"

namespace rbmq::internal::log {

/// Stands for a segment's file, which need not be open, nor exist yet. Threads share it.
class SegmentFile {
 public:
  SegmentFile(const SegmentId& segment, bool is_made) : id(segment), is_made_(is_made) {}

  [[nodiscard]] std::string name() const { return FileName{FileName::Kind::kSegment, id}.text(); }
  [[nodiscard]] std::string index_name() const {
    return FileName{FileName::Kind::kIndex, id}.text();
  }
  /// It does not block, and may say no when in doubt.
  [[nodiscard]] bool is_open();

  const SegmentId id;

 private:
  friend class SegmentFiles;

  std::mutex mutex_;
  std::weak_ptr<storage::File> handle_;
  bool is_made_;
  std::atomic<bool> is_removed_ = false;
  /// The kernel tells only one of two syncs at once that they have failed.
  std::mutex sync_mutex_;
};

using SegmentFilePtr = std::shared_ptr<SegmentFile>;

/// The folder of a store's segments, of which it keeps a bounded number open. Any thread may use
/// it, and its calls block. Changes to a segment that has been removed succeed and do nothing. Once
/// a sync has failed, every later one fails without being tried. Errors: those of `FileSystem`.
class SegmentFiles {
 public:
  explicit SegmentFiles(storage::Folder folder) : folder_(std::move(folder)) {}

  [[nodiscard]] const storage::Folder& folder() const { return folder_; }
  /// Its path in quotes, for messages.
  [[nodiscard]] std::string describe(const SegmentFile& file) const;

  /// Makes the file if need be. Null if it has been removed.
  [[nodiscard]] Result<std::shared_ptr<storage::File>> open(SegmentFile& file);
  [[nodiscard]] Result<void> write(SegmentFile& file, std::uint64_t position, Bytes bytes);
  /// Writes a range again as it reads. After a failed sync the kernel takes it for written.
  [[nodiscard]] Result<void> rewrite(SegmentFile& file, std::uint64_t from, std::uint64_t to);
  [[nodiscard]] Result<void> sync(const std::vector<SegmentFilePtr>& files);
  /// Durably cuts the file off there, if it is longer and can be opened.
  [[nodiscard]] Result<void> shorten(SegmentFile& file, std::uint64_t bytes);
  /// Removes its index too.
  [[nodiscard]] Result<void> remove(SegmentFile& file);
  /// Gives a temporary file, which has been synced, the segment's name.
  [[nodiscard]] Result<void> publish(const SegmentFile& file);

  [[nodiscard]] Result<void> write_index(const SegmentFile& file, const Index& index);
  /// Empty if it is missing or damaged.
  [[nodiscard]] std::optional<Index> read_index(const SegmentFile& file) const;

  [[nodiscard]] Result<void> make_empty_file(std::string_view name) const;
  [[nodiscard]] Result<void> sync_folder();
  /// The same, but only if a segment has been made since.
  [[nodiscard]] Result<void> sync_new_names();
  void close_all();

  [[nodiscard]] std::uint64_t syncs() const { return syncs_; }

 private:
  [[nodiscard]] Result<void> sync_one(SegmentFile& file);
  [[nodiscard]] Result<void> earlier_failure();
  [[nodiscard]] Result<void> note_sync(Result<void> result);

  const storage::Folder folder_;
  std::atomic<bool> has_new_names_ = false;
  std::atomic<std::uint64_t> syncs_ = 0;
  std::mutex mutex_;
  std::deque<std::shared_ptr<storage::File>> open_;
  std::optional<Error> failure_;
};

}  // namespace rbmq::internal::log
