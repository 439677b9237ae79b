#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "rocketnet/units.h"

// Queues that grow to their working size and then allocate no more. Their users bound them.

namespace rocketnet::internal {

template <class T>
class Queue {
 public:
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t allocated_bytes() const { return slots_.size() * sizeof(T); }
  T& operator[](std::size_t i) { return slots_[(head_ + i) & (slots_.size() - 1)]; }
  T& front() { return slots_[head_]; }
  T& back() { return (*this)[size_ - 1]; }

  void push(T value) {
    if (size_ == slots_.size()) grow();
    (*this)[size_++] = std::move(value);
  }

  T pop() {
    T value = std::exchange(front(), T{});
    head_ = (head_ + 1) & (slots_.size() - 1);
    --size_;
    return value;
  }

 private:
  void grow() {
    std::vector<T> larger(std::max<std::size_t>(8, 2 * size_));
    for (std::size_t i = 0; i < size_; ++i) larger[i] = std::move((*this)[i]);
    slots_ = std::move(larger);
    head_ = 0;
  }

  std::vector<T> slots_;
  std::size_t head_ = 0;
  std::size_t size_ = 0;
};

/// Like `memcpy`, but an empty span may have no address.
inline std::byte* put_bytes(std::byte* to, Bytes from) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
  return to + from.size();
}

/// A first-in, first-out run of bytes, always contiguous.
class ByteQueue {
 public:
  [[nodiscard]] bool empty() const { return begin_ == end_; }
  [[nodiscard]] std::size_t size() const { return end_ - begin_; }
  [[nodiscard]] std::size_t allocated_bytes() const { return capacity_; }
  [[nodiscard]] Bytes bytes() const { return {storage_.get() + begin_, size()}; }

  /// Adds `count` bytes for the caller to fill.
  std::byte* extend(std::size_t count) {
    if (count > capacity_ - end_) [[unlikely]] {
      make_room(count);
    }
    end_ += count;
    return storage_.get() + end_ - count;
  }

  /// Takes back the last `count` bytes, which the caller did not fill after all.
  void retract(std::size_t count) { end_ -= count; }

  void append(Bytes more) { put_bytes(extend(more.size()), more); }

  void consume(std::size_t count) {
    begin_ += count;
    if (empty()) begin_ = end_ = 0;
  }

  /// Gives the memory back if nothing is queued.
  void trim() {
    if (empty()) *this = ByteQueue();
  }

  /// Gives back all the memory that is not in use. The bytes move.
  void shrink() {
    if (empty() || size() == capacity_) return trim();
    auto smaller = std::make_unique_for_overwrite<std::byte[]>(size());
    put_bytes(smaller.get(), bytes());
    storage_ = std::move(smaller);
    capacity_ = end_ = size();
    begin_ = 0;
  }

 private:
  [[gnu::noinline]] void make_room(std::size_t count) {
    const Bytes live = bytes();
    // Sliding only when half is free keeps the cost per byte constant.
    if (2 * (live.size() + count) <= capacity_) {
      std::memmove(storage_.get(), live.data(), live.size());
    } else {
      capacity_ = std::max<std::size_t>(256, 2 * (live.size() + count));
      auto larger = std::make_unique_for_overwrite<std::byte[]>(capacity_);
      put_bytes(larger.get(), live);
      storage_ = std::move(larger);
    }
    begin_ = 0;
    end_ = live.size();
  }

  std::unique_ptr<std::byte[]> storage_;
  std::size_t capacity_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace rocketnet::internal
