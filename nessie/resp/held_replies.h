#pragma once

#include <vector>

#include "format/common.h"
#include "resp/writer.h"

namespace nessie::internal::redis {

/// Encoded replies that may not leave yet.
class HeldReplies {
 public:
  [[nodiscard]] rocketnet::resp::Writer writer(rocketnet::resp::Protocol protocol) {
    return {bytes_, protocol};
  }
  /// Makes one reply of all that has been written since the last call.
  void end_reply() {
    sizes_.push(bytes_.size() - ended_bytes_);
    ended_bytes_ = bytes_.size();
  }

  [[nodiscard]] bool has_reply() const { return !sizes_.empty(); }
  void send_next(rocketnet::resp::Writer to) {
    const std::size_t size = sizes_.pop();
    to.raw(text_of(bytes_.bytes().first(size)));
    bytes_.consume(size);
    ended_bytes_ -= size;
    if (!has_reply()) clear();
  }

  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  [[nodiscard]] std::size_t allocated_bytes() const {
    return bytes_.allocated_bytes() + sizes_.allocated_bytes();
  }
  void clear() { *this = HeldReplies(); }

 private:
  rocketnet::internal::ByteQueue bytes_;
  Queue<std::size_t> sizes_;
  std::size_t ended_bytes_ = 0;
};

}  // namespace nessie::internal::redis
