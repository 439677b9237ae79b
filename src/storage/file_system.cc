#include "storage/file_system.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <thread>

#include "base/system.h"
#include "rocketnet/log.h"

namespace rocketnet::storage {
namespace {

using internal::Fd;

class LocalFile final : public File {
 public:
  LocalFile(Fd fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}

  Result<std::uint64_t> size() override {
    struct stat status {};
    if (::fstat(fd_.get(), &status) != 0) return fail(file_error("examine", path_, errno));
    return static_cast<std::uint64_t>(status.st_size);
  }

  Result<std::size_t> read(std::uint64_t offset, MutableBytes into) override {
    std::size_t done = 0;
    while (done < into.size()) {
      const ssize_t count =
          ::pread(fd_.get(), &into[done], into.size() - done, static_cast<off_t>(offset + done));
      if (count == 0) break;
      if (count > 0) done += static_cast<std::size_t>(count);
      if (count < 0 && errno != EINTR) return fail(file_error("read", path_, errno));
    }
    return done;
  }

  Result<void> write(std::uint64_t offset, Bytes bytes) override {
    for (std::size_t done = 0; done < bytes.size();) {
      const ssize_t count =
          ::pwrite(fd_.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
      if (count > 0) done += static_cast<std::size_t>(count);
      if (count == 0) return fail(file_error("write", path_, ENOSPC));
      if (count < 0 && errno != EINTR) return fail(file_error("write", path_, errno));
    }
    return {};
  }

  // Where the file system cannot allocate, the C library writes to each block instead.
  Result<void> allocate(std::uint64_t offset, std::uint64_t bytes) override {
    int cause = EINTR;
    while (cause == EINTR) {
      cause = ::posix_fallocate(fd_.get(), static_cast<off_t>(offset), static_cast<off_t>(bytes));
    }
    if (cause != 0) return fail(file_error("extend", path_, cause));
    return {};
  }

  Result<void> resize(std::uint64_t bytes) override {
    while (::ftruncate(fd_.get(), static_cast<off_t>(bytes)) != 0) {
      if (errno != EINTR) return fail(file_error("resize", path_, errno));
    }
    return {};
  }

  Result<void> sync() override {
    if (::fdatasync(fd_.get()) != 0) return fail(sync_error(path_, errno));
    return {};
  }

  // Without a flag to wait, the call leaves any error for `sync` to report.
  void start_sync() override { ::sync_file_range(fd_.get(), 0, 0, SYNC_FILE_RANGE_WRITE); }

  [[nodiscard]] int descriptor() const override { return fd_.get(); }

 private:
  const Fd fd_;
  const std::string path_;
};

class LocalLock final : public FolderLock {
 public:
  explicit LocalLock(Fd fd) : fd_(std::move(fd)) {}

 private:
  const Fd fd_;
};

class LocalFileSystem final : public FileSystem {
 public:
  Result<std::unique_ptr<File>> open(const std::string& path, OpenMode mode) override {
    int flags = O_CLOEXEC | (mode == OpenMode::kRead ? O_RDONLY : O_RDWR);
    if (mode == OpenMode::kCreate) flags |= O_CREAT | O_TRUNC;
    Fd fd(::open(path.c_str(), flags, S_IRUSR | S_IWUSR));
    if (!fd) return fail(file_error(mode == OpenMode::kCreate ? "create" : "open", path, errno));
    if (mode == OpenMode::kRead) ::posix_fadvise(fd.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
    return std::make_unique<LocalFile>(std::move(fd), path);
  }

  Result<void> rename(const std::string& from, const std::string& to) override {
    if (std::rename(from.c_str(), to.c_str()) != 0) return fail(file_error("rename", from, errno));
    return {};
  }

  Result<void> remove(const std::string& path) override {
    if (std::remove(path.c_str()) == 0 || errno == ENOENT) return {};
    return fail(file_error("remove", path, errno));
  }

  bool is_folder(const std::string& path) override {
    struct stat status {};
    return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
  }

  Result<void> make_folder(const std::string& path) override {
    if (::mkdir(path.c_str(), S_IRWXU) == 0) return {};
    const int cause = errno;
    if (is_folder(path)) return {};
    return fail(file_error("make the folder", path, cause == EEXIST ? ENOTDIR : cause));
  }

  Result<std::vector<std::string>> list(const std::string& path) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(path, error);
         !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) return fail(file_error("list", path, error.value()));
    std::ranges::sort(names);
    return names;
  }

  Result<void> sync_folder(const std::string& path) override {
    const Fd fd(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!fd) return fail(file_error("open", path, errno));
    if (::fsync(fd.get()) != 0) return fail(sync_error(path, errno));
    return {};
  }

  Result<std::unique_ptr<FolderLock>> lock(const std::string& path) override {
    Fd fd(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!fd) return fail(file_error("open", path, errno));
    // A process that has been killed keeps its lock until the kernel has freed its memory.
    const Clock::time_point deadline = deadline_after(std::chrono::seconds(2));
    while (::flock(fd.get(), LOCK_EX | LOCK_NB) != 0) {
      if (!internal::would_block(errno)) return fail(file_error("lock", path, errno));
      if (Clock::now() >= deadline) return fail(folder_in_use(path));
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return std::make_unique<LocalLock>(std::move(fd));
  }

  std::uint64_t boot_id() override {
    const Fd fd(::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
    std::string text(36, '\0');
    if (!fd || ::read(fd.get(), text.data(), text.size()) != std::ssize(text)) return 0;
    std::erase(text, '-');
    std::uint64_t id = 0;
    std::from_chars(text.data(), text.data() + 2 * sizeof id, id, 16);
    return id;
  }
};

}  // namespace

FileSystem& local_file_system() {
  // It is never destroyed, since threads may still use it while the process exits.
  static auto* const file_system = new LocalFileSystem;
  return *file_system;
}

Error file_error(std::string_view action, std::string_view path, int cause) {
  const std::string text =
      fmt::format("cannot {} {}: {}", action, quote(path), std::generic_category().message(cause));
  if (cause == ENOSPC || cause == EDQUOT) {
    return {Errc::kLimit, text + "; the disk is full, so make room on it"};
  }
  if (cause == EMFILE || cause == ENFILE) {
    return {Errc::kLimit, text + "; raise ulimit -n (LimitNOFILE= under systemd)"};
  }
  if (cause == EACCES || cause == EPERM || cause == EROFS) {
    return {Errc::kDenied, text + "; check the folder's owner, permissions and mount"};
  }
  return {Errc::kSystem, text};
}

Error sync_error(std::string_view path, int cause) {
  return {Errc::kSystem,
          fmt::format("cannot sync {}: {}", quote(path), std::generic_category().message(cause))};
}

Error folder_in_use(std::string_view path) {
  return {Errc::kExists,
          quote(path) + " is in use by another process; stop that one, or choose another folder"};
}

}  // namespace rocketnet::storage
