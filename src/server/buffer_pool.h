#pragma once

#include <string>
#include <vector>

#include "rocketnet/units.h"

namespace rocketnet::internal {

/// A pool of buffers for reuse, on one thread. The allocator would hand large ones back to the
/// kernel each time, and the page faults cost more than all the copying.
class BufferPool {
 public:
  /// It keeps no buffer below `min_capacity`, which must be more than an empty string has. It is
  /// bounded in bytes, since with a bound on their number each would grow to the largest that it
  /// ever held.
  explicit BufferPool(std::size_t max_bytes = 2 * kMiB, std::size_t min_capacity = kKiB)
      : max_bytes_(max_bytes), min_capacity_(min_capacity) {}

  /// Gives an empty buffer.
  [[nodiscard]] std::string take() {
    std::string buffer = take_uncleared();
    buffer.clear();
    return buffer;
  }
  /// Gives one that still has its old bytes, so that resizing it need not fill it with zeros.
  [[nodiscard]] std::string take_uncleared() {
    if (spare_.empty()) return {};
    std::string buffer = std::move(spare_.back());
    spare_.pop_back();
    bytes_ -= buffer.capacity();
    return buffer;
  }

  void recycle(std::string buffer) {
    if (buffer.capacity() < min_capacity_ || bytes_ + buffer.capacity() > max_bytes_) return;
    bytes_ += buffer.capacity();
    spare_.push_back(std::move(buffer));
  }

 private:
  std::size_t max_bytes_;
  std::size_t min_capacity_;
  std::vector<std::string> spare_;
  std::size_t bytes_ = 0;
};

}  // namespace rocketnet::internal
