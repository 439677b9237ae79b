#pragma once

#include <string>
#include <vector>

#include "format/common.h"

namespace nessie::internal {

/// A pool of buffers for reuse. The allocator would hand those of a batch's size back to the
/// kernel each time, and the page faults cost more than all the copying.
class BufferPool {
 public:
  /// The pool is bounded in bytes, since with a bound on their number each would grow to the
  /// largest that it ever held.
  static constexpr std::size_t kMaxBytes = 2 * kMiB;

  /// Gives an empty buffer.
  [[nodiscard]] std::string take() {
    if (spare_.empty()) return {};
    std::string buffer = std::move(spare_.back());
    spare_.pop_back();
    bytes_ -= buffer.capacity();
    return buffer;
  }

  void recycle(std::string buffer) {
    if (buffer.capacity() < kKiB || bytes_ + buffer.capacity() > kMaxBytes) return;
    bytes_ += buffer.capacity();
    buffer.clear();
    spare_.push_back(std::move(buffer));
  }

 private:
  std::vector<std::string> spare_;
  std::size_t bytes_ = 0;
};

}  // namespace nessie::internal
