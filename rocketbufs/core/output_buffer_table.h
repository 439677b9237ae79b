#pragma once

#include <memory>
#include <unordered_map>

#include "core/loop_pool.h"
#include "core/output_buffer.h"

namespace rocketbufs::internal {

/// The output buffers of an rOut, by id. Any thread may use it.
class OutputBufferTable {
 public:
  OutputBufferTable(std::shared_ptr<LoopPool> pool, std::shared_ptr<OutputState> output,
                    std::shared_ptr<RingBudget> budget);

  [[nodiscard]] Result<void> create(bid_t bid, RingSize size, const BufferOptions& options);
  [[nodiscard]] Result<void> destroy(bid_t bid);
  [[nodiscard]] Result<bool> destroy_if_idle(bid_t bid, Duration idle_for);
  [[nodiscard]] Result<void> set_suspended(bid_t bid, bool suspended);
  [[nodiscard]] Result<std::uint64_t> unconsumed(bid_t bid);
  [[nodiscard]] Result<std::uint64_t> stop_keeping(bid_t bid);

  [[nodiscard]] buf_segment borrow(bid_t bid, std::size_t bytes, bool blocking) {
    {
      const std::lock_guard lock(output_->buffers_lock);
      OutputBuffer* const buffer = find(bid);
      if (buffer != nullptr && buffer->has_known_room(bytes)) return buffer->lend(bytes);
    }
    return borrow_slow_path(bid, bytes, blocking);
  }

  /// Ends a loan, delivering `bytes` if they are given. Returns false if there is no such loan.
  [[nodiscard]] bool return_loan(const buf_segment& segment, std::optional<std::size_t> bytes,
                                 void* context) {
    std::unique_lock lock(output_->buffers_lock);
    OutputBuffer* const buffer = find(segment.bid);
    if (buffer == nullptr || !buffer->is_on_loan(segment, bytes.value_or(0))) return false;
    if (bytes) buffer->deliver(*bytes, context);
    bytes_buffered_ += bytes.value_or(0);
    buffer->end_loan();
    if (buffer->take_contention()) [[unlikely]] {
      lock.unlock();
      pool_->progress().notify();
    }
    return true;
  }

  [[nodiscard]] std::uint64_t bytes_buffered() const;

 private:
  [[nodiscard]] OutputBuffer* find(bid_t bid) {
    if (latest_ != nullptr && latest_bid_ == bid) return latest_;
    const auto found = buffers_.find(bid);
    latest_bid_ = bid;
    return latest_ = found == buffers_.end() ? nullptr : found->second.get();
  }

  [[nodiscard]] std::shared_ptr<OutputBuffer> share(bid_t bid);
  /// Destroys the buffer, and releases the lock.
  void remove(std::unique_lock<SpinLock>& lock, bid_t bid);
  [[nodiscard]] buf_segment borrow_slow_path(bid_t bid, std::size_t bytes, bool blocking);

  const std::shared_ptr<LoopPool> pool_;
  const std::shared_ptr<OutputState> output_;
  const std::shared_ptr<RingStore> store_;

  // Guarded by `OutputState::buffers_lock`.
  std::unordered_map<bid_t, std::shared_ptr<OutputBuffer>> buffers_;
  OutputBuffer* latest_ = nullptr;
  bid_t latest_bid_ = 0;
  std::uint64_t bytes_buffered_ = 0;
};

}  // namespace rocketbufs::internal
