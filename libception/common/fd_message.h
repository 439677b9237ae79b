#pragma once

#include <sys/socket.h>

#include <array>
#include <cstring>
#include <span>

#include "common/protocol.h"

namespace libception {

/// A request and room for descriptors, laid out for `sendmsg` or `recvmsg`.
template <std::size_t kRoom = 1>
class FdMessage {
 public:
  explicit FdMessage(const Request& request = {}) : request_(request) {
    header_.msg_iov = &body_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    header_.msg_controllen = CMSG_LEN(kRoom * sizeof(int));
  }
  FdMessage(const FdMessage&) = delete;
  FdMessage& operator=(const FdMessage&) = delete;

  [[nodiscard]] msghdr* header() { return &header_; }
  [[nodiscard]] const Request& request() const { return request_; }

  void attach(int descriptor) {
    cmsghdr* const rights = CMSG_FIRSTHDR(&header_);
    rights->cmsg_len = CMSG_LEN(sizeof descriptor);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  }

  /// Returns the descriptors that were received, which the caller must close.
  [[nodiscard]] std::span<const int> attached() const {
    const cmsghdr* const rights = CMSG_FIRSTHDR(&header_);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return {};
    return {reinterpret_cast<const int*>(CMSG_DATA(rights)),
            (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int)};
  }

 private:
  Request request_;
  iovec body_{.iov_base = &request_, .iov_len = sizeof request_};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kRoom * sizeof(int))> control_{};
  msghdr header_{};
};

}  // namespace libception
