#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "storage/file_system.h"
#include "storage/frame.h"

namespace rocketnet::storage {

/// Ends the name of a file that is not complete. Whoever next owns the folder may remove it.
inline constexpr std::string_view kTemporarySuffix = ".tmp";

/// A folder of a file system, which must outlive it. Copies, and the folders within it, share its
/// lock. Any thread may use it, and every call may block. Errors: those of `FileSystem`.
class Folder {
 public:
  /// Locks a folder that exists. Errors: also kExists (somebody else has the lock).
  [[nodiscard]] static Result<Folder> open(FileSystem& file_system, std::string path);
  /// The same, but first makes it and its parents, durably, if they are missing.
  [[nodiscard]] static Result<Folder> create(FileSystem& file_system, std::string path);

  /// The folder of that name in this one, which need not exist.
  [[nodiscard]] Folder child(std::string_view name) const;
  /// The same, but makes it durably if it is missing.
  [[nodiscard]] Result<Folder> make_child(std::string_view name) const;
  /// Removes that folder and the files in it.
  [[nodiscard]] Result<void> remove_child(std::string_view name) const;

  [[nodiscard]] FileSystem& file_system() const { return *file_system_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string path_of(std::string_view name) const;

  [[nodiscard]] Result<std::vector<std::string>> list() const;
  [[nodiscard]] Result<std::unique_ptr<File>> open_file(std::string_view name, OpenMode mode) const;
  [[nodiscard]] Result<void> remove(std::string_view name) const;
  [[nodiscard]] Result<void> sync() const;

  /// Creates the temporary file that `publish` will call `name`.
  [[nodiscard]] Result<std::unique_ptr<File>> create_temporary(std::string_view name) const;
  /// Syncs that file, and gives it its name durably.
  [[nodiscard]] Result<void> publish(std::string_view name, File& file) const;
  /// Removes it instead, if that can be done.
  void discard_temporary(std::string_view name) const;

  /// Replaces a small file, durably and in one step.
  [[nodiscard]] Result<void> write_document(std::string_view name, Content content,
                                            std::string_view text) const;
  /// Errors: also kLost (it is damaged), kUnsupported (it is of a later format).
  [[nodiscard]] Result<std::string> read_document(std::string_view name, Content content) const;

 private:
  Folder(FileSystem& file_system, std::string path, std::shared_ptr<FolderLock> lock)
      : file_system_(&file_system), path_(std::move(path)), lock_(std::move(lock)) {}

  FileSystem* file_system_;
  std::string path_;
  std::shared_ptr<FolderLock> lock_;
};

}  // namespace rocketnet::storage
