#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/result.h"
#include "rocketnet/units.h"

// All that storage needs of the operating system, so that a test can put a simulated disk in its
// place. Any thread may make any call, and every call may block.
//
// A power failure may undo any write since the file's last `sync`, in any order and in part, but
// leaves the bytes beside it alone. It may undo any change of names since the folder's last sync.

namespace rocketnet::storage {

/// An open file. It stays usable if it is renamed or removed. Every error names it.
class File {
 public:
  File() = default;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  virtual ~File() = default;

  [[nodiscard]] virtual Result<std::uint64_t> size() = 0;
  /// Returns how many bytes it has read, which are too few only at the end of the file.
  [[nodiscard]] virtual Result<std::size_t> read(std::uint64_t offset, MutableBytes into) = 0;
  /// A write that fails may have been made in part.
  [[nodiscard]] virtual Result<void> write(std::uint64_t offset, Bytes bytes) = 0;
  /// Takes room on the disk for this range, and extends the file with zeros to cover it.
  [[nodiscard]] virtual Result<void> allocate(std::uint64_t offset, std::uint64_t bytes) = 0;
  [[nodiscard]] virtual Result<void> resize(std::uint64_t bytes) = 0;
  /// Makes the bytes and the size durable. After a failure the kernel may have dropped the writes,
  /// so a later success proves nothing about them. Its error is never one of a full disk.
  [[nodiscard]] virtual Result<void> sync() = 0;
  /// Starts the writes that `sync` will wait for, so that those of several files overlap.
  virtual void start_sync() {}
  /// For `sendfile`, or -1 if the kernel does not know the file.
  [[nodiscard]] virtual int descriptor() const { return -1; }
};

/// Keeps others out of a folder until it is destroyed, or its process ends.
class FolderLock {
 public:
  FolderLock() = default;
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  virtual ~FolderLock() = default;
};

enum class OpenMode : std::uint8_t {
  kRead,
  kUpdate,  ///< For reading and writing.
  kCreate,  ///< For reading and writing, as an empty file, whether or not there was one.
};

/// Errors: kLimit (the disk or a quota is full, or there is no descriptor), kDenied, and otherwise
/// kSystem.
class FileSystem {
 public:
  FileSystem() = default;
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;
  virtual ~FileSystem() = default;

  /// Only its owner may use a new file or folder.
  [[nodiscard]] virtual Result<std::unique_ptr<File>> open(const std::string& path,
                                                           OpenMode mode) = 0;
  /// Replaces any file called `to`, in one step. Both are in the same folder.
  [[nodiscard]] virtual Result<void> rename(const std::string& from, const std::string& to) = 0;
  /// Removes a file or an empty folder, if it is there.
  [[nodiscard]] virtual Result<void> remove(const std::string& path) = 0;

  [[nodiscard]] virtual bool is_folder(const std::string& path) = 0;
  /// Succeeds also if it is there already. Its parent must be.
  [[nodiscard]] virtual Result<void> make_folder(const std::string& path) = 0;
  /// The names in the folder, in order.
  [[nodiscard]] virtual Result<std::vector<std::string>> list(const std::string& path) = 0;
  /// Makes the folder's names durable. After kLimit nothing has been tried.
  [[nodiscard]] virtual Result<void> sync_folder(const std::string& path) = 0;
  /// Errors: also kExists (somebody else has the lock).
  [[nodiscard]] virtual Result<std::unique_ptr<FolderLock>> lock(const std::string& path) = 0;
  /// Changes whenever writes that were not synced may have been lost. It is 0 if that is not known.
  [[nodiscard]] virtual std::uint64_t boot_id() = 0;
};

/// The kernel's.
[[nodiscard]] FileSystem& local_file_system();

/// The error of a `FileSystem` that cannot do `action`, such as "write", for the errno `cause`.
[[nodiscard]] Error file_error(std::string_view action, std::string_view path, int cause);
/// The same for a sync.
[[nodiscard]] Error sync_error(std::string_view path, int cause);
[[nodiscard]] Error folder_in_use(std::string_view path);

/// Whether the call may be made again once there is room, on the disk or for a descriptor.
[[nodiscard]] inline bool is_disk_full(const Error& error) { return error.code() == Errc::kLimit; }

}  // namespace rocketnet::storage
