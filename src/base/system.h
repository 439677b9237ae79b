#pragma once

#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "rocketnet/result.h"

namespace rocketnet::internal {

/// Owns a descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    other.reset();
    return *this;
  }
  ~Fd() { reset(); }

  void reset() {
    if (fd_ >= 0) ::close(std::exchange(fd_, -1));
  }
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }
  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// "`what`: strerror; remedy", with the code that fits `cause`.
[[nodiscard]] Error system_error(std::string_view what, int cause = errno);

/// Refuses `what` if the host has less memory and swap than `bytes`. Reserving that much would
/// bring the out-of-memory killer rather than an error. Errors: kNoMemory.
[[nodiscard]] Result<void> check_fits_in_memory(std::string_view what, std::size_t bytes);

inline bool would_block(int cause) { return cause == EAGAIN || cause == EINTR; }

}  // namespace rocketnet::internal
