#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>

// The shim's own file operations. They use raw system calls, since libc's are cancellation points
// or are wrapped, and they allocate nothing.

namespace libception::shim {

inline bool raw_stat(int descriptor, struct stat& info) {
  return ::syscall(SYS_fstat, descriptor, &info) == 0;
}

inline bool raw_stat(const char* path, struct stat& info) {
  return ::syscall(SYS_newfstatat, AT_FDCWD, path, &info, AT_SYMLINK_NOFOLLOW) == 0;
}

/// Whether eight bytes may be read. A bad pointer must end in the kernel's EFAULT, and not in a
/// crash in the shim. This call copies them in before it rejects its first argument.
inline bool points_to_memory(const void* address) {
  const int saved_errno = errno;
  ::syscall(SYS_rt_sigprocmask, -1L, address, nullptr, 8L);
  const bool readable = address != nullptr && errno == EINVAL;
  errno = saved_errno;
  return readable;
}

inline std::uint64_t identity_of(const struct stat& info) {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  std::uint64_t hash = 0;
  // The time is included so that a new file that reuses an inode is not taken for the old one.
  for (const std::uint64_t part : {std::uint64_t{info.st_dev}, std::uint64_t{info.st_ino},
                                   static_cast<std::uint64_t>(info.st_ctim.tv_nsec)}) {
    hash = (hash ^ part) * kOdd;
    hash ^= hash >> 29;
  }
  return hash;
}

/// A short path in /proc or /sys, joined from words and numbers.
class PathBuilder {
 public:
  template <class... Parts>
  explicit PathBuilder(Parts... parts) {
    (add(parts), ...);
  }
  [[nodiscard]] const char* get() const { return text_.data(); }

 private:
  void add(const char* word) {
    while (*word != '\0') *end_++ = *word++;
  }
  void add(unsigned number) { end_ = std::to_chars(end_, &text_.back(), number).ptr; }

  std::array<char, 80> text_{};
  char* end_ = text_.data();
};

/// A file that the shim opens for reading. Make one only within `run_unobserved` or `run_isolated`.
class RawFile {
 public:
  /// Opens `path`, or nothing if that is null.
  explicit RawFile(const char* path, int flags = 0, int folder = AT_FDCWD) {
    flags |= O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
    if (path != nullptr) descriptor_ = static_cast<int>(::syscall(SYS_openat, folder, path, flags));
  }
  RawFile(RawFile&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  RawFile& operator=(const RawFile&) = delete;
  ~RawFile() {
    if (descriptor_ >= 0) ::syscall(SYS_close, descriptor_);
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  [[nodiscard]] int get() const { return descriptor_; }

  /// Reads into `room`, and returns the text, which is empty on any failure.
  [[nodiscard]] std::string_view read(std::span<char> room) const {
    const long got = ::syscall(SYS_read, descriptor_, room.data(), room.size());
    return {room.data(), got < 0 ? 0 : static_cast<std::size_t>(got)};
  }

 private:
  int descriptor_ = -1;
};

}  // namespace libception::shim
