#pragma once

#include <cstdint>

#include "base/queue.h"
#include "base/sync.h"
#include "transport/rdma/registered_pool.h"
#include "transport/rdma/sizes.h"

namespace rocketnet::internal {

/// The registered memory through which one path copies what is in no region. It is handed out and
/// freed in the order of the work requests. The path borrows chunks for as long as it needs more
/// than its own.
class Staging {
 public:
  /// Takes the path's own chunk, which must be available.
  explicit Staging(RegisteredPool& pool) : pool_(pool) { chunks_.push({pool_.take()}); }

  /// Room for up to `kChunkBytes`, for the request of this number. Null if there is none now, which
  /// happens only while some request is in flight.
  [[nodiscard]] Buffer allocate(std::size_t bytes, std::uint64_t request) {
    if (used_ + bytes > kChunkBytes) {
      if (chunks_.size() == kMaxChunks || !pool_.borrow()) return {};
      chunks_.push({pool_.take()});
      used_ = 0;
    }
    Chunk& chunk = chunks_.back();
    chunk.last_request = request;
    return {chunk.buffer.data + std::exchange(used_, round_up(used_ + bytes, kCacheLine)),
            chunk.buffer.key};
  }

  void free_through(std::uint64_t request) {
    while (chunks_.size() > 1 && chunks_.front().last_request <= request) {
      pool_.put_back(chunks_.pop().buffer);
      pool_.end_borrowing();
    }
    if (chunks_.back().last_request <= request) used_ = 0;
  }

  /// Gives every chunk back. The queue pair must have been destroyed.
  void release() {
    free_through(UINT64_MAX);
    pool_.put_back(chunks_.pop().buffer);
  }

 private:
  struct Chunk {
    Buffer buffer;
    std::uint64_t last_request = 0;
  };

  RegisteredPool& pool_;
  Queue<Chunk> chunks_;
  std::size_t used_ = 0;  ///< Of the newest chunk.
};

}  // namespace rocketnet::internal
