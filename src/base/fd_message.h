#pragma once

#include <sys/socket.h>

#include <array>
#include <cstring>
#include <span>

namespace rocketnet::internal {

/// A struct and up to `kMaxFds` descriptors, laid out for `sendmsg` or `recvmsg` on a Unix socket.
/// Libception's shim uses it, so it may need nothing but libc.
template <class Body, std::size_t kMaxFds = 1>
class FdMessage {
 public:
  /// Makes a message to receive into.
  FdMessage() {
    header_.msg_iov = &vector_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    header_.msg_controllen = CMSG_LEN(kMaxFds * sizeof(int));
  }
  /// Makes a message to send, with at most `kMaxFds` descriptors.
  FdMessage(const Body& body, std::span<const int> fds) : FdMessage() {
    body_ = body;
    header_.msg_controllen = fds.empty() ? 0 : CMSG_LEN(fds.size_bytes());
    if (cmsghdr* const rights = CMSG_FIRSTHDR(&header_)) {
      rights->cmsg_len = header_.msg_controllen;
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
    }
  }
  FdMessage(const FdMessage&) = delete;
  FdMessage& operator=(const FdMessage&) = delete;

  [[nodiscard]] msghdr* header() { return &header_; }
  [[nodiscard]] const Body& body() const { return body_; }

  /// Returns the descriptors that were received, which the caller must close.
  [[nodiscard]] std::span<const int> fds() const {
    const cmsghdr* const rights = CMSG_FIRSTHDR(&header_);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return {};
    return {reinterpret_cast<const int*>(CMSG_DATA(rights)),
            (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int)};
  }

 private:
  Body body_{};
  iovec vector_{.iov_base = &body_, .iov_len = sizeof body_};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxFds * sizeof(int))> control_{};
  msghdr header_{};
};

}  // namespace rocketnet::internal
