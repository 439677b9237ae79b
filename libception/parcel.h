#pragma once

#include <sys/socket.h>

#include <array>
#include <cstring>

#include "protocol.h"

namespace libception {

/// A request and room for a descriptor, laid out for `sendmsg` or `recvmsg`.
class Parcel {
 public:
  explicit Parcel(const Request& request = {}) : request_(request) {
    header_.msg_iov = &body_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    // Without the padding, in which the kernel would hand over a second descriptor.
    header_.msg_controllen = CMSG_LEN(sizeof(int));
  }
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;

  [[nodiscard]] msghdr* header() { return &header_; }
  [[nodiscard]] const Request& request() const { return request_; }

  void attach(int descriptor) {
    cmsghdr* const rights = CMSG_FIRSTHDR(&header_);
    rights->cmsg_len = CMSG_LEN(sizeof descriptor);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  }

  /// The descriptor that was received, which the caller must close, or -1.
  [[nodiscard]] int attached() const {
    const cmsghdr* const rights = CMSG_FIRSTHDR(&header_);
    int descriptor = -1;
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
        rights->cmsg_len == CMSG_LEN(sizeof descriptor)) {
      std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    }
    return descriptor;
  }

 private:
  Request request_;
  iovec body_{.iov_base = &request_, .iov_len = sizeof request_};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr header_{};
};

}  // namespace libception
