#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "transport/rdma/registration.h"

namespace rocketnet::internal {

/// A piece of registered memory, which the card addresses as the process does.
struct Buffer {
  std::byte* data = nullptr;
  std::uint32_t key = 0;
};

/// Registered buffers of one size, which a worker's connections in one domain share. Each
/// connection has a few of its own, and borrows more while it is busy. It belongs to the worker's
/// thread.
class RegisteredPool {
 public:
  /// What may be borrowed from the pools of one completion queue together.
  struct Quota {
    std::size_t left = 0;
  };

  /// It grows by `block_bytes` at a time, and never shrinks. `grow` must start to register such a
  /// block, and later call `add_block`.
  RegisteredPool(std::size_t buffer_bytes, std::size_t block_bytes, Quota& quota,
                 std::function<void()> grow)
      : buffer_bytes_(buffer_bytes),
        block_bytes_(block_bytes),
        quota_(quota),
        grow_(std::move(grow)) {}

  /// Sets `count` buffers aside for a new connection, and grows if need be.
  void reserve(std::size_t count);
  void unreserve(std::size_t count) { reserved_ -= count; }
  [[nodiscard]] bool unused() const { return reserved_ == 0; }
  /// Once the growth that `reserve` started is over: whether `count` can be taken.
  /// Errors: that of the block which could not be registered.
  [[nodiscard]] Result<void> check_available(std::size_t count) const;

  /// Allows one more `take`, if a buffer is spare. If none is, the pool grows for the next time.
  [[nodiscard]] bool borrow();
  void end_borrowing(std::size_t count = 1) {
    borrowed_ -= count;
    quota_.left += count;
  }

  /// Takes a buffer that has been reserved or borrowed.
  [[nodiscard]] Buffer take();
  void put_back(Buffer buffer) { free_.push_back(buffer); }

  /// The block must outlive the pool.
  void add_block(const Result<SharedRegistration>& block);

 private:
  [[nodiscard]] std::size_t buffers_per_block() const { return block_bytes_ / buffer_bytes_; }
  void start_growing();

  const std::size_t buffer_bytes_;
  const std::size_t block_bytes_;
  Quota& quota_;
  const std::function<void()> grow_;
  std::vector<Buffer> free_;
  std::size_t capacity_ = 0;
  std::size_t blocks_awaited_ = 0;
  std::size_t reserved_ = 0;
  std::size_t borrowed_ = 0;
  std::optional<Error> failure_;  ///< Of the latest block.
};

}  // namespace rocketnet::internal
